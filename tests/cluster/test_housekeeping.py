"""Retention, pruning, and other tasks that run as Jobs because only a pod can reach the volume or the Secret."""

import json
import time
from pathlib import Path

import pytest

from mpiflow import Phase
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.site import Site
from mpiflow.controller.retention import Ended, remove_expired
from mpiflow.workflows import retraining
from support.api_proxy import ApiProxy
from support.cluster_runs import NO_NODE, NO_WORKSPACE, PATIENCE, failure_of, mpiflow, objects_of, shell_job
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

ADD_ONE = 'expr "$(cat "$MPIFLOW_MODEL/number")" + 1 > "$MPIFLOW_OUTPUT/number"'
SCORE = """printf '{"points": %s}\\n' "$(cat "$MPIFLOW_MODEL/number")" """
SAVE = 'cat "$MPIFLOW_DATASET/number" | tee "$MPIFLOW_OUTPUT/number" > "$MPIFLOW_CHECKPOINTS/step-1.txt"'


def number_in_store(space, prefix, number):
    space.s3.put_object(Bucket=space.bucket, Key=f"{prefix}/number", Body=str(number).encode())
    return {"uri": f"s3://{space.bucket}/{prefix}/", "secret": space.secret}


def configure(space, **keys):
    space.kubectl("patch", "configmap", "mpiflow-config", "--type=merge", "-p", json.dumps({"data": keys}))


def write_by_hand(space, name, job):
    kind = {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingRun"}
    space.apply(kind | {"metadata": {"name": name}, "spec": {"job": job}})


def runs_of(space):
    return {status.run for status in space.viewer().list()}


def settled(space, run):
    space.kubectl("wait", f"trainingrun/{run}", "--for=jsonpath={.status.settled}=true", f"--timeout={PATIENCE}s")
    return space.get("trainingrun", run)


def slowly_until(condition, what):
    """Each look costs a kubectl or a list, and the controller reads its settings only every few seconds."""
    return until(lambda: time.sleep(1) or condition(), what, PATIENCE)


def leftover(space, name, labels, owner=None):
    """A Job that never ends, and never gets a pod."""
    labels = {"app.kubernetes.io/managed-by": "mpiflow", **labels}
    owners = [owner and {key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}]
    pod = {"restartPolicy": "Never", "containers": [{"name": "task", "image": space.image}]}
    metadata = {"name": name, "labels": labels, "ownerReferences": owners if owner else []}
    space.apply(
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"suspend": True, "template": {"spec": pod}},
        }
    )


@pytest.mark.thorough
@side_by_side
def test_a_site_with_only_a_volume_promotes_a_model_and_stages_it_by_its_pointer(space):
    pointer, base = "pvc://training/pointers/current", number_in_store(space, "base", 100)
    job = shell_job(space, "on-volume", ADD_ONE, model=base, dataset=base, checkpoints="pvc://training/models")
    plan = retraining.plan(space.client(), job, pointer, score_command=SCORE, metric="points", compare_with_base=False)

    verdict = retraining.retrain(space.client(), plan)

    assert (verdict.promoted, verdict.candidate_score) == (True, 101)
    current = json.loads(mpiflow(space, "models", "show", pointer, "-o", "json").stdout)["current"]
    assert current["uri"] == verdict.model
    assert space.client().stage(pointer).digest == current["digest"]


@pytest.mark.thorough
@side_by_side
def test_pruning_clears_the_volume_and_leaves_the_store(cluster):
    space = cluster.new_space()
    store = {"to": f"s3://{space.bucket}/store", "secret": space.secret}
    job = shell_job(space, "pruned", SAVE, dataset=number_in_store(space, "data", 7), checkpoints=store)
    run = space.client().submit(job)
    mistyped = space.client().submit(shell_job(space, "mistyped", "true", checkpoints=store | {"secret": "absent"}))
    space.viewer().get(run.id).wait(timeout=PATIENCE)
    folder = space.volume / "runs" / run.id
    assert (folder / "checkpoints/step-1.txt").exists()

    assert "0 expired runs, 1 checkpoint, 0 inputs" in mpiflow(space, "prune").stdout
    assert not (folder / "checkpoints/step-1.txt").exists()
    assert failure_of(mistyped).kind == "secret-missing"
    pruned = mpiflow(space, "prune", "--older-than", "0s")
    assert "2 expired runs, 0 checkpoints, 1 input" in pruned.stdout
    assert f"Did without the Secret absent of {mistyped.id}" in pruned.stderr

    assert space.viewer().list() == []
    assert list(space.volume.rglob("number")) == []
    stored = space.s3.list_objects_v2(Bucket=space.bucket, Prefix=f"store/{run.id}/")["Contents"]
    assert {"number", "step-1.txt"} <= {Path(item["Key"]).name for item in stored}


