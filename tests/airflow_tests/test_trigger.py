"""The trigger by itself, on real local runs, in orders of events that a live Airflow gives only by chance."""

import asyncio
import subprocess
import sys
import threading

import pytest

from airflow_tests.gated import Gated
from mpiflow.airflow import MPIFlowHook
from mpiflow.airflow.trigger import MPIJobTrigger
from mpiflow.errors import Unavailable
from support.waiting import until


@pytest.fixture
def gate(tmp_path):
    gate = Gated(tmp_path)
    yield gate
    gate.open()


@pytest.fixture
def run(runs, gate):
    run = runs.submit(gate.job, str(gate.folder), owner="try-1")
    until(lambda: gate.alive, "the rank to start")
    return run


def trigger_for(run, **arguments):
    first = MPIJobTrigger(connection={"backend": "local"}, mpi_run=run.id, waiter="try-1", **{"owns": True} | arguments)
    return MPIJobTrigger(**first.serialize()[1])


def event_of(trigger):
    async def first():
        return await anext(trigger.run())

    return asyncio.run(first()).payload


def test_a_late_cancel_spares_the_job_that_the_next_try_adopted(runs, gate, run):
    runs.submit(gate.job, str(gate.folder), owner="try-2")
    asyncio.run(trigger_for(run).on_kill())
    gate.open()
    assert run.wait().attempt == 1


def test_a_sensors_trigger_does_not_cancel(gate, run):
    asyncio.run(trigger_for(run, owns=False).on_kill())
    assert run.record().cancel is None


def test_a_trigger_that_moved_to_another_triggerer_cancels_nothing(run, monkeypatch):
    monkeypatch.setattr("mpiflow.airflow.trigger.current_state", lambda ti: "deferred")
    trigger = trigger_for(run)
    trigger.task_instance = type("Task", (), {"task_id": "train"})
    asyncio.run(trigger.on_kill())
    asyncio.run(trigger.cleanup())
    assert run.record().cancel is None


@pytest.mark.oldest_airflow
def test_a_stopping_triggerer_that_cannot_reach_airflow_cancels_nothing(run, monkeypatch):
    def unreachable(ti):
        raise ConnectionError

    monkeypatch.setattr("mpiflow.airflow.trigger.current_state", unreachable)
    trigger = trigger_for(run)
    trigger.task_instance = type("Task", (), {"task_id": "train"})
    asyncio.run(trigger.cleanup())
    assert run.record().cancel is None


def test_a_slow_cancel_goes_through_though_airflow_cuts_on_kill_short(gate, run, monkeypatch):
    connecting, cut_short, connect = threading.Event(), threading.Event(), MPIFlowHook.get_conn

    def slowly(hook):
        connecting.set()
        cut_short.wait(60)
        return connect(hook)

    async def kill():
        killing = asyncio.create_task(trigger_for(run).on_kill())
        await asyncio.to_thread(connecting.wait, 60)
        killing.cancel()
        await asyncio.wait([killing])
        cut_short.set()
        return killing.cancelled()

    monkeypatch.setattr(MPIFlowHook, "get_conn", slowly)
    assert asyncio.run(kill())
    until(lambda: not gate.alive, "the rank to end")


def test_the_trigger_itself_cancels_at_the_deadline(gate, run):
    assert event_of(trigger_for(run, deadline=1.0))["timed_out"]
    until(lambda: not gate.alive, "the rank to end")


def test_the_trigger_outlasts_an_outage_and_does_nothing_slow_on_the_loop(gate, run, monkeypatch):
    threads, connect = [], MPIFlowHook.get_conn

    def after_an_outage(hook):
        threads.append(threading.current_thread())
        if len(threads) < 3:
            raise Unavailable("The API server did not answer.")
        client = connect(hook)
        for name in ("load", "save", "observe", "logs"):
            monkeypatch.setattr(client.backend, name, noting(getattr(client.backend, name)))
        gate.open()
        return client

    def noting(method):
        return lambda *args, **kwargs: (threads.append(threading.current_thread()), method(*args, **kwargs))[1]

    monkeypatch.setattr(MPIFlowHook, "get_conn", after_an_outage)
    assert not event_of(trigger_for(run, retry_interval=0.01))["timed_out"]
    assert run.status().phase == "Succeeded"
    assert len(threads) > 3
    assert threading.main_thread() not in threads


def test_a_database_that_fails_as_the_trigger_starts_does_not_end_it(gate, run, monkeypatch):
    def unreachable(key, address):
        raise ConnectionError

    monkeypatch.setattr("mpiflow.airflow.trigger.own_xcom", unreachable)
    trigger = trigger_for(run)
    trigger.task_instance = type("Task", (), {"dag_id": "d", "run_id": "r", "task_id": "train", "map_index": -1})
    gate.open()
    assert event_of(trigger)["run"] == run.id
    assert run.status().phase == "Succeeded"


LOADING = """
import asyncio, gc, sys
from mpiflow.airflow.sweep_trigger import SweepTrigger
from mpiflow.airflow.trigger import MPIJobTrigger

async def fire():
    name, shared = sys.argv[1], {"connection": {"backend": "local"}, "waiter": "try-1"}
    if sys.argv[2] == "sweep":
        await anext(SweepTrigger(mpi_run="sweep", trials=[name], grid=[{}], **shared).run())
    else:
        await anext(MPIJobTrigger(mpi_run=name, **shared).run())

assert "mpiflow.client" not in sys.modules, "the loop would have imported it"
asyncio.run(fire())
assert gc.isenabled()
assert not any(each is sys.modules["mpiflow.client"] for each in gc.get_objects()), "a collection would search it"
"""


@pytest.mark.parametrize("kind", ["job", "sweep"])
def test_neither_imports_nor_their_garbage_collection_block_the_loop(gate, run, kind):
    gate.open()
    subprocess.run([sys.executable, "-c", LOADING, run.id, kind], check=True)


FIRST_READS = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from mpiflow import Client

def read(number):
    time.sleep(number / 200)
    return client.get(sys.argv[1]).status().run

client = Client.local()
sys.setswitchinterval(1e-4)
print(*ThreadPoolExecutor(16).map(read, range(16)))
"""


@pytest.mark.oldest_airflow
def test_triggers_that_start_together_in_a_new_triggerer_all_read_their_run(run):
    done = subprocess.run([sys.executable, "-c", FIRST_READS, run.id], capture_output=True, text=True)
    assert done.stdout.split() == [run.id] * 16, done.stderr
