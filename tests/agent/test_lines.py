"""A rank's output becomes the same lines however the pipe cuts it, and progress bars do not flood the log."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from mpiflow.agent import pipes
from mpiflow.agent.pipes import LONGEST_LINE, Lines


@pytest.fixture(autouse=True)
def no_redraw_is_due(monkeypatch):
    monkeypatch.setattr(pipes, "REDRAW_SECONDS", math.inf)


def lines_of(chunks):
    lines = Lines()
    return (b"".join(map(lines.feed, chunks)) + lines.flush()).decode().split("\n")[:-1]


class Writes(list):
    def write(self, text):
        self.append(text.encode())

    def flush(self):
        pass


def nested_bars(depth, steps, **options):
    """What tqdm writes for a loop that prints each epoch's loss."""
    writes = Writes()
    bars = [tqdm(total=steps, desc=f"bar{n}", file=writes, mininterval=0, miniters=1, **options) for n in range(depth)]
    for epoch in range(3):
        for _ in range(steps // 3):
            for bar in bars:
                bar.update()
        tqdm.write(f"loss {epoch}", file=writes)
        writes.write(f"accuracy {epoch}\n")
        bars[-1].refresh()
    for bar in reversed(bars):
        bar.close()
    return writes


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.text("ab \r\n", max_size=6)))
def test_any_chunking_gives_what_a_terminal_shows_last_on_each_line(chunks):
    *whole, rest = ([part for part in line.split("\r") if part][-1:] for line in "".join(chunks).split("\n"))

    assert lines_of(chunk.encode() for chunk in chunks) == [*map("".join, whole), *rest]


def test_a_line_comes_as_soon_as_it_ends_and_an_endless_one_is_cut():
    lines = Lines()

    assert [lines.feed(chunk) for chunk in (b"a", b"b\r", b"\nc")] == [b"", b"", b"ab\n"]
    assert lines.feed(b"c" * LONGEST_LINE) == b"c" * (LONGEST_LINE + 1) + b"\n"


def test_a_bar_that_never_ends_its_line_is_shown_now_and_then(monkeypatch):
    lines = Lines()
    assert lines.feed(b"\r10%\r20%") == b""

    monkeypatch.setattr(pipes, "REDRAW_SECONDS", -1)
    assert lines.feed(b"\r30%") == b"30%\n"


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"leave": False}, {"colour": "green"}], ids=["plain", "cleared", "coloured"])
@pytest.mark.parametrize("writes_per_read", [1, 2, 7, 10_000])
def test_tqdms_bars_take_a_few_lines_and_hide_none(depth, options, writes_per_read):
    writes = nested_bars(depth, 90, **options)

    lines = lines_of(b"".join(writes[at : at + writes_per_read]) for at in range(0, len(writes), writes_per_read))

    assert len(lines) < 15
    assert [line for line in lines if line.startswith("loss")] == ["loss 0", "loss 1", "loss 2"]
    assert sum("accuracy" in line for line in lines) == 3
