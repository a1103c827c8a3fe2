"""A ledger's parts are never negative, and add up, however long the run and however late its news."""

import random
from datetime import timedelta

import pytest

from mpiflow.model.ledger import MAX_SPANS, Ledger
from support.records import START

STATES = ("queued", "starting", "restarting", "training", "training")


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_add_up_whatever_the_order_of_the_news(seed):
    chance, ledger, now = random.Random(seed), Ledger().enter("starting", START), 100.0
    for _ in range(300):
        now += chance.uniform(0, 50)
        long_ago = at(chance.uniform(-100, now + 100))
        match chance.randrange(8):
            case 0:
                ledger = ledger.hang(long_ago, at(now))
            case 1:
                ledger = ledger.keep_until(chance.choice([long_ago, long_ago, None]), at(now))
            case _:
                ledger = ledger.enter(chance.choice(STATES), at(now - chance.choice([0, 0, chance.uniform(0, 99)])))
        parts = dict(ledger.split(at(now)))

        assert min(parts.values()) >= 0
        assert sum(parts.values()) == pytest.approx(now, abs=0.01)
        assert ledger.goodput(at(now)) == pytest.approx(parts["training"] / now, abs=0.001)
        assert len(ledger.spans) <= MAX_SPANS
    assert ledger.earlier


def test_a_long_run_keeps_exact_totals_and_loses_them_all_to_a_fresh_start():
    ledger = Ledger()
    for start in range(0, 10_000, 100):
        ledger = ledger.enter("training", at(start)).enter("restarting", at(start + 90))
        ledger = ledger.keep_until(at(start + 70), at(start + 95))

    split, afresh = ledger.split(at(10_000)), ledger.keep_until(None, at(10_000)).split(at(10_000))
    assert (split.training, split.redone, split.restarting) == (7000, 2000, 1000)
    assert (afresh.training, afresh.redone, afresh.restarting) == (0, 9000, 1000)


def test_a_reader_whose_clock_is_behind_sees_no_negative_time():
    ledger = Ledger().enter("starting", at(0)).enter("training", at(10))

    assert (ledger.split(at(5)).training, ledger.goodput(at(5))) == (0, 0)
