"""The records of an event file: a length, its checksum, the data, and the data's checksum."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from awscrt.checksums import crc32c

_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_LARGEST = 4 << 20
"""A larger record holds an image or a graph, and is skipped unread."""


def _masked_crc(data: bytes) -> int:
    crc = crc32c(data)
    return int(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read(file: BinaryIO, offset: int) -> Iterator[tuple[bytes | None, int]]:
    """Each record's data and the offset after it. It ends before a record that may still be being written.

    The data is None for a damaged record that a sound one follows, and empty for one that is too large.
    """
    size = os.fstat(file.fileno()).st_size
    while (length := _length_at(file, offset)) is not None:
        if (end := offset + _HEAD.size + length + _TAIL.size) > size:
            return
        data = file.read(length) if length <= _LARGEST else b""
        if length > _LARGEST or file.read(_TAIL.size) == _TAIL.pack(_masked_crc(data)):
            yield data, end
        elif _length_at(file, end) is not None:
            yield None, end
        else:
            return
        offset = end


def is_damaged_at(file: BinaryIO, offset: int) -> bool:
    """Whether what `read` left is more than a last record that was cut short."""
    return os.fstat(file.fileno()).st_size >= offset + _HEAD.size and _length_at(file, offset) is None


def _length_at(file: BinaryIO, offset: int) -> int | None:
    file.seek(offset)
    if len(head := file.read(_HEAD.size)) < _HEAD.size:
        return None
    length, crc = _HEAD.unpack(head)
    return length if crc == _masked_crc(head[:8]) else None
