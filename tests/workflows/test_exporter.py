"""The exporter's numbers, from records whose times are known."""

import socket
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import CollectorRegistry

from mpiflow import Client, MPIJob, Phase
from mpiflow.errors import Unavailable
from mpiflow.model.ledger import Ledger
from mpiflow.model.record import Attempt, Change, EarlierAttempts, Record
from mpiflow.model.requests import Request
from mpiflow.model.status import Diagnosis
from mpiflow.workflows.exporter import KEEP_TOTALS, Exporter, Tally
from support.local_runs import mpiflow
from support.user_manifests import train_job

JOB = MPIJob.from_dict({"name": "fit", "command": ["true"], "scheduling": {"queue": "research"}})
OURS = {"namespace": "ml", "queue": "research"}


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def attempt(number, launched, started, ended, kind=None, **fields):
    times = {"launched": at(launched), "admitted": at(started), "started": at(started), "ended": at(ended)}
    ending = {"outcome": "failed", "diagnosis": Diagnosis(kind=kind, summary="")} if kind else {"outcome": "succeeded"}
    return Attempt(number=number, step="over", not_before=at(launched), gpus=8, **times | ending | fields)


def record(name, attempts, *changes):
    history = [Change(time=at(seconds), attempt=number, phase=phase) for seconds, number, phase in changes]
    context = {"submission": "first"}
    return Record(id=name, key=name, job=JOB, created=at(0), context=context, attempts=attempts, history=history)


RESTARTED = record(
    "restarted",
    [attempt(1, 0, 40, 100, "node-lost"), attempt(2, 110, 130, 200, "exception")],
    *[(0, 1, Phase.STARTING), (105, 2, Phase.RESTARTING), (210, 2, Phase.FAILED)],
)


@pytest.fixture
def backend(tmp_path):
    return Client.local(tmp_path).backend


@pytest.fixture
def errors():
    return []


@pytest.fixture
def value(backend, errors):
    registry = CollectorRegistry()
    registry.register(Exporter({"ml": Client(backend)}, errors.append))
    return lambda name, **labels: registry.get_sample_value(
        f"mpiflow_{name}", labels if name == "up" else OURS | labels
    )


def test_each_event_counts_once_and_outlives_its_record(backend, value):
    backend.create(RESTARTED, Request())

    def totals():
        return (
            value("restarts_total"),
            [value("failures_total", kind=kind) for kind in ("node-lost", "exception", "host-oom")],
            value("gpu_seconds_total"),
            (value("queue_wait_seconds_count"), value("queue_wait_seconds_sum")),
            value("run_duration_seconds_sum", phase="Failed"),
        )

    expected = (1, [1, 1, 0], 8 * (60 + 70), (2, 40 + 20), 210)
    assert totals() == expected
    assert (value("runs", phase="Failed"), value("runs", phase="Queued")) == (1, 0)
    backend.delete(RESTARTED.id)
    assert totals() == expected
    assert value("runs", phase="Failed") is None
    backend.create(RESTARTED.changed(created=at(-1)), Request())  # Another run under the same key.
    assert value("restarts_total") == 2


def test_a_run_that_is_submitted_again_ends_twice_and_has_not_restarted(backend, value):
    stored = backend.create(RESTARTED, Request())
    assert value("runs_finished_total", phase="Failed") == 1

    again = stored.changed(attempts=(*stored.attempts, attempt(3, 1000, 1010, 1020, preemptions=2, seconds_run=5)))
    backend.save(again.in_phase(Phase.RESTARTING, at(1000)).in_phase(Phase.SUCCEEDED, at(1030)))

    assert [value("runs_finished_total", phase=phase) for phase in ("Failed", "Succeeded")] == [1, 1]
    assert value("run_duration_seconds_sum", phase="Succeeded") == 30
    assert (value("restarts_total"), value("preemptions_total")) == (1, 2)
    assert value("gpu_seconds_total") == 8 * (60 + 70 + 15)


