"""What only a live scheduler and triggerer do: `airflow dags test` takes none of these paths.

Each scenario is mostly waiting, so all of them start together on one Airflow, and each test takes one's outcome.
"""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import psutil
import pytest

from airflow_tests.gated import Gated
from airflow_tests.standalone import TIMEOUT, Standalone
from support.airflow_home import IS_AIRFLOW_2, NO_DATE, VERSION
from support.waiting import until

pytestmark = pytest.mark.timeout(1500)

BEFORE, AFTER = "[rank 0] before the gate", "[rank 0] after the gate"
MODES = ("blocking", "deferred")
LONG_AGO = "2020-01-01 00:00:00.000000"
SCENARIOS = {}
ON_THE_OLDEST = (
    "clearing_a_succeeded_task_trains_again-blocking",
    "marking_failed_ends_the_job_and_clearing_resumes_the_same_run-blocking",
    "marking_failed_ends_the_job_and_clearing_resumes_the_same_run-deferred",
    "clearing_a_running_task_leaves_one_job_for_the_next_try-deferred",
    "execution_timeout_ends_the_job-deferred",
    "the_retry_adopts_the_job_of_a_stopped_worker-SIGKILL",
    "a_dag_run_made_again_under_its_old_id_trains_again-failed",
)


class World:
    def __init__(self, airflow, runs, folder):
        self.airflow, self.runs, self.gate = airflow, runs, Gated(folder)

    def start(self, dag_id, run_id=None):
        return self.airflow.trigger(dag_id, run_id, job=str(self.gate.file))

    def training(self, dag_id):
        """A task whose rank is at the gate, and whose log shows that while it runs."""
        task = self.start(dag_id)
        self.at_the_gate(task)
        return task, self.run_of(task)

    def at_the_gate(self, task, try_number=1):
        task.logs(BEFORE, try_number)
        if "deferred" in task.dag_id:
            task.leaves_its_worker(try_number)

    def run_of(self, task):
        return self.runs.get(until(lambda: task.xcom("run"), "the run's name", timeout=TIMEOUT))

    def ends(self, run, kind):
        """Reads only the record, so that the test does not drive the run itself."""
        until(lambda: run.record().phase.final, f"{run.id} to end", timeout=TIMEOUT)
        assert run.record().diagnosis.kind == kind
        assert self.gate.alive == []


def scenario(*cases):
    def register(function):
        for case in cases or [None]:
            name = function.__name__ if case is None else f"{function.__name__}-{case}"
            SCENARIOS[name] = function if case is None else partial(function, case=case)
        return function

    return register


@scenario(*MODES)
def clearing_a_succeeded_task_trains_again(world, case):
    task, first = world.training(case)
    links = task.links()
    assert links["Dashboard"] == f"https://dashboards.invalid/{first.id}"
    world.gate.open()
    task.reaches("success")
    assert [line for line in task.log() if line.startswith("[rank")] == [BEFORE, AFTER]
    report = world.airflow.http.get(links["Report"])
    assert first.id in report.text
    assert first.record().origin["report"] == world.airflow.url + links["Report"]
    assert report.headers["content-security-policy"].startswith("sandbox;")
    stranger = httpx.get(world.airflow.url + links["Report"], headers={"Authorization": "Bearer no"}, trust_env=False)
    assert stranger.status_code in (302, 401, 403)

    world.gate.close()
    task.clear()
    world.at_the_gate(task, 2)
    world.gate.open()
    task.reaches("success", 2)
    assert task.xcom()["run"] != first.id
    assert len(world.gate.starts) == 2
    left = "select key from variable where instr(description, ?)"
    until(lambda: not world.airflow.sql(left, task.run_id), "the task's Variable to be deleted", timeout=TIMEOUT)


@scenario(*MODES)
def marking_failed_ends_the_job_and_clearing_resumes_the_same_run(world, case):
    task, run = world.training(case)
    task.mark("failed")
    world.ends(run, "cancelled")

    task.clear()
    world.at_the_gate(task, 2)
    world.gate.open()
    task.reaches("success", 2)
    assert task.xcom()["run"] == run.id
    assert run.status().attempt == 2


