"""Bounded logs and the metrics in them."""

import json
import tracemalloc
from itertools import chain, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiflow.diagnosis import LastMetrics, diagnose, sample
from mpiflow.model.status import LogLine

RAISED = 'Traceback (most recent call last):\n  File "t.py", line 1, in f\nValueError: bad row'


def last_metrics(lines):
    metrics = LastMetrics()
    for line in lines:
        metrics.add(line)
    return metrics.values


def flood(lines, width=200, start=1.8e9):
    return (LogLine(start + n, 1, n % 2, f"{n:>{width}}") for n in range(lines))


def printed(*texts):
    return [LogLine(0, 1, 0, text) for text in texts]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(0, 3),
            st.text(max_size=50) | st.sampled_from(['{"loss": 1}', "[mpiflow] exit rank=1 code=1", "[mpiflow] exit"]),
        ),
        max_size=80,
    ),
    st.integers(0, 3000),
)
def test_what_is_kept_fits_and_is_the_logs_own_lines_in_order(entries, budget):
    lines = [LogLine(n, 1 + n // 40, rank, text) for n, (rank, text) in enumerate(entries)]

    kept = sample(lines, budget)

    assert sum(len(line.text.encode()) for line in kept) <= budget
    assert kept == [line for line in lines if line in kept]


def test_a_log_that_fits_is_kept_whole(log):
    lines = log((0, "a"), (1, RAISED))

    assert sample(lines, 10_000) == lines


def test_the_evidence_outlasts_a_flood_from_other_ranks_however_often_it_is_trimmed(record, log):
    view = log((3, "loading"), (3, RAISED), "[mpiflow] exit rank=3 code=1")
    kept = view
    for batch in range(10):
        kept = sample(chain(kept, flood(500, start=1.8e9 + 500 * batch)), 8000)

    assert diagnose(record(), kept) == diagnose(record(), view)
    assert kept[-1].text.strip() == "499"


def test_a_curve_keeps_its_whole_span_and_its_last_value():
    kept = []
    for batch in range(20):
        steps = range(batch * 500, batch * 500 + 500)
        kept = sample([*kept, *(LogLine(n, 1, 0, json.dumps({"step": n})) for n in steps)], 20_000)

    steps = [json.loads(line.text)["step"] for line in kept]
    assert (steps[0], steps[-1]) == (0, 9999)
    assert max(b - a for a, b in pairwise(steps)) < 500


@pytest.mark.parametrize(
    "read", [lambda _, lines: sample(lines, 100_000), diagnose, lambda _, lines: last_metrics(lines)]
)
def test_memory_does_not_grow_with_the_log(record, read):
    run = record()
    tracemalloc.start()
    try:
        read(run, flood(10_000, width=10_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 3_000_000  # Of 100 MB.


def test_metrics_are_the_numbers_in_json_lines():
    lines = printed(
        '{"loss": 0.9, "step": 1, "accuracy": 0.5}',
        '{"loss": NaN, "step": 2, "done": true, "phase": "train", "rank": 0, "big": 1' + "0" * 5000 + "}",
        '{"loss": 0.1',
        'not {"step": 9}',
        '{"a":' * 2000 + "1" + "}" * 2000,
    )

    assert last_metrics(lines) == {"loss": None, "step": 2, "accuracy": 0.5, "big": None}


def test_hugging_face_trainers_lines_count_even_behind_a_progress_bar():
    lines = printed("{'loss': 2.5, 'learning_rate': 5e-05}", " 10%|#   | 1/10\r{'loss': '1.25', 'epoch': '0.5'}")

    assert last_metrics(lines) == {"loss": 1.25, "learning_rate": 5e-05, "epoch": 0.5}


def test_the_lowest_rank_decides_a_metric_that_several_print():
    assert last_metrics([LogLine(0, 1, rank, json.dumps({"loss": rank})) for rank in (1, 0, 2)]) == {"loss": 0}


def test_a_job_cannot_fill_the_record_with_metric_names():
    assert len(last_metrics(printed(*(json.dumps({f"m{n}": n}) for n in range(1000))))) == 100


def test_spikes_and_a_nan_survive_in_a_long_curve_that_is_sampled_again_and_again():
    odd = {1234: 99.0, 15_001: -7.0, 22_222: float("nan")}
    kept = []
    for start in range(0, 30_000, 3000):
        values = ({"step": n, "loss": odd.get(n, 1 + n * 7919 % 100 / 100)} for n in range(start, start + 3000))
        kept = sample([*kept, *(LogLine(1.8e9 + each["step"], 1, 0, json.dumps(each)) for each in values)], 50_000)
    steps = [json.loads(line.text)["step"] for line in kept]

    assert {0, *odd, 29_999} <= set(steps)
    assert max(b - a for a, b in pairwise(steps)) < 2000
