"""Local runs with `tracking`, against a real MLflow server: `make test-tracking`."""

import os
import sys
from pathlib import Path

import pytest

from mpiflow import MPIJob
from support.fault_servers import Reply
from support.local_runs import failure_of, mpiflow, printed, processes_of, python_job
from support.needs import missing
from support.tracking import tracker  # noqa: F401
from support.waiting import until

PRELUDE = """
import json, os, sys, time
from pathlib import Path

rank, saves = int(os.environ["RANK"]), Path(os.environ["MPIFLOW_CHECKPOINTS"])
done = int(os.environ["MPIFLOW_RESUME_FROM"].rpartition("-")[2] or 0)

def save(step):
    if rank == 0:
        (saves / f"step-{step}").mkdir()
        for name in ("weights", "_SUCCESS"):
            (saves / f"step-{step}" / name).write_text("x")

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.1)

def report(*steps):
    for step in steps:
        print(json.dumps({"step": step, "loss": 1 / step + rank}))
"""


@pytest.fixture
def server(tracker, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    return tracker


def job(program, server, *arguments, **fields):
    return python_job(PRELUDE + program, *arguments, **{"tracking": server.setting(), **fields})


def curve(last):
    return [(step, 1 / step) for step in range(1, last + 1)]


def wait_for_warning(run, text):
    until(lambda: any(text in each for each in run.status().warnings), f"a warning with: {text}")


RESTARTED = """
report(*range(done + 1, done + 5))
if done == 0:
    save(2)
    wait_for("restart")
    os.kill(os.getpid(), 9)
if done == 2:
    save(5)
    sys.exit(rank == 0)
Path(os.environ["MPIFLOW_OUTPUT"], "model.bin").write_text("x")
Path(os.environ["MPIFLOW_OUTPUT"], "metrics.json").write_text('{"accuracy": 0.9}')
wait_for("end")
"""


def test_one_mlflow_run_spans_a_killed_task_a_restart_and_a_retry(client, server):
    wanted = job(RESTARTED, server, "--lr", "3e-4", env={"EPOCHS": "2", "DB": "hunter2"})
    origin = {"dag": "d", "dag_run": "r", "task": "t", "report": "https://airflow.example/mpiflow/report?x"}
    run = client.submit(wanted, "key", origin=origin)
    until(lambda: server.points("loss") == curve(4), "the points of a live run")
    [task] = (process for process in processes_of(run) if process.info["cwd"].endswith("-track"))
    task.kill()
    Path("restart").touch()
    kind = failure_of(run).diagnosis.kind
    assert (server.only_run().info.status, server.only_run().data.tags["mpiflow.failure"]) == ("FAILED", kind)

    client.submit(wanted, "key")
    until(lambda: server.only_run().info.status == "RUNNING", "the MLflow run to be open again")
    Path("end").touch()
    status = run.wait()

    kept = server.only_run()
    assert (kept.info.status, kept.info.run_name, kept.info.run_id) == ("FINISHED", run.id, status.tracking.run_id)
    assert (server.points("loss"), kept.data.metrics["accuracy"]) == (curve(9), 0.9)
    params = {"job.workers": "2", "args.lr": "3e-4", "env.EPOCHS": "2", "env.DB": "<hidden>"}
    assert params.items() <= kept.data.params.items()
    assert kept.data.tags["mpiflow.model"] == status.model
    assert kept.data.tags["mpiflow.pipeline"] == "https://airflow.example/dags/d/runs/r/tasks/t"
    assert status.warnings == ()
    for shown in (mpiflow("status", run.id, "--local").stdout, run.report_html(), run.report_markdown()):
        assert status.tracking.url in shown


OWN_CALLS = """
import mlflow

mlflow.set_tracking_uri("file:mlruns")
mlflow.set_experiment("the script's own")
with mlflow.start_run(run_name="mine") as active:
    mlflow.log_params({"resumed_at": done, "depth": 12})
    mlflow.set_tag("team", "vision")
    for step in range(done + 1, done + 5):
        report(step)
        mlflow.log_metric("loss", 1 / step + rank, step=step, synchronous=step % 2 == 0)
    mlflow.flush_async_logging()
    assert mlflow.get_run(active.info.run_id).data.params["depth"] == "12"
    if done == 0:
        Path(f"logged-{rank}").touch()
        wait_for("logged-0"), wait_for("logged-1")
        save(2)
        time.sleep(600) if rank else os.kill(os.getpid(), 9)
mlflow.log_metric("later", 1)
if rank == 0:
    mlflow.log_text("words", "notes.txt")
    if "nested" in sys.argv:
        with mlflow.start_run(nested=True):
            mlflow.log_metric("inner", 2)
"""


def test_a_script_that_logs_on_every_rank_lands_in_the_same_run(client, server):
    (secret := client.backend.home / "secrets" / "mlflow").mkdir(parents=True)
    (secret / "token").write_bytes("hunter2\r\n".encode("utf-8-sig"))
    server.fault = lambda request, answer: (
        answer(request) if request.headers.get("authorization") == "Bearer hunter2" else Reply(401)
    )

    stale = {"MLFLOW_TRACKING_USERNAME": "old", "MLFLOW_TRACKING_PASSWORD": "old"}

    status = client.submit(job(OWN_CALLS, server, "nested", tracking=server.setting(secret="mlflow"), env=stale)).wait()

    kept, inner = sorted(server.runs(), key=lambda run: run.info.run_id != status.tracking.run_id)
    assert (kept.info.status, status.restarts, server.points("loss")) == ("FINISHED", 1, curve(6))
    assert (kept.data.params["resumed_at"], kept.data.tags["team"], server.points("later")) == ("0", "vision", [(0, 1)])
    assert [each.path for each in server.client.list_artifacts(kept.info.run_id)] == ["notes.txt"]
    assert (inner.data.tags["mlflow.parentRunId"], inner.data.metrics) == (kept.info.run_id, {"inner": 2})
    assert server.client.get_experiment_by_name("the script's own") is None


def test_a_server_that_is_down_throughout_fails_nothing_and_gets_everything_afterwards(client, server):
    server.go_down()
    run = client.submit(job(OWN_CALLS, server))

    status = run.wait()

    assert status.tracking is None
    assert [text for text in status.warnings if "being tried again" in text and "HTTP 503" in text]
    assert Path(run.record().collection.logs, "mlflow-artifacts", "notes.txt").read_text() == "words"
    server.come_back()
    until(lambda: run.record().idle, "the next try")
    assert (server.only_run().info.status, server.points("loss")) == ("FINISHED", curve(6))
    assert run.status().tracking.run_id == server.only_run().info.run_id
    assert not [text for text in run.status().warnings if "MLflow" in text]


BEGUN_IN_AN_OUTAGE = """
import mlflow
from mlflow.data.http_dataset_source import HTTPDatasetSource
from mlflow.data.meta_dataset import MetaDataset

with mlflow.start_run():
    assert mlflow.get_experiment_by_name("lightning_logs")
    print("begun")
    wait_for("back")
    mlflow.log_input(MetaDataset(HTTPDatasetSource("https://data.example/a"), name="ones"))
"""


def test_a_script_that_began_in_an_outage_can_use_the_server_once_it_is_back(client, server):
    server.go_down()
    run = client.submit(job(BEGUN_IN_AN_OUTAGE, server, workers=1))
    until(lambda: "begun" in printed(run) or run.status().phase.final, "the script")
    server.come_back()
    until(lambda: run.status().tracking or run.status().phase.final, "the MLflow run")
    Path("back").touch()

    run.wait()

    assert [each.dataset.name for each in server.only_run().inputs.dataset_inputs] == ["ones"]


def test_an_outage_in_mid_run_is_reported_and_loses_no_point_and_a_cancel_is_a_kill(client, server):
    run = client.submit(job("report(1); wait_for('down'); report(2, 3); wait_for('never')", server))
    until(lambda: server.points("loss") == curve(1), "the first point")
    server.go_down()
    Path("down").touch()
    wait_for_warning(run, "HTTP 503")
    server.come_back()
    until(lambda: server.points("loss") == curve(3) and not run.status().warnings, "the missed points")

    run.cancel()

    until(lambda: run.record().idle, "the run's end")
    assert server.only_run().info.status == "KILLED"


def test_after_a_refused_login_collect_sends_it_all(client, server):
    server.fault = lambda request, answer: Reply(401)
    run = client.submit(job("report(1, 2)", server, workers=1))
    run.wait()
    wait_for_warning(run, f"`mpiflow collect {run.id} --local` sends the rest")
    assert run.record().idle
    server.come_back()

    run.collect()

    until(lambda: run.record().idle, "the MLflow run's end")
    assert (server.only_run().info.status, server.points("loss")) == ("FINISHED", curve(2))


def test_any_program_gets_mlflows_variables_and_a_failure_before_the_launch_is_recorded(client, server, tmp_path):
    shell = MPIJob.from_dict({"name": "sh", "command": "printenv MLFLOW_RUN_ID", "tracking": server.setting()})
    run = client.submit(shell)
    run_id = run.wait().tracking.run_id
    assert printed(run) == [run_id]

    (tmp_path / "data").mkdir()
    never = client.submit(shell.merged({"dataset": {"uri": str(tmp_path / "data"), "digest": "sha256:" + "0" * 64}}))

    assert failure_of(never).diagnosis.kind == "staging-failed"
    assert server.client.get_run(never.status().tracking.run_id).info.status == "FAILED"


def test_doctor_tries_the_server_and_its_login(client, server, tmp_path):
    (tmp_path / "job.yaml").write_text(job("", server).to_yaml())
    assert "tracking: A helper can log in" in mpiflow("doctor", "job.yaml", "--local").stdout

    server.fault = lambda request, answer: Reply(401)

    assert "refused the login" in mpiflow("doctor", "job.yaml", "--local", code=1).stdout


FRAMEWORKS = """
import site
site.addsitedir(sys.argv[1])
import lightning, torch, transformers

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def forward(self, x):
        return {"loss": self.layer(x).square().mean()}
    def training_step(self, batch):
        self.log(self.key, loss := self(batch["x"])["loss"])
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

for name in [name for name in os.environ if name.startswith(("OMPI_", "PMI")) or name in ("LOCAL_RANK", "WORLD_SIZE")]:
    del os.environ[name]
data = [{"x": torch.ones(1)}] * 8
settings = transformers.TrainingArguments(
    str(saves), max_steps=6, logging_steps=1, save_steps=3, use_cpu=True, report_to=["mlflow", "tensorboard"]
)

class Crash(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 5 and not done:
            wait_for("restart")
            os.kill(os.getpid(), 9)

trainer = transformers.Trainer(Model(), settings, train_dataset=data, callbacks=[Crash()])
trainer.train(os.environ["MPIFLOW_RESUME_FROM"] or None)
for key, logger in (("by_default", True), ("by_logger", lightning.pytorch.loggers.MLFlowLogger())):
    (model := Model()).key = key
    options = {"enable_checkpointing": False, "enable_progress_bar": False, "log_every_n_steps": 1}
    lightning.Trainer(max_steps=3, logger=logger, **options).fit(model, torch.utils.data.DataLoader(data))
"""


def test_transformers_and_lightning_log_to_the_same_run(client, server, tmp_path):
    python = os.environ.get("MPIFLOW_TEST_TORCH_PYTHON") or missing("PyTorch: run `make test-tracking`")
    clients = Path(sys.prefix).with_name("tracking-clients")
    (tmp_path / "train.py").write_text(PRELUDE + FRAMEWORKS)
    command = [python, "train.py", str(clients)]
    run = client.submit(MPIJob.from_dict({"name": "real", "command": command, "tracking": server.setting()}))
    until(lambda: len(server.points("loss")) == 5 or run.status().phase.final, "the first start's points", 300)
    Path("restart").touch()

    status = run.wait()

    kept = server.only_run()
    assert (kept.info.status, status.restarts, kept.data.params["max_steps"]) == ("FINISHED", 1, "6")
    steps = {key: [step for step, _ in server.points(key)] for key in ("loss", "train/loss", "by_default", "by_logger")}
    assert steps["loss"] == steps["train/loss"] == [1, 2, 3, 4, 5, 6]
    assert steps["by_default"] == steps["by_logger"] == [0, 1, 2]
    assert {"train/loss", "by_default"} <= status.metrics.keys()
