"""Two bookkeepers over a store that only orders their steps, and kills one. tests/cluster has the real store."""

from contextlib import suppress
from datetime import timedelta
from itertools import count, permutations

import pytest

from mpiflow import Phase
from mpiflow.backends import bookkeeping
from mpiflow.backends.bookkeeping import Filed
from mpiflow.errors import Conflict
from mpiflow.model.metering import sheet_of
from mpiflow.model.usage import Book
from support.records import START
from support.usage import HOUR, past_run

MUCH_LATER = START + timedelta(days=40)


class Killed(Exception):
    pass


class Store(dict):
    writes_left = float("inf")
    tokens = count()

    def put(self, name, sheet, token):
        self._check(name, token)
        self[name] = Filed(sheet, str(next(self.tokens)))

    def remove(self, name, token):
        if name in self:
            self._check(name, token)
            del self[name]

    def _check(self, name, token):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise Killed
        if token != (self[name].token if name in self else None):
            raise Conflict(name)

    def hours(self):
        book = Book("ml", {name: filed.sheet for name, filed in self.items()})
        return round(sum(each.gpu_seconds for each in book.stretches()) / 3600, 6)


def test_a_runs_states_may_arrive_twice_and_in_any_order():
    live = past_run("a", START, "training", phase=Phase.RUNNING)
    states = [
        sheet_of(live, START + HOUR, 1),
        sheet_of(live, START + 9 * HOUR, 1),  # From a leader that has missed all that follows.
        sheet_of(live, START + 2 * HOUR, 2),
        sheet_of(live, START + 3 * HOUR, 3).closed(START + 3 * HOUR),
    ]
    for order in permutations(states):
        store = Store()
        for sheet in order * 2:
            bookkeeping.write(store, "a.1", sheet)
        assert store.hours() == 6


def test_a_run_that_was_deleted_unseen_is_not_brought_back_to_life():
    live, store = past_run("a", START, "training", phase=Phase.RUNNING), Store()
    bookkeeping.write(store, "a.1", sheet_of(live, START + HOUR, 1).closed(START + 5 * HOUR))

    bookkeeping.write(store, "a.1", sheet_of(live, START + 9 * HOUR, 2))

    assert store.hours() == 2


def deleted_runs():
    store = Store()
    for number in range(4):
        sheet = sheet_of(past_run(f"r{number}", START + number * 12 * HOUR, "training", "redone"), MUCH_LATER)
        store.put(f"r{number}.1", sheet.closed(START + 50 * HOUR), None)
    store.put("kept.1", sheet_of(past_run("kept", START, "training"), MUCH_LATER), None)
    return store


@pytest.mark.parametrize("writes", range(7))
@pytest.mark.parametrize("stale_first", [True, False])
def test_compaction_keeps_the_total_through_a_kill_and_a_rival_with_an_old_list(writes, stale_first):
    store = deleted_runs()
    old_list, store.writes_left = dict(store), writes
    with suppress(Killed):
        bookkeeping.compact(store, old_list, MUCH_LATER)
    store.writes_left = float("inf")

    for stale in (stale_first, False, False, True, False):
        assert store.hours() == 18
        bookkeeping.compact(store, old_list if stale else dict(store), MUCH_LATER)

    assert (store.hours(), sorted(store)) == (18, ["day.2026-03-01", "day.2026-03-02", "kept.1"])
    assert [filed.sheet.folded for filed in store.values()] == [()] * 3


def test_recent_sheets_stay_exact_and_old_summaries_expire():
    store = deleted_runs()
    before = dict(store)
    bookkeeping.compact(store, before, START + timedelta(days=31))
    assert store == before

    for days in (40, 40, 790):
        bookkeeping.compact(store, dict(store), START + timedelta(days=days))
    assert store.hours() == 18
    bookkeeping.compact(store, dict(store), START + timedelta(days=810))
    assert list(store) == ["kept.1"]
