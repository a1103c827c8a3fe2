"""A model pointer as a source, where mirrors and claims come between it and its model."""

import json

import pytest

from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.site import Site
from mpiflow_initializers.__main__ import main
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.models.pointer import FILE, Pointer
from mpiflow_initializers.models.promotion import Candidate
from mpiflow_initializers.staging.stage import stage
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish
from mpiflow_initializers.tasks.spec import Task
from support.folders import contents, write


@pytest.fixture
def promote(tmp_path):
    def promote_model(pointer, name, score, folder, uri=None):
        digest = publish(write(tmp_path / name, {"weights": name.encode()}), open_store(folder)).manifest.digest
        Pointer(pointer).promote(Candidate(name, uri or folder, digest, "accuracy", score))

    return promote_model


def test_the_address_of_a_pointers_file_gives_the_model(promote, tmp_path, dest):
    promote(f"{tmp_path}/current", "one", 1, f"{tmp_path}/models/one")
    stage(tmp_path / "current" / FILE, dest)
    assert contents(dest) == {"weights": b"one"}


def test_a_mirrors_copy_of_a_pointer_is_neither_trusted_nor_staged(promote, s3_env, bucket, tmp_path, dest):
    pointer = f"s3://{bucket}/current"
    promote(pointer, "one", 1, f"s3://{bucket}/one")
    write(tmp_path / "mirror", {f"current/{FILE}": open_store(pointer).read(FILE).data})
    promote(pointer, "two", 2, f"s3://{bucket}/two")
    rule = f"mirrors: [{{prefix: 's3://{bucket}', to: {tmp_path}/mirror}}]"

    stage(pointer, dest, mirrors=Mirrors.from_text(rule))
    with pytest.raises(MpiflowError, match="no mirror can follow"):
        stage(pointer, dest, mirrors=Mirrors.from_text(f"offline: true\n{rule}"))
    open_store(pointer).delete([FILE])
    with pytest.raises(MpiflowError, match="only a mirror's copy"):
        stage(pointer, dest, mirrors=Mirrors.from_text(rule))
    assert contents(dest) == {"weights": b"two"}


def test_a_task_pod_finds_the_model_that_a_pointer_names_on_a_claim(promote, tmp_path):
    def in_pod(task):
        """The rendered task, with a temporary folder in the place of the pod's /pvc."""
        job = render_task(
            "task", task, "pvc://shared/team", Site(helper_image="h"), None, namespace="ml", whole_claims=True
        )
        [container] = job["spec"]["template"]["spec"]["containers"]
        text = container["args"][1].replace('"/pvc/', f'"{tmp_path}/')
        assert main(["task", text, "--result", str(tmp_path / "result")]) == 0
        return json.loads((tmp_path / "result").read_text())["value"]

    for score, name in enumerate(("one", "two")):
        promote(f"{tmp_path}/shared/current", name, score, f"{tmp_path}/shared/{name}", f"pvc://shared/{name}")

    in_pod(Task("call", operation="pointer.rollback", arguments={"pointer": "pvc://shared/current"}))
    staged = in_pod(Task("stage", uri="pvc://shared/current"))
    assert contents(tmp_path / "shared/team" / staged["path"]) == {"weights": b"one"}
