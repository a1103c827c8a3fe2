"""Standalone tasks that run as Jobs, because only a pod can reach the volume or the Secret."""

import json
from pathlib import Path

import pytest

from mpiflow import Phase
from mpiflow.workflows import retraining
from support.cluster_runs import NO_WORKSPACE, PATIENCE, failure_of, mpiflow, shell_job
from support.side_by_side import side_by_side, started  # noqa: F401

ADD_ONE = 'expr "$(cat "$MPIFLOW_MODEL/number")" + 1 > "$MPIFLOW_OUTPUT/number"'
SCORE = """printf '{"points": %s}\\n' "$(cat "$MPIFLOW_MODEL/number")" """
SAVE = 'cat "$MPIFLOW_DATASET/number" | tee "$MPIFLOW_OUTPUT/number" > "$MPIFLOW_CHECKPOINTS/step-1.txt"'


def number_in_store(space, prefix, number):
    space.s3.put_object(Bucket=space.bucket, Key=f"{prefix}/number", Body=str(number).encode())
    return {"uri": f"s3://{space.bucket}/{prefix}/", "secret": space.secret}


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


@side_by_side
def test_pruning_clears_the_volume_and_leaves_the_store(cluster):
    space = cluster.new_space()
    store = {"to": f"s3://{space.bucket}/store", "secret": space.secret}
    job = shell_job(space, "pruned", SAVE, dataset=number_in_store(space, "data", 7), checkpoints=store)
    run = space.client().submit(job)
    mistyped = space.client().submit(shell_job(space, "mistyped", "true", checkpoints=store | {"secret": "absent"}))
    run.wait(timeout=PATIENCE)
    folder = space.volume / "runs" / run.id
    assert (folder / "checkpoints/step-1.txt").exists()

    assert "0 expired runs, 1 checkpoint, 0 inputs" in mpiflow(space, "prune").stdout
    assert not (folder / "checkpoints/step-1.txt").exists()
    assert failure_of(mistyped).kind == "secret-missing"
    pruned = mpiflow(space, "prune", "--older-than", "0s")
    assert "2 expired runs, 0 checkpoints, 1 input" in pruned.stdout
    assert f"Did without the Secret absent of {mistyped.id}" in pruned.stderr

    assert space.client().list() == []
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

    status = run.wait(timeout=PATIENCE)

    assert status.phase == Phase.SUCCEEDED
    [warning] = status.warnings
    assert "HTTP 4" in warning
    assert "hunter2" not in run.record().model_dump_json()
