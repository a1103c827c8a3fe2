"""Of a flood, the launcher prints what a reader and a diagnosis need, and says how much it leaves out."""

import re
from types import SimpleNamespace

import pytest

from mpiflow.agent import view as view_module
from mpiflow.agent.view import BURST_BYTES, BYTES_PER_SECOND, View

END = (None, b"[mpiflow] end outcome=failed code=1\n")
NOISE = b"x" * 99 + b"\n"
TRACEBACK = b"Traceback (most recent call last):\n" + b'  File "train.py", line 1\n' * 30 + b"ValueError: bad row\n"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(view_module, "time", clock)
    return clock


def flooded(world_size=64):
    view = View(world_size)
    view.render([(0, NOISE * 1000)] * (BURST_BYTES // len(NOISE) // 1000 + 2))
    return view


def test_ordinary_output_is_shown_whole():
    batch = [(0, b"a\n\nb\n"), (None, b"from mpirun\n"), (1, b""), (1, NOISE * 10_000)]

    shown = View(1000).render(batch)

    assert shown == b"[rank 0] a\n[rank 0] \n[rank 0] b\nfrom mpirun\n" + (b"[rank 1] " + NOISE) * 10_000


def test_a_flood_is_bounded_and_the_lines_shown_and_left_out_add_up(clock):
    view, shown, seconds = View(8), [], 60
    for clock.now in range(seconds):
        shown.append(view.render([(rank, NOISE * 1000) for rank in range(8)]))
    shown = b"".join([*shown, view.render([END])])

    assert len(shown) < 1.2 * (BURST_BYTES + 2 * BYTES_PER_SECOND * seconds) < 8 * 1000 * len(NOISE) * seconds
    for rank in range(8):
        left_out = re.findall(rb"(\d+) lines of rank %d are left out" % rank, shown)
        assert shown.count(b"[rank %d] " % rank) + sum(map(int, left_out)) == 1000 * seconds


def test_events_metrics_and_a_quiet_ranks_lines_pass_during_a_flood():
    metrics = b'{"step": 7, "loss": 0.5}\n'

    shown = flooded().render([(0, NOISE + metrics + NOISE), (1, b"hello\n"), (None, b"[mpiflow] exit rank=2 code=0\n")])

    assert shown == b"[rank 0] " + metrics + b"[rank 1] hello\n[mpiflow] exit rank=2 code=0\n"


def test_a_flood_of_metrics_is_bounded_too():
    assert len(flooded().render([(0, b'{"loss": 1}\n' * 100_000)])) < 100_000


@pytest.mark.parametrize("seconds_to_exit", [0, 6])
@pytest.mark.parametrize("event", [b"[mpiflow] exit rank=0 code=1\n", b"[mpiflow] fault kind=hang -- stuck\n"])
def test_a_flooding_ranks_last_lines_come_before_its_end(clock, event, seconds_to_exit):
    view = flooded()
    shown = view.render([(0, NOISE * 1000 + TRACEBACK)])
    clock.now += seconds_to_exit
    shown += view.render([(1, b"")]) + view.render([(None, event)])

    assert shown.replace(b"[rank 0] ", b"").endswith(TRACEBACK + event)
    assert b"lines of rank 0 are left out" in shown
