"""`mpiflow sweep` on real local runs."""

import json
import signal
import subprocess
from datetime import timedelta

import pytest

from mpiflow import KeyConflict, MPIJob, sweeps
from support.local_runs import MPIFLOW, alive, mpiflow, mpiflow_json, processes_of, rank_processes
from support.waiting import until

TRAIN = """
echo "pid $$"; echo "start $X" >> "$JOURNAL"
while [ -e "$JOURNAL.hold" ]; do sleep 0.1; done
echo "end $X" >> "$JOURNAL"
echo "{\\"loss\\": $X}"
[ "$X" != 0 ]
"""


@pytest.fixture
def journal(client, tmp_path, monkeypatch):
    """Each trial notes its start and end here. The loss is X, and with 0 the trial fails."""
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "journal"
    job = {"name": "grid", "command": ["sh", "-c", TRAIN], "env": {"JOURNAL": str(path)}, "grace_period": "1s"}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    return path


def arguments(values, *more):
    return "sweep", "job.yaml", "--local", "--over", f"env.X={values}", "--best", "loss:min", *more


def test_it_goes_on_past_a_failure_names_the_best_and_runs_only_what_is_new(journal):
    first = mpiflow_json(*arguments("0,3e-1"))

    assert [run["phase"] for run in first["runs"]] == ["Failed", "Succeeded"]
    assert first["best"] == first["runs"][1]["run"]
    assert first["trials"][1] == {"run": first["best"], "values": {"env.X": "3e-1"}, "score": 0.3}

    text = mpiflow(*arguments("1e-1,0,3e-1", "--parallel", 2)).stdout

    assert "1 new, 2 adopted" in text
    assert "(env.X=1e-1), with loss 0.1" in text
    assert journal.read_text().split("\n")[:-1] == [f"{w} {x}" for x in ("0", "3e-1", "1e-1") for w in ("start", "end")]

    failed = mpiflow_json(*arguments("0", "--retry-failed"), code=1)

    assert (failed["best"], failed["runs"][0]["attempt"]) == (None, 2)


def test_a_bad_value_in_the_last_trial_starts_nothing(client, journal):
    done = mpiflow(*arguments("1", "--over", "timeout=1h,soon"), code=2)

    assert "timeout=soon" in done.stderr
    assert "parallel" in mpiflow(*arguments("1", "--parallel", 0), code=2).stderr
    assert client.list() == []


def test_with_no_client_the_trials_take_turns_also_after_a_deletion(client, journal):
    (hold := journal.with_suffix(".hold")).touch()
    result = mpiflow_json(*arguments("1,2,3,4", "--parallel", 2, "--detach"))
    one, two, three, four = (client.get(run["run"]) for run in result["runs"])
    until(lambda: one.record().phase == two.record().phase == "Running", "two trials to run")

    assert [run.record().phase for run in (three, four)] == ["Queued", "Queued"]
    assert four.record().detail == f"waiting for its turn: sweep {result['sweep']} runs 2 at a time"
    assert four.record().job.labels == {"sweep": result["sweep"]}
    assert processes_of(four) == []

    one.delete()
    until(lambda: three.record().phase == "Running", "the third trial to start by itself")
    assert four.record().phase == "Queued"
    hold.unlink()
    until(lambda: four.record().phase == "Succeeded", "the last trial to end by itself")


def test_ctrl_c_cancels_every_trial_and_the_same_command_continues(client, journal):
    (hold := journal.with_suffix(".hold")).touch()
    with subprocess.Popen([MPIFLOW, *arguments("2,1", "-o", "json")], stdout=subprocess.PIPE, text=True) as process:
        running = until(lambda: [each.run for each in client.list() if each.phase == "Running"], "a trial to run")
        [rank] = rank_processes(client.get(running[0]), 1)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])

    assert (process.returncode, alive(rank)) == (130, False)
    assert [run["phase"] for run in result["runs"]] == ["Cancelled", "Cancelled"]
    assert not client.get(result["runs"][1]["run"]).record().ever_launched

    hold.unlink()
    assert mpiflow_json(*arguments("2,1"))["best"] == result["runs"][1]["run"]


def test_all_trials_get_the_content_that_was_staged_once(client, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "loss").write_text('{"loss": 1}\n')
    job = MPIJob.from_dict({"name": "same", "command": "cat $(MPIFLOW_DATASET)/loss", "dataset": str(data)})

    sweeps.submit(client, job, {"env.X": [1]}, "loss:min", key="k")
    (data / "loss").write_text('{"loss": 22}\n')
    result = sweeps.submit(client, job, {"env.X": [1, 2]}, "loss:max", key="k").wait()

    assert [trial.score for trial in result.trials] == [1, 1]
    assert [run.inputs["dataset"].bytes_transferred for run in result.runs] == [0, 0]
    with pytest.raises(KeyConflict, match=r"env\.Y"):
        sweeps.submit(client, job.merged({"env.Y": 1}), {"env.X": [3, 1]}, "loss:min", key="k")
    assert len(client.list()) == 2


def test_with_no_key_changed_data_gives_new_trials(client, tmp_path):
    (data := tmp_path / "data").write_text("old")
    job = MPIJob.from_dict({"name": "fresh", "command": "sleep 600", "dataset": str(data), "grace_period": "1s"})

    old = sweeps.submit(client, job, {"env.X": [1]}, "loss:min")
    data.write_text("newer")
    new = sweeps.submit(client, job, {"env.X": [1]}, "loss:min")

    assert (old.name == new.name, old.runs == new.runs) == (True, False)
    assert new.status().runs[0].phase == "Queued"
    assert len(mpiflow_json("cancel", "-l", f"sweep={new.name}", "--local", "--yes")) == 2
    with pytest.raises(sweeps.SweepFailed, match="incomplete"):
        new.wait()


def test_a_job_with_no_code_gets_new_trials_after_an_edit_and_a_repeat_is_no_trial(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job, losses = MPIJob.from_dict({"name": "edited", "command": "sh train.sh", "labels": {"team": "a"}}), []
    for loss in (2, 1):
        (tmp_path / "train.sh").write_text(f"echo '{{\"loss\": {loss}}}'")
        result = sweeps.submit(client, job, {"env.X": [1]}, "loss:min").wait()
        losses.append(result.trials[0].score)

    repeat = mpiflow_json("run", result.best, "--detach")["run"]

    assert losses == [2, 1]
    assert client.get(repeat).record().job.labels == {"team": "a"}


@pytest.mark.thorough
def test_runs_can_be_swept_as_inputs(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save = 'echo "{\\"loss\\": $X}" > "$MPIFLOW_OUTPUT/model.bin"'
    bases = [client.submit(MPIJob(name="base", command=save, env={"X": loss})).wait().run for loss in "21"]
    (tmp_path / "job.yaml").write_text("{name: tuned, command: 'cat $MPIFLOW_MODEL/model.bin'}")

    result = mpiflow_json("sweep", "job.yaml", "--local", "--over", f"model={','.join(bases)}", "--best", "loss:min")

    assert [trial["score"] for trial in result["trials"]] == [2, 1]


def test_the_trials_of_a_dead_client_end_with_their_lease(client, journal):
    journal.with_suffix(".hold").touch()
    sweep = sweeps.submit(client, MPIJob.from_file("job.yaml"), "env.X=1,2", "loss:min", lease=timedelta(seconds=1))
    runs = [client.get(name) for name in sweep.runs]

    until(lambda: all(run.record().phase.final for run in runs), "the leases to run out")
    assert [run.record().diagnosis.kind for run in runs] == ["abandoned", "abandoned"]