@scenario(*MODES)
def clearing_a_running_task_leaves_one_job_for_the_next_try(world, case):
    task, run = world.training(case)
    task.clear()
    until(lambda: run.record().owner.endswith("/2"), "the next try to take over", timeout=TIMEOUT)
    world.at_the_gate(task, 2)
    assert len(world.gate.alive) <= 1

    world.gate.open()
    task.reaches("success", 2)
    assert task.xcom()["run"] == run.id


@scenario()
def an_edited_job_replaces_the_running_one(world):
    task, old = world.training("deferred")
    world.gate.edit(env={"EDITED": "yes"})
    task.clear()
    task.logs(BEFORE, 2)
    assert old.record().phase == "Cancelled"
    assert world.run_of(task).record().job.env["EDITED"] == "yes"
    assert world.gate.alive == world.gate.starts[1:]
    task.mark("success")
    world.ends(world.run_of(task), "cancelled")


@scenario(*MODES)
def execution_timeout_ends_the_job(world, case):
    task = world.start(f"{case}_timeout")
    task.reaches("failed")
    world.ends(world.run_of(task), "cancelled")
    assert "time" in world.run_of(task).record().cancel


@scenario(*MODES)
def a_dag_runs_timeout_ends_the_job(world, case):
    task, run = world.training(case)
    world.airflow.sql("update dag_run set start_date = ? where run_id = ?", LONG_AGO, task.run_id)
    world.ends(run, "cancelled")
    assert world.airflow.api("GET", task.run_path)["state"] == "failed"


@scenario()
def a_deferral_that_airflow_gives_up_on_ends_the_job(world):
    task, run = world.training("deferred_no_retries")
    world.airflow.sql("update task_instance set trigger_timeout = ? where run_id = ?", LONG_AGO, task.run_id)
    task.reaches("failed")
    world.ends(run, "cancelled")


@scenario()
def a_run_that_ends_at_once_needs_no_retry_after_its_deferral(world):
    world.gate.open()
    task = world.start("deferred_no_retries")
    task.reaches("success", 1)
    assert len(world.gate.starts) == 1


@scenario("SIGTERM", "SIGKILL")
def the_retry_adopts_the_job_of_a_stopped_worker(world, case):
    task, run = world.training("blocking")
    task.signal(signal.Signals[case])
    if case == "SIGKILL" and VERSION == (3, 0):  # It does not retry a task that was killed.
        task.reaches("failed")
        task.clear()
    task.logs(BEFORE, 2)
    world.gate.open()
    task.reaches("success", 2)
    assert task.xcom()["run"] == run.id
    assert len(world.gate.starts) == 1


@scenario()
def a_worker_stopped_on_the_last_try_ends_the_job(world):
    task, run = world.training("no_retries")
    task.signal(signal.SIGTERM)
    task.reaches("failed")
    world.ends(run, "cancelled")


@scenario(*MODES)
def the_users_own_error_spends_no_retry(world, case):
    task, _ = world.training(case)
    world.gate.open(exit_code=7)
    task.reaches("failed", 1)
    assert task.xcom("diagnosis")["rank"] == 0
    assert any(task.xcom("diagnosis")["summary"] in line for line in task.log())


@scenario()
def a_run_cancelled_from_outside_is_not_retried(world):
    task, run = world.training("deferred")
    run.cancel("a person said so")
    task.reaches("failed", 1)
    assert len(world.gate.starts) == 1


@scenario("success", "failed")
def a_dag_run_made_again_under_its_old_id_trains_again(world, case):
    world.gate.open(exit_code=int(case == "failed"))
    task = world.start("blocking")
    task.reaches(case)
    first = task.xcom("run")
    task.leaves_its_worker()
    task.dag_run_ends()
    world.airflow.api("DELETE", task.run_path)
    world.start("blocking", task.run_id).reaches(case)
    assert task.xcom("run") != first
    assert len(world.gate.starts) == 2


