"""TrainingRuns that are written by hand, as kubectl and GitOps tools apply them."""

import json

import pytest

from mpiflow import BadInput, InvalidJob, MPIJob
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    NO_WORKSPACE,
    PATIENCE,
    failure_of,
    mpiflow,
    objects_of,
    shell_job,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until


def apply(space, name, job, **spec):
    kind = {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingRun"}
    job = job.to_dict() if isinstance(job, MPIJob) else job
    space.apply(kind | {"metadata": {"name": name}, "spec": {"job": job, **spec}})
    return space.viewer().get(name)


def seen(space, name):
    """The status once the controller has taken in the spec, with its conditions by type."""

    def status():
        item = space.get("trainingrun", name)
        return item.get("status", {}).get("observedGeneration") == item["metadata"]["generation"] and item["status"]

    found = until(status, "the controller to see the spec")
    return found | {condition["type"]: condition for condition in found["conditions"]}


@side_by_side
def test_a_bad_job_gets_the_command_lines_messages_and_runs_once_it_is_corrected(bare):
    good = {"name": "typed", "image": bare.image, "command": ["echo", '{"loss": 0.25}']}
    bad = good | {"wokers": 2, "resources": {"gpus": "many"}}
    with pytest.raises(InvalidJob) as locally:
        MPIJob.from_dict(bad)

    run = apply(bare, "typed", bad)

    status = seen(bare, "typed")
    assert (status["phase"], status["Accepted"]["status"], status["Accepted"]["reason"]) == (
        "Failed",
        "False",
        "InvalidJob",
    )
    assert sorted(status["Accepted"]["message"].splitlines()) == sorted(str(locally.value).splitlines())
    assert {problem["field"] for problem in status["problems"]} == {"wokers", "resources.gpus"}
    events = until(lambda: bare.get("events", selector="mpiflow.dev/run=typed"), "its event")
    assert [(event["type"], event["reason"]) for event in events] == [("Warning", "Failed")]
    assert "Did you mean workers?" in mpiflow(bare, "status", "typed").stdout
    assert "never accepted" in mpiflow(bare, "retry", "typed", code=2).stderr

    apply(bare, "typed", good)

    bare.kubectl("wait", "trainingrun/typed", "--for=condition=Complete", f"--timeout={PATIENCE}s")
    assert (run.status().metrics, run.status().attempt) == ({"loss": 0.25}, 1)
    header, row = (line.split() for line in bare.kubectl("get", "trainingrun", "typed").splitlines())
    assert (header[:2], row[:2]) == (["NAME", "PHASE"], ["typed", "Succeeded"])
    until(lambda: "Attempt 1: Succeeded" in bare.kubectl("describe", "trainingrun", "typed"), "its last event")


@side_by_side
def test_a_launch_line_is_translated_by_the_controller(bare, cluster):
    line = """
        uname >> /tmp/steps && torchrun --nnodes 2 --nproc_per_node 2 --node_rank $NODE_RANK --no-python \\
            sh -c 'echo $RANK $GROUP_RANK $(wc -l < /tmp/steps)'
    """
    run = apply(bare, "pasted", {"name": "pasted", "image": cluster.images["busybox"], "command": line})

    status = run.wait(timeout=PATIENCE)

    assert sorted(line.text for line in run.logs() if line.rank is not None) == ["0 0 1", "1 0 1", "2 1 1", "3 1 1"]
    assert any("asks for no GPUs" in warning for warning in status.warnings)


@pytest.mark.thorough
@side_by_side
def test_a_run_starts_once_the_claim_that_was_applied_after_it_exists(bare):
    volume = {"mount": "/late", "pvc": "late"}
    apply(bare, "hasty", shell_job(bare, "hasty", "true", volumes=[volume], scheduling=NO_NODE))
    assert "no PersistentVolumeClaim named late" in seen(bare, "hasty")["detail"]

    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    bare.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "late"}, "spec": claim})

    until(lambda: "TrainJob/hasty-1" in objects_of(bare, "hasty"), "the TrainJob")
    bare.kubectl("delete", "trainingrun", "hasty")


@side_by_side
def test_an_edit_changes_nothing_until_the_run_is_cancelled_and_submitted_again(bare):
    job = shell_job(bare, "edited", "true", scheduling=NO_NODE, timeout="1h")
    run = apply(bare, "edited", job)
    until(lambda: "TrainJob/edited-1" in objects_of(bare, "edited"), "the TrainJob")
    later = {"laterField": {"a": 1}}
    bare.kubectl("patch", "trun/edited", "--subresource=status", "--type=merge", "-p", json.dumps({"status": later}))

    apply(bare, "edited", job.merged({"env.A": "1"}))
    assert "env.A in spec.job is not applied" in seen(bare, "edited")["Accepted"]["message"]
    assert "is not applied" in run.status().warnings[-1]
    apply(bare, "edited", longer := job.merged({"timeout": "2h"}), cancel={})
    assert failure_of(run).kind == "cancelled"
    assert run.record().job.timeout == job.timeout
    apply(bare, "edited", longer, submission=2)

    status = seen(bare, "edited")
    assert (status["attempt"], status["Accepted"]["status"], status["laterField"]) == (2, "True", {"a": 1})
    assert run.record().job.timeout == longer.timeout
    bare.client().get("edited").cancel()
    assert bare.client().retry("edited").status().attempt == 3
    assert bare.get("trainingrun", "edited")["spec"]["job"] == longer.to_dict()
    with pytest.raises(BadInput, match="is still"):
        bare.client().retry("edited")
    bare.kubectl("delete", "trainingrun", "edited")


@pytest.mark.parametrize("cascade", ["background", "foreground"])
@side_by_side
def test_deleting_a_live_run_frees_everything(bare, cascade):
    name = f"deleted-{cascade}"
    run = apply(bare, name, shell_job(bare, "deleted", FOR_EVER, resources={"gpus": 1}))
    watch_until_printed(run, "ready")

    bare.kubectl("delete", "trainingrun", name, f"--cascade={cascade}", "--timeout=120s")

    until(lambda: not objects_of(bare, name), "its objects to go")


@side_by_side
def test_a_run_that_is_named_like_another_object_leaves_that_alone(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny-all"}}
    space.apply(policy | {"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}})
    before = space.get("networkpolicy", "deny-all")

    diagnosis = failure_of(apply(space, "deny-all", shell_job(space, "namesake", "true")))

    assert "is not this run's" in " ".join(diagnosis.evidence)
    until(lambda: seen(space, "deny-all").get("settled"), "the clean-up")
    assert space.get("networkpolicy", "deny-all") == before
