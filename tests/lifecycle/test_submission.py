"""One key is one run, whoever submits it and whoever dies."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from mpiflow import Client, JobFailed, KeyConflict, Phase, RunNotFound
from mpiflow.errors import BadInput
from support.local_runs import SLEEPER, alive, printed, python_job, rank_processes
from support.waiting import until


@pytest.fixture
def starts(tmp_path):
    """A file that gets a character for each start of a rank."""
    (tmp_path / "starts").touch()
    return tmp_path / "starts"


def counting(starts, then="", **fields):
    return python_job(f"import sys; open(sys.argv[1], 'a').write('x')\n{then}", str(starts), workers=1, **fields)


def test_a_second_submit_with_the_same_key_starts_nothing(client, starts):
    job = counting(starts)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: Client.local().submit(job, key="nightly/2026-12-25T00:00+00:00"), range(4)))
    runs[0].wait()
    runs.append(client.submit(job, key="nightly/2026-12-25T00:00+00:00"))

    assert runs[-1].wait().attempt == 1
    assert len({run.id for run in runs}) == 1
    assert starts.read_text() == "x"


def test_no_key_is_a_new_run(client, starts):
    for run in [client.submit(counting(starts)), client.submit(counting(starts))]:
        run.wait()

    assert starts.read_text() == "xx"
    assert len(client.list()) == 2


def test_a_changed_job_is_refused_by_field_and_the_run_goes_on(client):
    job = python_job(SLEEPER, env={"LR": "1"})
    ranks = rank_processes(client.submit(job, key="k"))

    with pytest.raises(KeyConflict, match=r"workers, env") as caught:
        client.submit(job.merged({"workers": 3, "env.LR": "2"}), key="k")
    assert [problem.field for problem in caught.value.problems] == ["workers", "env.LR"]
    with pytest.raises(KeyConflict, match=r"resources\.memory.*only after a run has failed"):
        client.submit(job.merged({"resources.memory": "1Gi"}), key="k")
    assert all(map(alive, ranks))


def test_a_failed_run_gets_a_new_attempt_with_new_resources_and_its_old_inputs(client, starts, tmp_path):
    (data := tmp_path / "data.txt").write_text("monday")
    then = """
import os
print(open(os.environ['MPIFLOW_DATASET'] + '/data.txt').read())
sys.exit(len(open(sys.argv[1]).read()) < 2)"""
    job = counting(starts, then, dataset=str(data))
    with pytest.raises(JobFailed):
        client.submit(job, key="k").wait()
    data.write_text("tuesday")
    run = client.submit(job.merged({"resources.memory": "1Gi", "timeout": "1h"}), key="k")

    assert run.wait().attempt == 2
    assert printed(run) == ["monday", "monday"]
    assert run.record().job.resources.memory == "1Gi"


def test_a_failed_collection_is_repeated_without_training_again(client, starts, tmp_path):
    store = tmp_path / "store"
    then = f"""
import os, shutil
shutil.rmtree({str(store)!r}, ignore_errors=True)
open({str(store)!r}, 'w').close()
open(os.environ['MPIFLOW_OUTPUT'] + '/weights', 'w').write('1')"""
    job = counting(starts, then, checkpoints={"to": str(store)})
    with pytest.raises(JobFailed) as caught:
        client.submit(job, key="k").wait()
    assert caught.value.diagnosis.kind == "collect-failed"
    store.unlink()

    assert Path(client.submit(job, key="k").wait().model, "weights").read_text() == "1"
    assert starts.read_text() == "x"


def test_a_late_cancel_spares_the_next_owners_attempt(client):
    job = python_job(SLEEPER)
    first = client.submit(job, key="k", owner="try-1")
    old = rank_processes(first)
    first.cancel(owner="try-1", wait=False)
    second = client.submit(job, key="k", owner="try-2")
    new = rank_processes(second, attempt=2)

    assert not first.cancel(owner="try-1").phase.final
    assert not any(map(alive, old))
    assert all(map(alive, new))


def test_another_process_carries_on_when_the_driver_is_killed(client, starts, tmp_path):
    gate = tmp_path / "gate"
    run = client.submit(counting(starts, f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.1)"))
    until(starts.read_text, "the rank to start")
    drivers = [
        p
        for p in psutil.process_iter(["cmdline"])
        if {"mpiflow.lifecycle.local_driver", run.id} <= set(p.info["cmdline"] or ())
    ]
    assert len(drivers) == 1
    drivers[0].kill()
    gate.touch()

    assert asyncio.run(Client.local().get(run.id).wait_async()).phase == Phase.SUCCEEDED
    assert starts.read_text() == "x"


def test_a_cursor_continues_in_another_client_with_no_line_twice(client):
    run = client.submit(python_job("import time\nfor n in range(30): print(n); time.sleep(0.05)", workers=1))
    lines, cursor = [], ""

    def over():
        nonlocal cursor
        status, new, cursor = Client.local().get(run.id).poll(cursor)
        lines.extend(new)
        return status.phase.final

    until(over, "the run to end")
    assert [line for line in lines if line.startswith("[rank")] == [f"[rank 0] {n}" for n in range(30)]
    assert lines.count(f"{run.id}: Succeeded") == 1


def test_delete_ends_a_live_run_and_frees_its_key(client):
    run = client.submit(python_job(SLEEPER), key="k")
    ranks = rank_processes(run)
    run.delete()

    assert not any(map(alive, ranks))
    assert not [path for path in client.backend.home.rglob("*") if run.id in path.name]
    with pytest.raises(RunNotFound):
        client.get(run.id)
    assert client.submit(python_job("pass"), key="k").wait().attempt == 1


def test_removing_the_home_leaves_no_rank_behind(client):
    ranks = rank_processes(client.submit(python_job(SLEEPER)))
    shutil.rmtree(client.backend.home.rename(client.backend.home.with_name("gone")), ignore_errors=True)

    assert until(lambda: not any(map(alive, ranks)), "the ranks to end")


@pytest.mark.parametrize(
    ("slip", "words"), [({"job": "job.yaml"}, "from_file"), ({"key": 42}, "str"), ({"lease": 60}, "timedelta")]
)
def test_an_argument_of_the_wrong_type_is_explained_and_starts_nothing(client, slip, words):
    with pytest.raises(BadInput, match=words):
        client.submit(**{"job": python_job("pass")} | slip)
    assert client.list() == []
