"""A sweep on a cluster, where only the controller moves it along."""

import json
from itertools import accumulate

import pytest

from mpiflow import sweeps
from support.cluster_runs import FOR_EVER, NO_NODE, PATIENCE, mpiflow, shell_job
from support.code_folders import write
from support.waiting import until

pytestmark = pytest.mark.thorough


def most_at_once(records):
    """From the end of each trial's wait to its own end, by the controller's clock."""
    changes = [step for each in records for step in ((each.history[1].time, 1), (each.history[-1].time, -1))]
    return max(accumulate(step for _, step in sorted(changes)))


def test_a_detached_sweep_ends_by_itself_on_inputs_that_were_staged_once(space, tmp_path):
    space.s3.put_object(Bucket=space.bucket, Key="sweep/rows", Body=b"old")
    code = write(
        tmp_path / "src", {"train.sh": 'grep old "$MPIFLOW_DATASET/rows" && echo "{\\"loss\\": $X}"; [ $X != 0 ]'}
    )
    dataset = {"uri": f"s3://{space.bucket}/sweep/", "secret": space.secret}
    (tmp_path / "job.yaml").write_text(shell_job(space, "grid", "sh train.sh", code=code, dataset=dataset).to_yaml())
    command = ["sweep", tmp_path / "job.yaml", "--over=env.X=0,2e-1,1e-1", "--best=loss:min", "--parallel=2", "--key=k"]

    started = json.loads(mpiflow(space, *command, "--detach", "-o", "json").stdout)
    space.s3.put_object(Bucket=space.bucket, Key="sweep/rows", Body=b"newer")
    runs = [space.viewer().get(run["run"]) for run in started["runs"]]
    until(lambda: all(run.record().phase.final for run in runs), "the trials to end", PATIENCE)
    result = json.loads(mpiflow(space, *command, "-o", "json").stdout)

    assert [(run["phase"], run["attempt"]) for run in result["runs"]] == [("Failed", 1), *[("Succeeded", 1)] * 2]
    assert result["best"] == runs[2].id
    assert [run["inputs"]["dataset"]["bytes_transferred"] for run in result["runs"]] == [0, 0, 0]
    assert most_at_once(run.record() for run in runs) == 2
    assert len(space.get("trainingruns", selector=f"sweep={result['sweep']}")) == 3


def test_turns_pass_on_after_a_cancel_a_deletion_and_a_killed_controller(cluster, bare):
    client, job = bare.client(), shell_job(bare, "turns", FOR_EVER, scheduling=NO_NODE)
    sweep = sweeps.submit(client, job, "env.X=1,2,3,4,5", "loss:min", parallel=1)

    def holder(*gone):
        def with_a_turn():
            live = [each for each in client.backend.records() if each.trial and not each.phase.final]
            held = [each for each in live if each.trial.turn == "held"]
            assert len(held) <= 1
            return held and held[0].id not in gone and held[0].attempt.step == "training" and held[0].id

        return until(with_a_turn, "a trial to be launched", PATIENCE)

    first = holder()
    details = [item["status"]["detail"] for item in bare.get("trainingruns") if item["metadata"]["name"] != first]
    assert details == [f"waiting for its turn: sweep {sweep.name} runs 1 at a time"] * 4
    assert len(bare.get("trainjobs")) == 1

    client.get(first).cancel()
    second = holder(first)
    client.retry(first)
    bare.kubectl("delete", "trainingrun", second)
    third = holder(second)
    assert third != first

    cluster.controller.kill()
    cluster.controller.wait()
    client.get(third).cancel()
    holder(third)

    sweeps.submit(client, job, "env.X=1,2,3,4,5", "loss:min", parallel=5)
    until(lambda: all(client.get(run).record().attempt.step == "training" for run in sweep.runs), "all five", PATIENCE)
    sweep.cancel()
    assert {run.phase for run in sweep.status().runs} == {"Cancelled"}
