"""Which values become points in MLflow, and at which steps."""

import pytest

from mpiflow_initializers.tracking.curves import LOGGED, PRINTED, Curve, Reading, valid_key


def steps_sent(*starts, source=PRINTED):
    """Each start is a list of (epoch, step)."""
    curve = Curve([source, 0])
    readings = [
        Reading("loss", 10 * start + index, 0, [source, 0], str(start), step, epoch)
        for start, places in enumerate(starts)
        for index, (epoch, step) in enumerate(places)
    ]
    return [step for reading in readings if (step := curve.add(reading)) is not None]


def at_steps(*steps):
    return [(None, step) for step in steps]


def at_epochs(*epochs):
    return [(epoch, None) for epoch in epochs]


@pytest.mark.parametrize(
    ("starts", "sent"),
    [
        ([at_steps(1, 2, 3), at_steps(2, 3, 4)], [1, 2, 3, 4]),
        ([at_steps(1, 2, 3), at_steps(1), at_steps(1, 2, 3, 4)], [1, 2, 3, 4]),
        ([at_epochs(0.25, 0.5, 0.75), at_epochs(0.75, 1.0)], [0, 1, 2, 3]),
        ([at_epochs(1, 2, 5)], [1, 2, 5]),
        ([[(0, 1), (0, 2), (1, 1)], [(1, 1), (1, 2)]], [1, 2, 3, 4]),
        ([[(0, 5), (1, 5), (2, 5)]], [5, 6, 7]),
        ([[(None, None)] * 2, [(None, None)]], [0, 1, 2]),
        ([at_steps(1, 2, 1), at_steps(1, 2)], [1, 2, 1, 1, 2]),
        ([at_steps(1, 2, 3), at_steps(3, 4, 1, 2)], [1, 2, 3, 4, 1, 2]),
        ([at_steps(0, 0), at_steps(0)], [0, 0, 0]),
    ],
)
def test_a_restart_repeats_no_point_and_no_new_one_is_lost(starts, sent):
    assert steps_sent(*starts) == sent


def test_points_that_a_script_logs_asynchronously_may_come_out_of_turn():
    assert steps_sent(at_steps(2, 4, 1, 3), at_steps(4, 6, 3, 5), source=LOGGED) == [2, 4, 1, 3, 6, 5]


def test_a_metric_comes_from_the_script_itself_or_else_the_lowest_rank():
    curve = Curve([PRINTED, 1])
    given = [([PRINTED, 1], 1), ([PRINTED, 0], 1), ([PRINTED, 0], 2), ([PRINTED, 1], 3), ([LOGGED, 1], 4)]

    sent = [curve.add(Reading("loss", 0.5, 0, source, "", step)) for source, step in (*given, ([PRINTED, 0], 4))]

    assert sent == [1, None, 2, None, 4, None]


@pytest.mark.parametrize("name", ["acc@1", "../up", "/a//b/", "a/./b", ".", "x" * 400, "naïve (top 5)"])
def test_mlflow_takes_any_name_as_a_key(name):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(valid_key(name), 1.0, 0, 0)
    assert valid_key("train/loss") == "train/loss"
