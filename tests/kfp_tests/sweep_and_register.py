"""The sweep pipeline and its step, with real runs and a real MLflow. `make test-sweeps` runs this."""

import json
import signal
from pathlib import Path

from mpiflow import sweeps
from mpiflow.job import MPIJob
from mpiflow.kfp import run_sweep
from support.kfp_runs import compiled_pipeline
from support.local_runs import SLEEPER, alive, python_job, rank_processes
from support.sweeps import assert_the_best_is_the_one_version
from support.waiting import until

# Each step's first try is killed in the middle of its work, and its second fails after all of it.
FAULTS = """
import atexit, os, sys, threading, time
from pathlib import Path

def kill_once(sign):
    while not any(sign in path.read_text() for path in Path(os.environ["MPIFLOW_HOME"]).glob("runs/*/record.json")):
        time.sleep(0.05)
    os.kill(os.getpid(), 9)

if "--function_to_execute" in sys.orig_argv:
    step = sys.orig_argv[sys.orig_argv.index("--function_to_execute") + 1]
    with Path(__file__).with_name(step).open("a") as tries:
        tries.write("x")
        if tries.tell() == 1:
            sign = '"Running"' if step == "run_sweep" else '"registration":{'
            threading.Thread(target=kill_once, args=[sign], daemon=True).start()
        if tries.tell() < 3:
            atexit.register(os._exit, 1)
"""


def test_the_example_registers_one_version_though_every_step_is_retried(
    client, demo_job, mlflow_server, tmp_path, monkeypatch
):
    (faults := tmp_path / "faults").mkdir()
    (faults / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.setenv("PYTHONPATH", str(faults))

    outputs = compiled_pipeline("sweep")(
        job=str(demo_job), registry=mlflow_server.url, model_name="from-kfp", overrides="env: {EPOCHS: 5}", parallel=2
    ).outputs

    assert [(faults / step).read_text() for step in ("run_sweep", "register_model")] == ["xxx", "xxx"]
    assert len(client.list()) == 3
    sweep = client.get(outputs["run"]).record().trial.sweep
    version = assert_the_best_is_the_one_version(
        client, mlflow_server, "from-kfp", sweep, outputs["run"], tmp_path / "got"
    )
    assert (outputs["version"], outputs["digest"]) == (str(version.version), version.tags["mpiflow.digest"])


def test_a_job_that_registers_does_so_only_for_the_best_trial_and_only_once(client, mlflow_server, tmp_path):
    script = 'echo $X > $MPIFLOW_OUTPUT/weights; echo "{\\"loss\\": $X}"'
    registry = {"to": mlflow_server.url, "kind": "mlflow"}
    job = MPIJob.from_dict(
        {"name": "own", "command": script, "checkpoints": str(tmp_path / "store"), "register": registry}
    )

    first, again = (sweeps.submit(client, job, "env.X=2,1", "loss:min", parallel=2).wait() for _ in range(2))

    [version] = mlflow_server.client.search_model_versions("name = 'own'")
    assert first.best == again.best == first.runs[1].run
    assert [run.registration and run.registration.version for run in again.runs] == [None, str(version.version)]


def test_a_terminated_step_cancels_all_trials_and_an_automatic_retry_does_not_undo_that(client, start):
    inputs = {"job": json.dumps(python_job(SLEEPER, workers=1).to_dict()), "over": "env.X=1,2", "best": "loss:min"}
    step = start(run_sweep, **inputs)
    step.read_until(": Running")
    [rank] = rank_processes(client.get(next(each.run for each in client.list() if each.phase == "Running")), 1)

    step.end(by=signal.SIGTERM)

    until(lambda: [each.phase for each in client.list()] == ["Cancelled"] * 2, "both trials to be cancelled")
    assert not alive(rank)
    code, log = (retried := start(run_sweep, 1, **inputs)).end()
    assert (code, "incomplete" in log) == (1, True)
    assert [each.attempt for each in client.list()] == [1, 1]
    assert Path(retried.outputs, "summary").read_text().count("| Cancelled |") == 2
