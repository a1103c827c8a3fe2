from datetime import timedelta

from mpiflow.diagnosis import diagnose
from mpiflow.model.status import Fact
from support.records import START

WAITING = "ranks 0-1, 3 are waiting for other ranks at t.py:9 in step (MPI_Allreduce)"
HANG = f"[mpiflow] fault kind=hang rank=2 hung=600 -- rank 2 is idle at t.py:7 in load (read); {WAITING}"
KILLED = [f"[mpiflow] exit rank={rank} code=137" for rank in range(4)]


def test_a_hang_names_the_rank_and_the_place_and_blames_no_node(record, log):
    found = diagnose(record(), log(600, HANG, *KILLED))

    assert (found.kind, found.rank, found.worth_retrying, found.suspect_node) == ("hang", 2, True, None)
    assert found.summary == "rank 2 on worker 1 hung: idle at t.py:7 in load (read)"
    assert WAITING in found.evidence


def test_a_hang_with_no_odd_rank_blames_none(record, log):
    found = diagnose(record(), log(600, f"[mpiflow] fault kind=hang hung=600 -- {WAITING}", *KILLED))

    assert (found.rank, found.summary) == (None, f"the ranks hung: {WAITING}")


def test_a_hang_of_two_ranks_in_different_places_names_both(record, log):
    both = "rank 0 is idle at t.py:9 in poll; rank 1 is idle at t.py:3 in stuck"

    found = diagnose(record(), log(600, f"[mpiflow] fault kind=hang hung=600 -- {both}", *KILLED))

    assert found.summary == f"the ranks hung: {both}"


def test_a_rank_that_hung_after_a_fatal_traceback_keeps_that_cause(record, log):
    raised = 'Traceback (most recent call last):\n  File "t.py", line 1, in f\nValueError: bad row'

    found = diagnose(record(), log((2, raised), 600, HANG, "[mpiflow] stopping", *KILLED))

    assert (found.kind, found.rank, found.worth_retrying) == ("application-error", 2, False)


def test_an_eviction_explains_a_hang_only_if_it_came_first(record, log):
    def kind(seconds):
        eviction = Fact(source="pod", reason="Evicted", worker=1, time=START + timedelta(seconds=seconds))
        return diagnose(record(eviction), log(600, HANG, *KILLED)).kind

    assert [kind(300), kind(700)] == ["evicted", "hang"]
