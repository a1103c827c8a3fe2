"""After a fault that is worth retrying, the agent starts the ranks again within the attempt."""

import json

from mpiflow import MPIJob
from support.local_runs import events, failure_of, kill_driver, printed, python_job, rank_processes
from support.waiting import until


def counting_job(tmp_path, script, **fields):
    """In the script, $start counts the starts from 1, and `save NAME` writes a checkpoint."""
    command = f"""
        save() {{ mkdir "$1"; echo "$1" > "$1/weights"; touch "$1/_SUCCESS"; }}
        echo >> {tmp_path}/starts
        start=$(($(wc -l < {tmp_path}/starts)))
        cd "$MPIFLOW_CHECKPOINTS"
        {script}
    """
    return MPIJob(name="test", command=command, **fields)


def waits(run):
    return [(attempt, event.number("wait")) for attempt, event in events(run, "restart")]


def test_the_ranks_go_on_from_the_last_whole_save_with_nothing_left_of_the_start_before(client, tmp_path):
    program = """
        import json, os, pathlib, signal, subprocess, sys, time
        import psutil
        notes, saves = pathlib.Path(sys.argv[1]), pathlib.Path(os.environ["MPIFLOW_CHECKPOINTS"])
        if resumed := os.environ["MPIFLOW_RESUME_FROM"]:
            pids = [int(note.name) for note in notes.iterdir()]
            live = list(filter(psutil.pid_exists, pids))
            sys.exit(print(json.dumps([os.path.basename(resumed), sorted(os.listdir(saves)), len(pids), live])))
        child = subprocess.Popen(["sleep", "600"])
        daemon = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True, env={}, start_new_session=True)
        for pid in (os.getpid(), child.pid, int(daemon)):
            (notes / str(pid)).touch()
        while os.environ["RANK"] == "0" or len(os.listdir(notes)) < 6:
            time.sleep(0.05)
        for name in ("step-1/weights", "step-1/_SUCCESS", "step-2/weights"):
            (saves / name).parent.mkdir(exist_ok=True)
            (saves / name).write_text("1")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    (notes := tmp_path / "pids").mkdir()
    run = client.submit(python_job(program, str(notes)))
    status = run.wait()

    assert (status.attempt, status.restarts) == (1, 1)
    assert list(map(json.loads, printed(run)[-2:])) == [["step-1", ["step-1"], 6, []]] * 2
    found = [event for _, event in events(run, "launch", "restart", "skipped", "end")]
    assert [event.name for event in found] == ["launch", "restart", "launch", "skipped", "end"]
    assert found[1].fields == {"number": "1", "kind": "killed", "rank": "1", "worker": "1", "wait": "0"}
    assert found[3].message.startswith("step-2")


def test_a_restart_needs_no_driver_and_the_next_driver_counts_it(client, tmp_path):
    run = client.submit(counting_job(tmp_path, '[ $start = 2 ] || { echo "pid $$"; exec sleep 600; }'))
    [rank] = rank_processes(run, 1)
    kill_driver(run)

    rank.kill()
    until(lambda: list(client.backend.home.glob("runs/*/attempts/1/outcome")), "the ranks to end")

    assert run.record().restarts == 0
    status = run.wait()
    assert (status.attempt, status.restarts) == (1, 1)


def test_a_fault_that_repeats_waits_then_gets_a_new_attempt_and_fails_when_the_restarts_run_out(client, tmp_path):
    run = client.submit(counting_job(tmp_path, "kill -9 $$", max_restarts=4))
    error = failure_of(run)

    assert waits(run) == [(1, 0), (1, 1), (1, 2)]
    launches = [(attempt, event.number("restarts")) for attempt, event in events(run, "launch")]
    assert launches == [(1, 0), (1, 1), (1, 2), (1, 3), (2, 4)]
    assert (error.diagnosis.kind, error.diagnosis.rank, error.status.restarts) == ("killed", 0, 4)


def test_a_new_checkpoint_takes_the_wait_away_and_an_application_error_is_not_retried(client, tmp_path):
    script = """
        if [ $start = 3 ]; then save step-1; fi
        if [ $start = 4 ]; then echo "ValueError: bad row"; exit 1; fi
        kill -9 $$
    """
    run = client.submit(counting_job(tmp_path, script, max_restarts=9))
    error = failure_of(run)

    assert waits(run) == [(1, 0), (1, 1), (1, 0)]
    assert (error.diagnosis.kind, error.status.attempt, error.status.restarts) == ("application-error", 1, 3)