@scenario("deferred", "reschedule")
def a_sensor_follows_a_run_that_starts_later(world, case):
    task = world.airflow.trigger(f"sensor_{case}", key=case)

    def log():
        return task.log(task.column("try_number"))

    until(lambda: any("Still waiting" in line for line in log()), "the sensor to look", timeout=TIMEOUT)
    task.leaves_its_worker()
    run = world.runs.submit(world.gate.job, case)
    until(lambda: BEFORE in log(), "the rank's first line", timeout=TIMEOUT)
    world.gate.open()
    until(lambda: task.column("state") in ("success", "failed"), "the sensor to end", timeout=TIMEOUT)
    assert task.xcom()["run"] == run.id
    assert [line for line in log() if line.startswith("[rank")] == [BEFORE, AFTER]


@pytest.fixture(scope="module")
def airflow(home, dags, runs):
    with Standalone(home, home / "mpiflow") as airflow:
        yield airflow


@pytest.fixture(scope="module")
def outcomes(request, airflow, runs, tmp_path_factory):
    wanted = [item.callspec.id for item in request.session.items if item.originalname == "test_scenario"]
    pool = ThreadPoolExecutor(8)
    worlds = {name: World(airflow, runs, tmp_path_factory.mktemp("gate")) for name in wanted}
    yield {name: pool.submit(SCENARIOS[name], world) for name, world in worlds.items()}
    pool.shutdown(wait=False, cancel_futures=True)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.oldest_airflow] * (name in ON_THE_OLDEST)) for name in SCENARIOS]
)
def test_scenario(outcomes, name):
    outcomes[name].result()


@pytest.mark.oldest_airflow
def test_a_restarted_triggerer_adopts_the_job_and_repeats_no_line(airflow, runs, tmp_path_factory):
    world, unwatched = (World(airflow, runs, tmp_path_factory.mktemp("gate")) for _ in range(2))
    task, run = world.training("deferred")

    def unread():
        return run.poll(task.xcom("_mpiflow_log_cursor")["cursor"]).lines

    until(lambda: not unread(), "the trigger to store its cursor", timeout=TIMEOUT)

    airflow.stop_triggerer()
    # With no triggerer, Airflow cannot cancel. The lease frees the GPUs all the same.
    orphan = unwatched.start("short_lease")
    orphan.reaches("deferred")
    orphan.mark("failed")
    airflow.start_triggerer()
    unwatched.ends(unwatched.run_of(orphan), "abandoned")

    assert world.gate.alive
    world.gate.open()
    task.reaches("success")
    assert task.xcom()["run"] == run.id
    assert len(world.gate.starts) == 1
    assert [line for line in task.log() if line.startswith("[rank")] == [BEFORE, AFTER]


@pytest.mark.parametrize("conf", [{"workers": 0}, {"backend": "slurm"}, {"timeout": "soon"}, {"name": "My Job"}])
def test_the_form_refuses_bad_values_before_a_run_exists(airflow, conf):
    response = airflow.request("POST", "/dags/mpiflow_finetune/dagRuns", conf=conf, **NO_DATE)
    assert response.status_code == 400
    assert next(iter(conf)) in response.text


def test_retraining_is_due_each_night_and_on_its_asset(airflow):
    until(lambda: airflow.request("GET", "/dags/mpiflow_retrain").is_success, "the DAG", timeout=TIMEOUT)
    dag = airflow.api("GET", "/dags/mpiflow_retrain/details")
    due = datetime.fromisoformat(dag["next_dagrun_create_after" if IS_AIRFLOW_2 else "next_dagrun_run_after"])
    assert due.isoformat().endswith("T02:00:00+00:00")
    assert due > datetime.now(UTC) - timedelta(hours=25 if IS_AIRFLOW_2 else 3)
    assert "mpiflow-training-data" in str(dag["dataset_expression" if IS_AIRFLOW_2 else "asset_expression"])


@pytest.mark.oldest_airflow
def test_the_test_airflow_listens_on_loopback_only(airflow):
    sockets = []
    for process in airflow.processes():
        with suppress(psutil.NoSuchProcess):
            sockets += process.net_connections()
    assert {it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