@side_by_side
def test_a_webhook_in_a_secret_is_posted_by_a_pod_and_its_refusal_is_only_a_warning(cluster):
    """The store is the one server that every test cluster's pods can reach, and it refuses the post."""
    space = cluster.new_space(config=NO_WORKSPACE)
    url = f"{space.s3_env['AWS_ENDPOINT_URL']}/{space.bucket}/hunter2"
    space.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "chat"}, "stringData": {"url": url}})
    run = space.client().submit(shell_job(space, "announced", "true", webhook={"secret": "chat"}))

    status = space.viewer().get(run.id).wait(timeout=PATIENCE)

    assert status.phase == Phase.SUCCEEDED
    [warning] = status.warnings
    assert "HTTP 4" in warning
    assert "hunter2" not in json.dumps(settled(space, run.id)) + cluster.controller.log()
    assert f"Job/{run.id}-1-webhook" not in objects_of(space, run.id)


@pytest.mark.thorough
@side_by_side
def test_an_ended_run_loses_its_pods_and_later_its_record_unless_it_was_written_by_hand(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    noisy = "seq -f 'line %g of a log too long to keep whole' 20000"
    run = space.client().submit(shell_job(space, "expiring", noisy)).id
    write_by_hand(space, "from-git", {"name": "refused"})
    leftover(space, "same-label", {"mpiflow.dev/run": run})
    settled(space, run)
    assert f"TrainJob/{run}-1" in objects_of(space, run)
    assert len(list(space.viewer().get(run).logs(rank=0))) == 20000

    configure(space, keep_pods="1s")
    left = [f"TrainingRun/{run}", f"TrainingRunLog/{run}-1-log"]
    slowly_until(lambda: objects_of(space, run) == left, "the pods to be deleted")
    kept = [line.text for line in space.viewer().get(run).logs()]
    assert "some lines are left out" in kept[0]
    assert "line 20000 of a log too long to keep whole" in kept
    assert len(kept) < 20000

    configure(space, keep_records="2s")
    slowly_until(lambda: not objects_of(space, run), "the record to be deleted")
    assert runs_of(space) == {"from-git"}
    assert space.get("job", "same-label")


@side_by_side
def test_retention_spares_a_run_that_is_retried_just_as_it_expires(cluster, tmp_path):
    space = cluster.new_space(config=NO_WORKSPACE)
    run = space.client().submit(shell_job(space, "retried", "true", scheduling=NO_NODE))
    run.cancel()
    item = settled(space, run.id)
    leftover(space, "of-the-run", {"mpiflow.dev/run": run.id}, item)

    def retry():
        space.client().retry(run.id)
        until(lambda: space.get("trainjobs"), "the second attempt")

    with ApiProxy(cluster.controller.kubeconfig, tmp_path) as proxy:
        api = Api(connect(space.namespace, proxy.kubeconfig))
        retried = proxy.inject("GET .*/networkpolicies", before=retry)
        for key in ("keep_pods", "keep_records"):
            remove_expired(api, Site.from_config({key: "0s"}), {item["metadata"]["uid"]: Ended.of(item)})

    assert retried.hits == 1
    assert [request.rpartition("/")[2] for request in proxy.requests if request.startswith("DELETE")] == [run.id]
    assert space.viewer().get(run.id).status().attempt == 2
    assert space.get("job", "of-the-run")
    run.delete()


@pytest.mark.thorough
@side_by_side
def test_the_controller_prunes_once_the_site_asks_and_keeps_a_hand_written_run(cluster):
    space = cluster.new_space()
    store = {"to": f"s3://{space.bucket}/store", "secret": space.secret}
    save = 'echo 1 > "$MPIFLOW_CHECKPOINTS/step-1.txt"'
    write_by_hand(space, "nightly", shell_job(space, "nightly", save, checkpoints=store).to_dict())
    write_by_hand(space, "on-a-path", shell_job(space, "refused", "true", workspace="/tmp/work").to_dict())
    expired = space.client().submit(shell_job(space, "expired", "true", scheduling=NO_NODE))
    expired.cancel()
    for name in ("scheduled-mpiflow-call-0", "mpiflow-call-0"):
        leftover(space, name, {"mpiflow.dev/task": name})
    assert settled(space, "nightly")["status"]["phase"] == "Succeeded"
    assert (space.volume / "runs/nightly/checkpoints/step-1.txt").exists()

    def outcome(reason):
        found = space.kubectl("get", "events", f"--field-selector=reason={reason}", "-ojsonpath={.items[*].message}")
        return found.strip()

    configure(space, prune_after="1s", helper_image="")
    assert "need the helper image" in slowly_until(lambda: outcome("PruningFailed"), "pruning to fail")
    configure(space, prune_after="0s", helper_image=cluster.images["initializer"])
    assert "Removed " in slowly_until(lambda: outcome("Pruned"), "pruning")

    assert runs_of(space) == {"nightly", "on-a-path"}
    assert not (space.volume / "runs/nightly").exists()
    assert space.s3.list_objects_v2(Bucket=space.bucket, Prefix="store/nightly/checkpoints/")["Contents"]
    assert [job["metadata"]["name"] for job in space.get("jobs", selector="mpiflow.dev/task")] == ["mpiflow-call-0"]
