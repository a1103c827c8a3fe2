"""`mpiflow download` as a user who has only mpiflow-user, and no credentials for the store."""

import json
import os
import subprocess

import pytest

from mpiflow import BadInput, MpiflowError, MPIJob
from mpiflow.backends.kubernetes.api.client import Forbidden
from mpiflow.backends.kubernetes.api.port_forward import forward
from mpiflow_initializers import manifest
from mpiflow_initializers.results import server
from mpiflow_initializers.results.base import Place, Wanted
from support.cluster_runs import PATIENCE, failure_of, mpiflow, shell_job, start_mpiflow, success_of
from support.downloads import TRAIN, content
from support.minio import SETTING_PREFIXES
from support.waiting import until

MIB = 1 << 20


@pytest.fixture(autouse=True)
def no_s3_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(SETTING_PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent")


@pytest.fixture(scope="module")
def space(cluster):
    return cluster.new_space()


@pytest.fixture(scope="module")
def runs(space):
    """One with a store, and then one with none."""
    store = {"to": f"s3://{space.bucket}/out", "secret": space.secret}
    stored = space.client().submit(shell_job(space, "stored", TRAIN, checkpoints=store))
    plain = space.client().submit(shell_job(space, "plain", TRAIN, env={"SIZE": str(100 * MIB)}))
    success_of(stored)
    success_of(plain)
    return stored, plain


def helpers(space, kind="jobs"):
    return [item for item in space.get(kind) if item["metadata"]["name"].startswith("mpiflow-download-")]


def test_a_model_that_is_only_on_the_volume_arrives_and_a_killed_download_continues(space, runs, tmp_path):
    run, dest = runs[1], tmp_path / "model"
    first = start_mpiflow(space, "download", "last", dest, stderr=subprocess.DEVNULL)
    try:
        incoming = dest / ".mpiflow/incoming"
        until(lambda: sum(file.stat().st_blocks * 512 for file in incoming.glob("*")) > 2 * MIB, "data", PATIENCE)
    finally:
        first.kill()
        first.wait()
    [job] = helpers(space)
    pod = job["spec"]["template"]["spec"]
    [mount] = pod["containers"][0]["volumeMounts"]
    assert (mount["subPath"], mount["readOnly"], len(pod["volumes"])) == (f"work/runs/{run.id}", True, 1)
    assert content(dest) == {}

    result = json.loads(mpiflow(space, "download", "last", dest, "-o", "json").stdout)

    assert result["digest"] == run.record().collection.model_digest == manifest.of_folder(dest).digest
    assert 0 < result["bytes_transferred"] < result["bytes"] - MIB
    assert content(dest) == content(space.volume / "runs" / run.id / "output")
    assert [each["metadata"]["name"] for each in helpers(space)] == [job["metadata"]["name"]]
    space.kubectl("delete", "job", job["metadata"]["name"])


def test_a_store_is_read_with_the_jobs_secret_or_directly_where_this_machine_can(space, runs, tmp_path, monkeypatch):
    run, viewer = runs[0], space.viewer().get(runs[0].id)
    stored = f"s3://{space.bucket}/out/{run.id}"

    assert run.download(tmp_path / "save", checkpoint="step-1").source == f"{stored}/checkpoints/step-1"
    assert content(tmp_path / "save") == {"state.bin": b"step 1\n", "_SUCCESS": b""}
    with pytest.raises(MpiflowError, match="It takes the role mpiflow-user"):
        viewer.download(tmp_path / "model")

    for name, value in space.s3_env.items():
        monkeypatch.setenv(name, value)
    assert viewer.download(tmp_path / "model").source == f"{stored}/model"
    with pytest.raises(BadInput, match="It has: step-2, step-1"):
        viewer.download(tmp_path / "other", checkpoint="step-3")


@pytest.mark.thorough
def test_wrong_credentials_here_lead_to_the_helper(space, runs, tmp_path, monkeypatch):
    for name, value in (space.s3_env | {"AWS_SECRET_ACCESS_KEY": "another site's"}).items():
        monkeypatch.setenv(name, value)

    assert runs[0].download(tmp_path, logs=True).source.startswith("s3://")
    assert b'"loss": 0.5' in content(tmp_path)["attempt-1.log"]


def test_the_role_forwards_no_port_of_another_pod(cluster, space):
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
    security |= {"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    main = {"name": "main", "image": cluster.images["busybox"], "command": ["sleep", "300"]}
    spec = {"containers": [main | {"securityContext": security}], "terminationGracePeriodSeconds": 0}
    space.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "notebook"}, "spec": spec})
    space.kubectl("wait", "pod/notebook", "--for=condition=Ready", "--timeout=120s")
    api = space.client(account := space.account("mpiflow-user")).backend._api

    def answer():
        try:
            forward(api, "notebook", server.PORT).close()
        except Forbidden as error:
            return str(error)
        return "opened"

    until(lambda: "forwards ports only for `mpiflow download`" in answer(), "the policy to refuse")
    subject = f"--serviceaccount={space.namespace}:{account.name}"
    space.kubectl("create", "rolebinding", "debugger", "--clusterrole=mpiflow-debugger", subject)
    until(lambda: answer() == "opened", "a debugger to be let in")


@pytest.mark.thorough
def test_a_helper_ends_by_itself_once_nobody_asks(space, runs, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 4)
    record = runs[1].record()
    place = Place(f"{space.workspace}/runs/{record.id}", in_store=False)
    [(_, opened)] = space.client().backend.result_routes(record, place, Wanted("list"))

    with opened() as results:
        assert [each["name"] for each in results.find().checkpoints] == ["step-2", "step-1"]
        results.__exit__()
        until(lambda: any(job["status"].get("succeeded") for job in helpers(space)), "the helper to end")


@pytest.mark.thorough
def test_a_stored_job_runs_again_once_its_code_is_gone_from_the_workspace_and_its_source(space, monkeypatch):
    """The first run fails in staging, on a data set that is not there yet."""
    bucket, s3 = space.bucket, space.s3
    s3.put_object(Bucket=bucket, Key="src/train.sh", Body=b'cp "$MPIFLOW_DATASET"/* "$MPIFLOW_OUTPUT"')
    places = {"code": f"s3://{bucket}/src/", "dataset": f"s3://{bucket}/data/", "checkpoints": f"s3://{bucket}/out"}
    first = space.client().submit(shell_job(space, "handed", "sh train.sh", secret=space.secret, **places))
    assert failure_of(first).kind == "staging-failed"
    s3.delete_object(Bucket=bucket, Key="src/train.sh")
    s3.put_object(Bucket=bucket, Key="data/model.bin", Body=b"weights")
    for name, value in space.s3_env.items():
        monkeypatch.setenv(name, value)

    done = mpiflow(space, "run", f"s3://{bucket}/out/{first.id}", "--set", "workspace=pvc://training/new", "-o", "json")

    again = json.loads(done.stdout)
    text = s3.get_object(Bucket=bucket, Key=f"out/{again['run']}/job/job.yaml")["Body"].read()
    stored = MPIJob.from_text(text)
    assert "dataset: It is not pinned" in done.stderr
    assert stored.code.uri.startswith(f"s3://{bucket}/out/{again['run']}/job/code-")
    assert stored.code.digest == first.status().inputs["code"].digest
    assert stored.dataset.digest == again["inputs"]["dataset"]["digest"]
