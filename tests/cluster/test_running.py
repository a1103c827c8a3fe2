"""A run's life on a real cluster, from the command line and from Python."""

import json
import signal
import subprocess

import pytest

from mpiflow import Phase
from mpiflow.errors import InvalidJob, RunNotFound
from support.cluster_runs import (
    FOR_EVER,
    NO_WORKSPACE,
    PATIENCE,
    assert_pods_have_ended_and_go,
    demo_job,
    live_pods,
    mpiflow,
    objects_of,
    pods_of,
    shell_job,
    start_mpiflow,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until


@pytest.mark.thorough
@side_by_side
def test_the_demo_is_staged_from_the_store_trained_across_pods_and_collected(space, tmp_path):
    (tmp_path / "cluster.yaml").write_text(demo_job(space, tmp_path / "demo", "whole").to_yaml())

    ran = mpiflow(space, "run", tmp_path / "cluster.yaml", "-o", "json")

    result = json.loads(ran.stdout)
    assert result["phase"] == "Succeeded"
    assert result["metrics"]["accuracy"] > 0.9
    assert "[rank 0] " in ran.stderr
    assert "Starting" not in ran.stderr.partition(": Running")[2]
    stored = [item["Key"] for item in space.s3.list_objects_v2(Bucket=space.bucket, Prefix="whole/")["Contents"]]
    assert f"whole/results/{result['run']}/model/model.npz" in stored
    assert result["checkpoint"].startswith(f"s3://{space.bucket}/whole/results/{result['run']}/checkpoints/step-")

    log = mpiflow(space, "logs", result["run"]).stdout
    hosts = {line.rpartition("host=")[2] for line in log.splitlines() if "[mpiflow] start rank=" in line}
    assert len(hosts) == 2
    assert result["run"] in mpiflow(space, "list").stdout

    mpiflow(space, "delete", result["run"])
    until(lambda: not objects_of(space, result["run"]), "the run's objects to go")
    assert "no run named" in mpiflow(space, "status", result["run"], code=2).stderr


@side_by_side
def test_two_gangs_that_do_not_fit_together_run_one_after_the_other(cluster):
    space = cluster.new_space(gpus=6, config=NO_WORKSPACE)
    gang = {"workers": 2, "slots_per_worker": 1, "resources": {"gpus": 2}}
    script = "echo ready; until [ -e /tmp/go ]; do sleep 0.5; done"
    first = space.client().submit(shell_job(space, "first", script, **gang))
    watch_until_printed(first, "ready", times=2)

    second = space.client().submit(shell_job(space, "second", "true", **gang))
    waiting = watch_until(second, lambda status: "insufficient unused quota" in status.detail, "the queue's reason")

    assert waiting.phase == Phase.QUEUED
    assert pods_of(space, second) == []  # Although one of its workers would fit.
    for pod in pods_of(space, first, "node"):
        space.kubectl("exec", pod["metadata"]["name"], "-c", "node", "--", "touch", "/tmp/go")
    assert [run.wait(timeout=PATIENCE).phase for run in (first, second)] == [Phase.SUCCEEDED] * 2
    assert max(line.time for line in first.logs()) < min(line.time for line in second.logs())


@side_by_side
def test_a_client_that_is_killed_and_started_again_adopts_its_job(bare, tmp_path):
    job = shell_job(bare, "adopted", "echo ready; until [ -e /tmp/go ]; do sleep 0.5; done; echo done")
    (tmp_path / "job.yaml").write_text(job.to_yaml())
    command = ("run", tmp_path / "job.yaml", "--key", "Nightly run: 2026-12-24T03:00:00+00:00", "-o", "json")
    with start_mpiflow(bare, *command, stderr=subprocess.PIPE) as process:
        assert any("[rank 0] ready" in line for line in process.stderr)
        process.send_signal(signal.SIGKILL)
    run = bare.client().find("adopted", command[3])
    [worker] = pods_of(bare, run, "node")

    with start_mpiflow(bare, *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert any("[rank 0] ready" in line for line in process.stderr)
        bare.kubectl("exec", worker["metadata"]["name"], "-c", "node", "--", "touch", "/tmp/go")
        result = json.loads(process.communicate(timeout=PATIENCE)[0])

    assert (result["run"], result["phase"], result["attempt"]) == (run.id, "Succeeded", 1)
    assert [line.text for line in run.logs(rank=0)] == ["ready", "done"]


@side_by_side
def test_cancelling_gives_the_ranks_their_grace_period_and_leaves_only_the_record(bare):
    script = f"trap 'sleep 4; echo saved; exit 143' TERM; {FOR_EVER}"
    run = bare.client().submit(shell_job(bare, "cancelled", script, workers=2, grace_period="2m"))
    watch_until_printed(run, "ready", times=2)

    mpiflow(bare, "cancel", run.id)

    assert run.status().phase == Phase.CANCELLED
    assert_pods_have_ended_and_go(bare, run)
    kept = [f"TrainingRun/{run.id}", f"TrainingRunLog/{run.id}-1-log"]
    until(lambda: objects_of(bare, run.id) == kept, "all but the record and its log to go")
    assert sorted(line.rank for line in bare.client().get(run.id).logs() if line.text == "saved") == [0, 1]


@side_by_side
def test_deleting_a_live_run_whose_ranks_ignore_sigterm_leaves_nothing(bare):
    run = bare.client().submit(shell_job(bare, "stubborn", f"trap '' TERM; {FOR_EVER}"))
    watch_until_printed(run, "ready")

    run.delete()

    until(lambda: not objects_of(bare, run.id), "the run's objects to go")
    with pytest.raises(RunNotFound):
        run.status()


@pytest.mark.thorough
@side_by_side
def test_a_key_whose_run_was_deleted_trains_again(space):
    client, job = space.client(), shell_job(space, "again", "echo trained")
    first = client.submit(job, key="same")
    first.wait(timeout=PATIENCE)
    first.delete()

    second = client.submit(job, key="same")

    assert second.wait(timeout=PATIENCE).run == first.id
    assert [line.text for line in second.logs(rank=0)] == ["trained"]


@side_by_side
def test_an_input_can_be_staged_ahead_of_any_run(space):
    space.s3.put_object(Bucket=space.bucket, Key="ahead/data.txt", Body=b"early")
    source = shell_job(
        space, "x", "true", dataset={"uri": f"s3://{space.bucket}/ahead/", "secret": space.secret}
    ).dataset

    staged = space.client().stage(source)

    assert (staged.files, staged.bytes) == (1, 5)
    run = space.client().submit(shell_job(space, "ahead", 'cat "$MPIFLOW_DATASET/data.txt"', dataset=staged.uri))
    assert run.wait(timeout=PATIENCE).inputs["dataset"].bytes_transferred == 0
    assert [line.text for line in run.logs(rank=0)] == ["early"]
    assert live_pods(space, run) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"workspace": "pvc://absent/x"}, "no PersistentVolumeClaim named absent"),
        ({"runtime": "absent"}, "no ClusterTrainingRuntime named absent"),
        ({"scheduling": {"priority": "absent"}}, "no WorkloadPriorityClass named absent"),
        ({"webhook": {"env": "HOOK"}}, "webhook: {secret: NAME}"),
        ({"dataset": "s3://corpus/x"}, "must be on a volume that all its pods share"),
    ],
)
def test_what_the_cluster_lacks_is_an_error_before_anything_starts(bare, fields, message):
    with pytest.raises(InvalidJob, match=message):
        bare.client().submit(shell_job(bare, "lacking", "true", **fields))

    assert objects_of(bare, "lacking") == []
