"""The manual's commands and samples that need a cluster: kubectl as the admin, and mpiflow as a user."""

import json
import os
import re
import shutil
from importlib.metadata import version

import pytest
import yaml

from cluster.harness.ranks import once_trainer_sees_the_runtime
from cluster.harness.spaces import RUNTIME_IMAGES
from manual.samples import REPOSITORY, blocks, commands, newest_run, pages_with_samples, program, run
from support.cluster_runs import NO_WORKSPACE, shell_job
from support.side_by_side import side_by_side, started  # noqa: F401
from support.user_manifests import mpi_job


def copy_the_kit(cluster, folder):
    """As `make images` leaves it, naming the images under test. Applying it does not scale the shared controller."""
    shutil.copytree(REPOSITORY / "runtimes", folder)
    deployment = folder / "controller/deployment.yaml"
    replicas = cluster.controller.kubectl("get", "deployment/mpiflow-controller", "-ojsonpath={.spec.replicas}")
    deployment.write_text(re.sub(r"replicas: \d+", f"replicas: {replicas}", deployment.read_text()))
    images = RUNTIME_IMAGES | {"mpiflow-initializer": "initializer", "mpiflow-kfp": "kfp"}
    for path in folder.rglob("*.yaml"):
        for name, image in images.items():
            path.write_text(path.read_text().replace(f"{name}:{version('mpiflow')}", cluster.images[image]))


@pytest.mark.parametrize("page", pages_with_samples("cluster"))
@side_by_side
def test_a_pages_samples_work_as_printed(cluster, page, tmp_path):
    space = cluster.new_space(config=NO_WORKSPACE)
    client, words = space.client(), {"-n ml": f"-n {space.namespace}"}
    copy_the_kit(cluster, tmp_path / "runtimes")
    job = shell_job(space, "sample", "echo trained").to_yaml()
    (tmp_path / "job.yaml").write_text(job)
    (tmp_path / "mpijob.yaml").write_text(yaml.safe_dump(mpi_job(space.image, "pass", workers=1)))
    (tmp_path / "s3.env").write_text("".join(f"{name}={value}\n" for name, value in space.s3_env.items()))
    if page == "migration":
        space.enforce("baseline")
    if page == "cluster":
        space.kubectl("delete", "localqueue", space.queue)

    as_user = os.environ | {"KUBECONFIG": str(space.kubeconfig)}
    for command in commands(page, "cluster"):
        env = as_user | ({"KUBECONFIG": str(cluster.admin_kubeconfig)} if command.startswith("kubectl") else {})
        run(command, tmp_path, env, words | newest_run(client))
    if samples := program(page, "cluster"):
        (tmp_path / "samples.py").write_text(samples.replace('"ml"', repr(space.namespace)))
        run("python samples.py", tmp_path, as_user)

    for status in client.list():
        client.get(status.run).wait()


@side_by_side
def test_the_sample_overlay_patches_the_workers(cluster, tmp_path):
    shutil.copytree(REPOSITORY / "runtimes", tmp_path / "mpiflow/runtimes")
    [overlay] = (text for text in blocks("cluster", "yaml") if "patches:" in text)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/kustomization.yaml").write_text(overlay)

    built = {
        item["metadata"]["name"]: item for item in yaml.safe_load_all(cluster.kubectl("kustomize", tmp_path / "site"))
    }

    [workers, _] = built["mpiflow-gpu"]["spec"]["template"]["spec"]["replicatedJobs"]
    pod = workers["template"]["spec"]["template"]["spec"]
    assert (workers["name"], pod["runtimeClassName"]) == ("node", "nvidia")
    assert pod["containers"][0]["image"].startswith("registry.example/")


@side_by_side
def test_trainer_accepts_the_sample_initializers(space):
    [part] = (yaml.safe_load(text) for text in blocks("storage", "yaml") if "initializer:" in text)
    runtime = yaml.safe_load((REPOSITORY / "runtimes/cluster/mpiflow-cpu.yaml").read_text())
    for name in ("dataset-initializer", "model-initializer"):
        mounts = [{"name": "initializer", "mountPath": "/workspace"}]
        pod = {"spec": {"containers": [{"name": name, "image": "initializer", "volumeMounts": mounts}]}}
        labels = {"trainer.kubeflow.org/trainjob-ancestor-step": name}
        template = {"metadata": {"labels": labels}, "spec": {"template": pod}}
        runtime["spec"]["template"]["spec"]["replicatedJobs"].append({"name": name, "template": template})
    reference = {"kind": "TrainingRuntime", "name": "initializing"}
    space.apply(runtime | {"kind": reference["kind"], "metadata": {"name": reference["name"]}})
    job = yaml.safe_load((REPOSITORY / "runtimes/examples/trainjob.yaml").read_text())
    job["spec"] |= part["spec"] | {"runtimeRef": reference}

    create = ("create", "--dry-run=server", "--output=json", "--filename=-")
    stored = json.loads(once_trainer_sees_the_runtime(lambda: space.kubectl(*create, input=json.dumps(job))))

    assert stored["spec"]["initializer"] == part["spec"]["initializer"]
