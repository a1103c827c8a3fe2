"""Downloads and verifies one file under a temporary name. After a kill it resumes from the last chunk."""

import os
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from mpiflow_initializers import files
from mpiflow_initializers.checksums import Checksum, Crc, Verifier
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.retries import Transient, retrying
from mpiflow_initializers.sources.base import REMEDY, UNKNOWN_SIZE, RangesIgnored, RemoteFile, Source, Span
from mpiflow_initializers.thread_pool import STREAMS, ThreadPool

PART = 16 * 1024 * 1024
JOURNAL = ".parts-v1"
"""The suffix of the record beside a partial file: for each part, the bytes written and their CRC."""

_RECORD = struct.Struct("<QQ")
_ATTEMPTS = 3


class Downloaded(NamedTuple):
    size: int
    sha256: str
    checked: str


class Download:
    def __init__(self, source: Source, file: RemoteFile, target: str, pool: ThreadPool, progress: Progress) -> None:
        self._source, self._file, self._target, self._pool, self._progress = source, file, target, pool, progress

    def run(self) -> Downloaded:
        file = self._file
        for _ in range(_ATTEMPTS):
            with files.opened(self._target) as descriptor:
                verifier = self._fetch(descriptor)
                if not verifier.matches and verifier.check and verifier.check.parts:  # The parts may be uneven.
                    verifier = Verifier(self._source.check(file, exact=True), file.size)
                    self._hash(descriptor, (0, file.size), verifier)
            if verifier.matches:
                return Downloaded(verifier.size, verifier.sha256, verifier.check.name if verifier.check else "size")
            self._discard()
        assert verifier.check is not None
        raise Corrupt(_mismatch(file, verifier.check))

    def _fetch(self, descriptor: int) -> Verifier:
        if self._file.size > files.SMALL and self._file.version:
            with suppress(RangesIgnored):
                return self._fetch_parts(descriptor)
        return retrying(lambda: self._fetch_whole(descriptor))

    def _fetch_whole(self, descriptor: int) -> Verifier:
        file = self._file
        with self._source.read(file, None) as body:
            verifier = Verifier(file.check or body.check, file.size)
            for chunk in self._counted(body.chunks, file.size):
                files.write_at(descriptor, chunk, verifier.size)
                verifier.update(chunk)
        if file.size == UNKNOWN_SIZE:
            os.ftruncate(descriptor, verifier.size)
        elif verifier.size < file.size:
            raise self._too_short()
        return verifier

    def _fetch_parts(self, descriptor: int) -> Verifier:
        """Parts download in parallel. They are hashed in order from the page cache, so memory does not grow."""
        file = self._file
        spans = [(start, min(start + PART, file.size)) for start in range(0, file.size, PART)]
        window = max(2, min(STREAMS, len(spans) // 4))
        verifier = None
        with files.opened(self._target + JOURNAL) as journal:
            parts = self._pool.ordered(lambda span: self._fetch_part(descriptor, journal, span), spans, window)
            with closing(parts):
                for span, check in zip(spans, parts, strict=True):
                    verifier = verifier or Verifier(file.check or check or self._source.check(file, False), file.size)
                    self._hash(descriptor, span, verifier)
        assert verifier is not None
        return verifier

    def _fetch_part(self, descriptor: int, journal: int, span: Span) -> Checksum | None:
        start, end = span
        record = start // PART * _RECORD.size
        position, crc = _recover(descriptor, os.pread(journal, _RECORD.size, record), start)
        self._progress.kept(position - start)

        def attempt() -> Checksum | None:
            nonlocal position
            whole = position == 0 and end == self._file.size
            with self._source.read(self._file, None if whole else (position, end)) as body:
                for chunk in self._counted(body.chunks, end - position):
                    files.write_at(descriptor, chunk, position)
                    position += len(chunk)
                    crc.update(chunk)
                    os.pwrite(journal, _RECORD.pack(position - start, crc.value), record)
            if position < end:
                raise self._too_short()
            return body.check

        return retrying(lambda: attempt() if position < end else None, lambda: position)

    def _counted(self, chunks: Iterator[bytes], limit: int) -> Iterator[bytes]:
        received = 0
        for chunk in chunks:
            self._pool.check()
            received += len(chunk)
            if received > limit != UNKNOWN_SIZE:
                self._discard()
                raise Corrupt(f"{self._file.path} is longer than the {self._file.size} bytes that its source lists.")
            self._progress.moved(len(chunk))
            yield chunk

    def _hash(self, descriptor: int, span: Span, verifier: Verifier) -> None:
        for chunk in files.read_span(descriptor, *span):
            self._pool.check()
            verifier.update(chunk)

    def _too_short(self) -> Transient:
        return Transient(f"{self._file.path} is shorter than the {self._file.size} bytes that its source lists.", 3)

    def _discard(self) -> None:
        for path in (self._target + JOURNAL, self._target):
            with suppress(FileNotFoundError):
                os.unlink(path)


def save(file: RemoteFile, data: bytes, check: Checksum | None, target: str) -> Downloaded | None:
    """Write a small file from `read_many`, unless it fails its checksum."""
    verifier = Verifier(check, file.size)
    verifier.update(data)
    if not verifier.matches:
        return None
    with files.opened(target) as descriptor:
        files.write_at(descriptor, data, 0)
    return Downloaded(file.size, verifier.sha256, check.name if check else "size")


def _recover(descriptor: int, record: bytes, start: int) -> tuple[int, Crc]:
    """Where a part resumes. After a power cut the journal may be ahead of the data, which the CRC shows."""
    length, expected = _RECORD.unpack(record) if len(record) == _RECORD.size else (0, 0)
    crc, position = Crc("crc64nvme"), start
    for chunk in files.read_span(descriptor, start, start + min(length, PART)):
        crc.update(chunk)
        position += len(chunk)
    return (position, crc) if (position - start, crc.value) == (length, expected) else (start, Crc("crc64nvme"))


def _mismatch(file: RemoteFile, check: Checksum) -> str:
    advice = {
        "manifest-sha256": REMEDY,
        "etag-md5": "The object is damaged or, if this store's ETags are not MD5s, set MPIFLOW_S3_ETAG_IS_MD5=false.",
    }.get(check.name, "The source, or something on the way, damages it.")
    return f"{file.path} does not match its checksum ({check.name}) after {_ATTEMPTS} tries. {advice}"
