import json
import math

from hypothesis import given
from hypothesis import strategies as st

from mpiflow.diagnosis.metric_history import MAX_NUMBERS, MAX_POINTS, MetricHistory, join_series


def history(*entries, attempt=1):
    """An entry is rank 0's values, or a rank and its values. One is printed each second."""
    made = MetricHistory(attempt)
    for second, entry in enumerate(entries):
        rank, values = entry if isinstance(entry, tuple) else (0, entry)
        made.add(100 + second, rank, json.dumps(values))
    return made


def test_the_ends_a_spike_a_dip_and_a_nan_survive_a_save_and_a_restart():
    odd = {3_333: 99, 3_334: math.nan, 7_001: -5}
    first = history(*({"step": step, "loss": odd.get(step, 1 + step % 7 / 10)} for step in range(10_000)))
    second = history(*({"step": step, "loss": 0.5} for step in range(9_000, 12_000)), attempt=2)

    stored = json.loads(json.dumps(first.to_json(), allow_nan=False))
    [loss] = join_series([MetricHistory.from_json(1, stored), second], 0)

    assert (loss.axis, loss.printed, loss.points[0], loss.points[-1]) == ("step", 13_000, (0, 1), (11_999, 0.5))
    assert {(3_333, 99), (3_334, None), (7_001, -5)} <= set(loss.points)
    assert MAX_POINTS / 4 < len(loss.points) <= MAX_POINTS
    assert loss.attempts == tuple(2 if value == 0.5 else 1 for _, value in loss.points)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=50))
def test_a_short_series_is_whole(values):
    [series] = join_series([history(*({"step": step, "x": value} for step, value in enumerate(values)))], 0)

    assert series.points == tuple(enumerate(values))


def test_a_step_is_the_first_axis_that_every_line_has_or_else_seconds():
    first = history({"step": 10, "epoch": 1, "a": 1, "b": 1, "c": 1}, {"epoch": 2, "b": 2}, {"c": 2})
    second = history({"step": 20, "a": 2}, {"step": 20, "epoch": 3, "b": 3}, attempt=2)

    assert [(series.name, series.axis, series.points) for series in join_series([first, second], 90)] == [
        ("a", "step", ((10, 1), (20, 2))),
        ("b", "epoch", ((1, 1), (2, 2), (3, 3))),
        ("c", "seconds", ((10, 1), (12, 2))),
    ]


def test_the_lowest_rank_that_prints_a_metric_counts():
    made = history((2, {"loss": 9, "own": 1}), (1, {"loss": 1}), (2, {"loss": 9}), (None, {"loss": 8}))

    assert [(each.name, each.points) for each in join_series([made], 100)] == [("loss", ((1, 1),)), ("own", ((0, 1),))]


def test_many_metrics_share_one_bound():
    early = ({"step": step, **{f"m{n}": step for n in range(10)}} for step in range(990))
    late = ({"step": step, **{f"m{n}": step for n in range(150)}} for step in range(990, 1_200))

    stored = history(*early, *late).to_json()

    assert len(stored) == 100
    assert sum(len(point) for track in stored.values() for point in track["points"]) <= MAX_NUMBERS
