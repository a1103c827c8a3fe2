"""When a candidate is promoted."""

import math
from dataclasses import replace

import pytest

from mpiflow_initializers.models.promotion import Candidate, State, judge, roll_back

NOW = "2026-01-02T03:04:05Z"


def candidate(run, score, **fields):
    fields = {"digest": run, "basis": "holdout", "fingerprint": {"dataset": run}} | fields
    return Candidate(run=run, uri=f"s3://models/{run}/model", metric="accuracy", score=score, **fields)


def after(*candidates):
    state = State()
    for one in candidates:
        state = judge(state, one, NOW)
    return state


@pytest.mark.parametrize(
    ("score", "current", "rule", "promoted"),
    [
        (0.95, 0.94, {}, True),
        (0.94, 0.94, {}, False),
        (0.93, 0.94, {}, False),
        (0.95, 0.94, {"margin": 0.01}, True),
        (0.949, 0.94, {"margin": 0.01}, False),
        (0.2, 0.3, {"mode": "min", "margin": 0.1}, True),
        (0.4, 0.3, {"mode": "min"}, False),
        (0.0, -1.0, {}, True),
        (0.95, 0.94, {"digest": "old"}, False),
        *((bad, 0.5, {}, False) for bad in (None, math.nan, math.inf)),
        *((0.5, bad, {}, False) for bad in (None, math.nan, -math.inf)),
    ],
)
def test_a_candidate_must_beat_the_current_models_fresh_score_by_the_margin(score, current, rule, promoted):
    state = after(candidate("old", 0.99), candidate("new", score, against=1, against_score=current, **rule))

    assert state.current.run == ("new" if promoted else "old")
    assert (state.trained_run, state.fingerprint) == ("new", {"dataset": "new"})


def test_the_first_model_must_beat_the_base_model_if_that_was_scored():
    assert after(candidate("new", 0.5, against_base=True, against_score=0.6)).current is None
    assert after(candidate("new", 0.5, against_base=True, against_score=None)).current is None
    assert after(candidate("new", 0.5, against_base=True, against_score=0.4)).current.run == "new"
    assert after(candidate("new", 0.5)).current.run == "new"
    assert after(candidate("new", math.nan)).current is None


@pytest.mark.parametrize(("score", "winner"), [(0.8, "fast"), (0.95, "slow")])
def test_the_loser_of_a_race_is_compared_with_the_winner(score, winner):
    started = {"against": 1, "against_score": 0.5}

    state = after(candidate("old", 0.5), candidate("fast", 0.9, **started), candidate("slow", score, **started))

    assert state.current.run == winner


def test_scores_from_different_holdouts_are_not_compared_and_the_loser_trains_again():
    state = after(candidate("fast", 0.5), candidate("slow", 0.9, basis="easier holdout"))

    assert (state.current.run, state.trained_run) == ("fast", "fast")
    assert "another holdout" in state.events[-1].reason


def test_a_model_trained_from_a_version_since_rolled_back_is_not_promoted():
    state = after(candidate("good", 0.5), candidate("bad", 0.6, against=1, against_score=0.5))

    state = judge(roll_back(state, None, "", NOW), candidate("child", 0.9, against=2, against_score=0.6), NOW)

    assert (state.current.run, state.trained_run) == ("good", "bad")


@pytest.mark.parametrize(
    ("base", "score", "margin", "promoted"),
    [("large", 0.7, 0, True), ("large", 0.69, 0, False), ("large", 0.7, 0.01, False), ("small", 0.7, 0, False)],
)
def test_a_tie_counts_only_for_a_new_base_model_and_with_no_margin(base, score, margin, promoted):
    state = judge(State(), Candidate("one", "/one", None, "m", 0.7, fingerprint={"model": "small"}), "monday")
    rival = {"against": 1, "against_score": 0.7, "margin": margin}

    state = judge(state, Candidate("two", "/two", None, "m", score, fingerprint={"model": base}, **rival), "tuesday")

    assert (state.current.run, state.current.base) == (("two", base) if promoted else ("one", "small"))


def test_a_version_with_no_recorded_base_keeps_its_own_when_a_new_base_is_refused():
    state = judge(State(), Candidate("one", "/one", None, "m", 0.7, fingerprint={"model": "small"}), "monday")
    state = replace(state, versions=(replace(state.current, base=None),))
    worse = Candidate("two", "/two", None, "m", 0.1, against=1, against_score=0.7, fingerprint={"model": "large"})

    assert judge(state, worse, "tuesday").current.base == "small"
