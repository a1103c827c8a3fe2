import time

from mpiflow.backends.kubernetes.logs.pace import BURST_SECONDS, FLOOD_SHARE, Pace

LONG_LINE = "x" * 100_000


def test_only_a_stream_that_has_used_up_its_burst_waits_and_floods_wait_in_turn(monkeypatch):
    monkeypatch.setattr(Pace, "_floods_paid_until", 0.0)
    first, second, began = Pace(), Pace(), time.thread_time()
    assert first.pause_after(LONG_LINE) == 0

    while time.thread_time() - began < BURST_SECONDS + FLOOD_SHARE:
        pass
    one, two = first.pause_after(LONG_LINE), second.pause_after(LONG_LINE)

    assert 0.5 < one < two
    assert Pace().pause_after(LONG_LINE) == 0