@pytest.mark.parametrize("seen_before", [False, True])
def test_attempts_that_a_record_has_no_room_for_count_once(backend, value, seen_before):
    stored = backend.create(RESTARTED, Request())
    if seen_before:
        assert value("gpu_seconds_total") == 8 * (60 + 70)

    unseen, last = attempt(3, 1000, 1010, 1020, "node-lost", preemptions=2), attempt(4, 1030, 1040, 1045)
    earlier = EarlierAttempts().plus([*stored.attempts, unseen])
    backend.save(stored.changed(attempts=(last,), earlier_attempts=earlier).in_phase(Phase.SUCCEEDED, at(1050)))

    assert value("gpu_seconds_total") == 8 * (60 + 70 + 10 + 5)
    assert (value("failures_total", kind="node-lost"), value("preemptions_total")) == (2, 2)


def test_restarts_in_place_count_once_each_and_time_counts_at_the_end(backend, value):
    changes = [(0, 1, Phase.STARTING), (50, 1, Phase.RESTARTING), (60, 1, Phase.RUNNING)]
    ledger = Ledger().enter("starting", at(0)).enter("training", at(40))
    live = record("live", [attempt(1, 0, 40, 100)], *changes).changed(ledger=ledger)
    stored = backend.create(live.with_starts(failures={"killed": 2}), Request())
    assert (value("restarts_total"), value("failures_total", kind="killed")) == (2, 2)
    assert (value("run_time_seconds", run="live", part="starting"), value("time_seconds_total", part="starting")) == (
        40,
        0,
    )
    assert value("run_goodput_ratio", run="live") > 0.9

    earlier = EarlierAttempts().plus(stored.with_starts(failures={"killed": 3}).attempts)
    ended = stored.changed(attempts=(attempt(2, 110, 130, 200),), earlier_attempts=earlier)
    ended = ended.in_phase(Phase.RESTARTING, at(100)).in_phase(Phase.SUCCEEDED, at(200))
    backend.save(ended.changed(ledger=ledger.enter("idle", at(200))))

    for _ in range(2):
        assert (value("restarts_total"), value("failures_total", kind="killed")) == (4, 3)
        assert (value("time_seconds_total", part="training"), value("run_goodput_ratio", run="live")) == (160, None)


def test_a_queues_series_go_a_day_after_its_last_run():
    tally, now = Tally(), datetime.now(UTC)
    tally.update("ml", "uid", RESTARTED)

    def has_series(days):
        families = tally.metrics({"ml": True}, now + days * KEEP_TOTALS)
        return any("queue" in sample.labels for family in families for sample in family.samples)

    assert has_series(5)
    tally.forget("ml", "uid")
    assert (has_series(5.9), has_series(6.1), tally.namespaces()) == (True, False, [])


def test_a_failed_read_is_down_and_not_zero_and_counts_nothing_twice(backend, value, errors, monkeypatch):
    backend.create(RESTARTED, Request())
    assert value("up", namespace="ml") == 1

    def unavailable():
        raise Unavailable("No answer.")

    with monkeypatch.context() as patch:
        patch.setattr(backend, "records", unavailable)
        assert (value("up", namespace="ml"), value("runs", phase="Failed"), value("restarts_total")) == (0, None, 1)

    assert errors == ["The runs in ml could not be read. No answer."]
    assert (value("up", namespace="ml"), value("restarts_total")) == (1, 1)


def test_a_manifests_run_counts_under_the_queue_that_its_label_names(backend, value, monkeypatch):
    own = RESTARTED.changed(job=MPIJob.from_dict(train_job("pass", queue="research")))
    monkeypatch.setattr(backend, "records", lambda: [own])

    assert value("runs", phase="Failed") == 1


def test_a_port_that_is_taken_is_bad_input(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = mpiflow("metrics", "--local", "--port", taken.getsockname()[1], code=2)

    assert "Choose another --host or --port" in done.stderr
