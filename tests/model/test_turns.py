"""The limit of a sweep, under every order in which controllers might read, write and die."""

from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from mpiflow import MPIJob, Phase
from mpiflow.model import requests, turns
from mpiflow.model.record import Trial
from mpiflow.model.requests import Prepared, Request

START = datetime(2026, 1, 1, tzinfo=UTC)
PREPARED = Prepared(MPIJob(name="job", command=("true",)), {}, "")
NAMES = ["a", "b", "c", "d"]


def trial(name, parallel, second=0):
    now = START + timedelta(seconds=second)
    record = requests.new_record(name, name, PREPARED, now)
    return requests.apply(record, Request(trial=Trial(sweep="job-x", parallel=parallel)), now, "")


def ended(record):
    return record.with_attempt(step="over", outcome="failed").in_phase(Phase.FAILED, START)


def running(stored):
    return [name for name, each in stored.items() if not each.phase.final and not turns.is_waiting(each)]


def test_a_trial_says_why_it_waits_and_they_start_in_order():
    first, second = trial("b", 1, 0), trial("a", 1, 1)

    assert (second.phase, second.detail) == ("Queued", "waiting for its turn: sweep job-x runs 1 at a time")
    assert turns.due([second, first]) == [first]
    assert turns.advance(second, [first, second], START) == second
    assert turns.due([second, ended(first)]) == [second]
    assert turns.due([second, cancelled := first.changed(cancel="no")]) == [second, cancelled]


def test_a_retry_goes_to_the_end_of_the_line():
    held = turns.advance(turns.advance(trial("a", 1), [], START), [], START)
    again = requests.resubmitted(ended(held), PREPARED, START + timedelta(seconds=9))

    assert (held.phase, again.phase) == ("Starting", "Queued")
    assert [each.id for each in turns.due([again, trial("b", 1, 5)])] == ["b"]


STEPS = st.tuples(st.sampled_from(["read", "write"] * 4 + ["end", "retry", "delete"]), st.sampled_from(NAMES))


@settings(max_examples=150, deadline=None)
@given(st.integers(1, 3), st.lists(STEPS, min_size=20, max_size=60))
def test_the_limit_holds_and_nothing_is_left_waiting(parallel, steps):
    """Only a trial that has claimed its turn sees the others, which is the worst that a lagging cache can do."""
    stored = {name: trial(name, parallel) for name in NAMES}
    decided = {}
    for second, (step, name) in enumerate(steps):
        if not (record := stored.get(name)):
            continue
        if step == "read" and turns.is_waiting(record):
            seen = stored.values() if record.trial.turn == "claimed" else ()
            decided[name] = record, turns.advance(record, seen, START)
        elif step == "write" and name in decided and decided[name][0] is record:
            stored[name] = decided[name][1]
        elif step == "end":
            stored[name] = ended(record)
        elif step == "retry":
            stored[name] = requests.resubmitted(record, PREPARED, START + timedelta(seconds=second))
        elif step == "delete":
            del stored[name]
        assert len(running(stored)) <= parallel

    for _ in range(4 * len(NAMES)):
        for name in stored:
            if turns.is_waiting(stored[name]):
                stored[name] = turns.advance(stored[name], stored.values(), START)
        assert len(running(stored)) <= parallel
        stored |= {name: ended(stored[name]) for name in running(stored)}
    assert all(each.phase.final for each in stored.values())
