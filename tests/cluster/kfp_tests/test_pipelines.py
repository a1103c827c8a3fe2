"""The compiled pipelines, run by kfp.local against the cluster, and a step in a pod as a KFP server would run it."""

import json
import os
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
import yaml

from mpiflow.demo import write_demo
from mpiflow.kfp import collect_checkpoints, initialize_dataset, run_mpi_job
from support.cluster_runs import failure_of
from support.kfp_runs import REPOSITORY, task_command
from support.side_by_side import side_by_side, started  # noqa: F401
from support.user_manifests import ALL_REDUCE, train_job
from support.waiting import until

DEFINING = threading.Lock()
# A process for each pipeline, since kfp.local keeps its state in globals.
RUN_PIPELINE = """
import json, pathlib, sys
from support.kfp_runs import compiled_pipeline, use_local_runner
use_local_runner(pathlib.Path.cwd())
compiled_pipeline(sys.argv[1])(**json.loads(sys.argv[2]))
"""


def run_pipeline(space, folder, pipeline, **form):
    env = os.environ | {"KUBECONFIG": str(space.kubeconfig), "PYTHONPATH": str(REPOSITORY / "tests")}
    command = [sys.executable, "-c", RUN_PIPELINE, pipeline, json.dumps(form | {"backend": "kubernetes"})]
    done = subprocess.run(command, cwd=folder, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


def runs_of(space, name):
    return [status for status in space.client().list() if status.name == name]


@pytest.fixture(scope="module")
def digits(space, tmp_path_factory):
    """The demo's job, with its inputs and its store in the bucket."""
    folder = write_demo(tmp_path_factory.mktemp("digits")).parent
    for file in folder.glob("*/*"):
        space.s3.upload_file(str(file), space.bucket, f"kfp/{file.relative_to(folder)}")
    root = f"s3://{space.bucket}/kfp"
    return {
        "image": space.image,
        "command": "python train.py",
        "env": {"EPOCHS": 30},
        **{name: {"uri": f"{root}/{name}/", "secret": space.secret} for name in ("code", "dataset", "model")},
        "checkpoints": {"to": f"{root}/store", "keep": 2, "secret": space.secret},
    }


@side_by_side
def test_finetune_trains_the_demo_as_a_gang_with_gpus_and_rdma_from_s3_to_s3(space, digits, tmp_path):
    log = run_pipeline(
        space,
        tmp_path,
        "finetune",
        job=json.dumps(digits),
        name="kfp-digits",
        workers=2,
        gpus=1,
        rdma=True,
        queue=space.queue or "",
        overrides="rdma: {resource: rdma/ib, allow_tcp: true}",  # The node's devices are only numbers.
    )

    [status] = runs_of(space, "kfp-digits")
    assert status.metrics["accuracy"] >= 0.95
    assert len({worker.name for worker in status.workers}) == 2
    assert '[rank 0] {"step": 30' in log
    assert status.checkpoint == f"{digits['checkpoints']['to']}/{status.run}/checkpoints/step-30"
    assert space.s3.head_object(Bucket=space.bucket, Key=f"kfp/store/{status.run}/model/model.npz")["ContentLength"]
    runtime = space.get("trainingruntime", f"{status.run}-1")
    assert all(resource in json.dumps(runtime) for resource in ("nvidia.com/gpu", "rdma/ib"))


@pytest.mark.thorough
@side_by_side
def test_retraining_promotes_a_better_model_and_then_skips(space, digits, tmp_path):
    form = {"job": json.dumps(digits | {"name": "kfp-nightly"}), "pointer": f"s3://{space.bucket}/kfp/current"}

    first, second = (run_pipeline(space, tmp_path, "retrain", **form) for _ in range(2))

    [trained] = runs_of(space, "kfp-nightly")
    state = space.client().call("pointer.show", {"pointer": form["pointer"]}, secret=space.secret)
    assert state["current"]["uri"] == trained.model
    assert "Promoted: " in first
    assert "Skipping: " in second


@side_by_side
def test_a_user_manifests_trainjob_runs_with_the_pipeline_runs_label(space, tmp_path):
    log = run_pipeline(space, tmp_path, "finetune", job=yaml.safe_dump(train_job(ALL_REDUCE, "kfp-own", space.queue)))

    [status] = runs_of(space, "kfp-own")
    assert status.metrics == {"loss": 0.25}
    assert f"as system:serviceaccount:{space.namespace}:mpiflow: controller, rights, runtime, queue, kueue ok" in log
    assert space.get("trainjob", f"{status.run}-1")["metadata"]["labels"]["mpiflow.dev/pipeline-run"].isdecimal()


def step_pod(space, name, component, /, **inputs):
    """A restricted pod of the step image, as a KFP server that sets no KFP_RETRY_INDEX would make it."""
    # The test cluster has no kube-proxy, so the API server's cluster IP leads nowhere.
    server = urlsplit(yaml.safe_load(space.kubeconfig.read_text())["clusters"][0]["cluster"]["server"])
    env = {"KFP_POD_NAME": name}
    env |= {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port or 443)}
    container = {
        "name": "main",
        "image": space.cluster.images["kfp"],
        "command": task_command(component, "/tmp/outputs", **inputs),
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "serviceAccountName": "pipeline-runner",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000740000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = {
        "name": name,
        "labels": {"workflows.argoproj.io/workflow": "pipeline"},
        "annotations": {"workflows.argoproj.io/node-name": "pipeline.root.train.executor(0)"},
    }
    space.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    until(lambda: space.get("pod", name)["status"]["phase"] != "Pending", f"pod {name} to start", timeout=300)


def wait_for_log(space, pod, text):
    def printed():
        ended = space.get("pod", pod)["status"]["phase"] != "Running"
        log = space.kubectl("logs", pod)
        assert text in log or not ended, log
        return text in log

    until(printed, f"{pod} to print {text!r}", timeout=300)


def as_kfp_sets_it_up(space):
    """A Workflow with no controller, and the steps' account, which KFP's own Role lets read it."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Workflow", "plural": "workflows"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    name = "workflows.argoproj.io"
    with DEFINING:
        if name not in space.kubectl("get", "crds", "--output=name"):
            kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
            space.apply(kind | {"metadata": {"name": name}, "spec": definition})
            space.kubectl("wait", f"crd/{name}", "--for=condition=Established")
    space.apply(
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "pipeline"}, "spec": {}}
    )
    space.kubectl("create", "serviceaccount", "pipeline-runner")
    space.kubectl("create", "role", "workflows", "--verb=get,list,watch", f"--resource={name}")
    account = f"--serviceaccount={space.namespace}:pipeline-runner"
    space.kubectl("create", "rolebinding", "workflows", "--role=workflows", account)
    space.kubectl("apply", "-k", REPOSITORY / "runtimes/kfp")


@pytest.mark.parametrize(
    ("platform", "account"),
    [
        ("standalone", "kubeflow:pipeline-runner"),
        ("kubeflow", "{}:default-editor"),
        ("openshift-ai", "{}:pipeline-runner-dspa"),
    ],
)
@side_by_side
def test_each_platforms_account_may_start_jobs(space, platform, account):
    space.kubectl("apply", "-k", REPOSITORY / "runtimes/kfp" / platform)

    user = f"--as=system:serviceaccount:{account.format(space.namespace)}"
    assert space.kubectl("auth", "can-i", "create", "trainingruns.mpiflow.dev", user).strip() == "yes"


@side_by_side
def test_staging_as_a_step_runs_under_the_jobs_account_and_uid(space, tmp_path):
    space.s3.put_object(Bucket=space.bucket, Key="identity/rows", Body=b"staged as a step")
    dataset = {"uri": f"s3://{space.bucket}/identity/", "secret": space.secret}
    job = {"name": "who", "command": "true", "dataset": dataset, "service_account": "stager", "run_as_user": 4321}
    command = task_command(initialize_dataset, tmp_path, job=json.dumps(job), backend="kubernetes")
    env = {"KUBECONFIG": str(space.kubeconfig), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}

    assert "stager" in subprocess.run(command, env=os.environ | env, text=True, capture_output=True).stdout
    space.kubectl("create", "serviceaccount", "stager")
    subprocess.run(command, env=os.environ | env, check=True)

    uri = json.loads((tmp_path / "dataset").read_text())["uri"]
    assert (space.volume / uri.removeprefix(f"{space.workspace}/") / "rows").stat().st_uid == 4321


@side_by_side
def test_a_later_step_fetches_a_model_with_the_secret_that_its_artifact_names(space, tmp_path):
    space.s3.put_object(Bucket=space.bucket, Key="fetched/weights", Body=b"weights")
    place = {"uri": f"s3://{space.bucket}/fetched", "secret": space.secret, "namespace": space.namespace}
    (tmp_path / "artifact").write_text(json.dumps({"version": 1, "run": "earlier", **place}))

    def fetch(kubeconfig):
        command = [sys.executable, "-m", "mpiflow", "stage", tmp_path / "artifact", tmp_path / "model"]
        return subprocess.run(command, env=os.environ | {"KUBECONFIG": str(kubeconfig)}, text=True, capture_output=True)

    assert "may not read the Secret" in fetch(space.kubeconfig).stderr
    assert fetch(space.account("edit")).returncode == 0
    assert (tmp_path / "model/weights").read_text() == "weights"


@side_by_side
def test_steps_in_pods_adopt_the_job_after_an_eviction_and_free_its_gpus_after_a_termination(space):
    as_kfp_sets_it_up(space)
    job = {"name": "kfp-held", "image": space.image, "gpus": 1, "command": "echo training; sleep 600"}

    for pod in ("first-try", "second-try"):
        step_pod(space, pod, run_mpi_job, **job)
        wait_for_log(space, pod, "[rank 0] training")
        space.kubectl("delete", "pod", pod)
    [status] = runs_of(space, "kfp-held")
    assert (status.phase, status.attempt) == ("Running", 1)

    step_pod(space, "third-try", run_mpi_job, **job)
    wait_for_log(space, "third-try", "[rank 0] training")
    space.kubectl("patch", "workflow", "pipeline", "--type=merge", '--patch={"spec": {"activeDeadlineSeconds": 0}}')
    until(lambda: not space.get("trainjobs", selector=f"mpiflow.dev/run={status.run}"), "the GPUs to be free", 120)
    assert failure_of(space.client().get(status.run)).kind == "cancelled"

    step_pod(space, "exit-hook", collect_checkpoints, run=status.run, clean_up=True)
    wait_for_log(space, "exit-hook", f"Collected {status.run}")
    assert space.client().get(status.run).record().cancel == "Its KFP step was terminated."
    assert space.client().get(status.run).status().phase == "Cancelled"


@pytest.mark.parametrize("terminated", [False, pytest.param(True, marks=pytest.mark.thorough)])
@side_by_side
def test_the_collecting_step_waits_in_place_of_a_step_that_is_not_retried(cluster, terminated):
    space = cluster.new_space()
    as_kfp_sets_it_up(space)
    command = 'echo training; until [ -e "$MPIFLOW_CHECKPOINTS/../finish" ]; do sleep 0.2; done'
    step_pod(space, "only-try", run_mpi_job, name="kfp-evicted", image=space.image, command=command, lease="5m")
    wait_for_log(space, "only-try", "[rank 0] training")
    space.kubectl("delete", "pod", "only-try")
    run = space.client().get(runs_of(space, "kfp-evicted")[0].run)

    for pod in ("evicted-hook", "exit-hook"):
        step_pod(space, pod, collect_checkpoints, run=run.id, clean_up=True)
        wait_for_log(space, pod, "[rank 0] training")
        space.kubectl("delete", "pod", "evicted-hook", "--ignore-not-found")

    if terminated:
        space.kubectl("patch", "workflow", "pipeline", "--type=merge", '--patch={"spec": {"activeDeadlineSeconds": 0}}')
        assert failure_of(run).kind == "cancelled"
    else:
        (space.volume / "runs" / run.id / "finish").touch()
        wait_for_log(space, "exit-hook", f"Collected {run.id}")
        assert (run.status().phase, run.status().attempt) == ("Succeeded", 1)
