"""Lines held in memory as compressed blocks, which take about a tenth of what Python's objects would."""

import marshal
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Row = tuple[int, int | None, str]
"""A line's stamp, rank and text."""

BLOCK_BYTES = 48 << 10
ROW_BYTES = 150
"""What a row's objects take beside its text."""


class Block(NamedTuple):
    first: int
    last: int
    size: int
    """Its bytes, or more if it compressed so well that they would not bound the time to read it."""
    data: bytes

    @classmethod
    def of(cls, rows: list[Row]) -> "Block":
        raw = marshal.dumps(rows)
        data = zlib.compress(raw, 1)
        return cls(rows[0][0], rows[-1][0], max(len(data), 16 * len(rows), len(raw) // 16), data)

    def rows(self) -> Sequence[Row]:
        rows: Sequence[Row] = marshal.loads(zlib.decompress(self.data))
        return rows


def pack(rows: Iterable[Row]) -> Iterator[Block]:
    held: list[Row] = []
    size = 0
    for row in rows:
        held.append(row)
        if (size := size + len(row[2]) + ROW_BYTES) > BLOCK_BYTES:
            yield Block.of(held)
            held, size = [], 0
    if held:
        yield Block.of(held)


def unpack(blocks: Iterable[Block], after: float = 0, before: float = float("inf")) -> Iterator[Row]:
    """The rows between two stamps."""
    for block in blocks:
        if block.last > after and block.first < before:
            yield from (row for row in block.rows() if after < row[0] < before)
