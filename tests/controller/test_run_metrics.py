"""The runs' metrics, from the events of a watch."""

import gc
import tracemalloc
from datetime import UTC, datetime

import pytest

from mpiflow import Phase
from mpiflow.controller.housekeeping import Housekeeping
from mpiflow.controller.run_metrics import RunMetrics
from support.training_runs import made_up_record, training_run

NOW = datetime.now(UTC)
LIVE = made_up_record("live", Phase.RUNNING, NOW)
FAILED = made_up_record("failed", Phase.FAILED, NOW)


@pytest.fixture
def watching():
    return {"": True}


@pytest.fixture
def metrics(watching):
    return RunMetrics(lambda: watching)


def values(metrics, name, **labels):
    """By namespace."""
    samples = (sample for family in metrics.collect() for sample in family.samples if sample.name == f"mpiflow_{name}")
    return {each.labels["namespace"]: each.value for each in samples if labels.items() <= each.labels.items()}


def test_a_standby_serves_nothing_and_a_leader_nothing_partial(metrics, watching):
    metrics.seen(failed := training_run(FAILED), False)
    assert (values(metrics, "up"), values(metrics, "runs_finished_total")) == ({"*": 0}, {})

    metrics.listed("", {failed["metadata"]["uid"]})
    assert values(metrics, "up") == {"*": 1, "ml": 1}
    assert values(metrics, "runs_finished_total", phase="Failed") == {"ml": 1}

    watching[""] = False
    assert (values(metrics, "up"), values(metrics, "runs")) == ({"*": 0, "ml": 0}, {})
    assert values(metrics, "runs_finished_total", phase="Failed") == {"ml": 1}

    watching.clear()
    assert metrics.collect() == []


def test_one_namespace_is_served_while_another_cannot_be_listed():
    metrics = RunMetrics(lambda: {"ml": True, "vision": False, "empty": True})
    metrics.seen(ours := training_run(FAILED), False)
    metrics.seen(training_run(FAILED, "vision"), False)
    metrics.listed("ml", {ours["metadata"]["uid"]})
    metrics.listed("empty", set())

    assert values(metrics, "up") == {"ml": 1, "vision": 0, "empty": 1}
    assert values(metrics, "runs_finished_total", phase="Failed") == {"ml": 1}


def test_a_run_counts_once_whenever_it_is_scraped_listed_or_deleted(metrics):
    metrics.listed("", set())
    metrics.seen(training_run(LIVE), False)
    assert values(metrics, "gpus", phase="Running") == {"ml": 2}

    ended = LIVE.in_phase(Phase.SUCCEEDED, NOW)
    for record in (ended, ended, ended.with_warning("late")):
        metrics.seen(training_run(record), False)
    assert (values(metrics, "runs", phase="Succeeded"), values(metrics, "run_restarts")) == ({"ml": 1}, {})
    metrics.seen(training_run(ended), True)
    metrics.seen(training_run(LIVE.changed(id="missed")), False)
    metrics.listed("", set())

    assert values(metrics, "runs") == {}
    assert values(metrics, "runs_finished_total", phase="Succeeded") == {"ml": 1}


def test_a_refused_run_that_is_corrected_ends_a_second_time(metrics):
    metrics.listed("", set())
    metrics.seen(training_run(FAILED.changed(accepted=False)), False)
    metrics.seen(training_run(made_up_record(FAILED.id, Phase.SUCCEEDED, NOW)), False)

    assert [values(metrics, "runs_finished_total", phase=phase) for phase in ("Failed", "Succeeded")] == [{"ml": 1}] * 2


def test_a_damaged_run_and_one_with_no_status_hide_no_other(metrics, caplog):
    metrics.listed("", set())
    damaged, new = (training_run(LIVE.changed(id=name)) for name in ("damaged", "new"))
    damaged["status"]["record"] = "{"
    del new["status"]
    for item in (damaged, new, training_run(LIVE)):
        metrics.seen(item, False)

    assert values(metrics, "runs", phase="Running") == {"ml": 1}
    assert "damaged is damaged" in caplog.text


def test_a_finished_run_costs_the_controller_a_few_hundred_bytes(metrics):
    class NoCluster:
        def in_namespace(self, _):
            return self

    observers, count = [metrics, Housekeeping(NoCluster(), lambda: False)], 1000

    def deliver(names):
        for name in names:
            item = training_run(FAILED.changed(id=f"run-{name}"))
            for observer in observers:
                observer.seen(item, False)
        gc.collect()

    deliver(["first"])
    tracemalloc.start()
    try:
        deliver(range(count))
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        observers[1].listed("", set())

    assert kept / count < 800
