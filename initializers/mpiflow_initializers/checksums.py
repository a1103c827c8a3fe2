"""The checksums that sources offer, computed over a stream of bytes."""

import base64
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Protocol, cast

CRC_BYTES = {"crc32": 4, "crc32c": 4, "crc64nvme": 8}


class Hasher(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def digest(self) -> bytes: ...


class Checksum(NamedTuple):
    """A source's digest of a file. With `parts`, it is the digest of the digests of parts of those sizes."""

    name: str
    """As recorded in the manifest."""
    algorithm: str
    value: str
    """In hex."""
    parts: tuple[int, ...] = ()


@cache
def _crc_function(algorithm: str) -> Callable[[bytes, int], int]:
    """boto3 gives every object a CRC32, the one CRC that awscrt computes without hardware acceleration."""
    if algorithm == "crc32":
        with suppress(ImportError):
            from zlib_ng.zlib_ng import crc32

            return crc32
    from awscrt import checksums

    return cast(Callable[[bytes, int], int], getattr(checksums, algorithm))


class Crc:
    def __init__(self, algorithm: str) -> None:
        self.value, self._step, self._size = 0, _crc_function(algorithm), CRC_BYTES[algorithm]

    def update(self, data: bytes, /) -> None:
        self.value = self._step(data, self.value)

    def digest(self) -> bytes:
        return self.value.to_bytes(self._size)


class _Composite:
    def __init__(self, algorithm: str, parts: tuple[int, ...]) -> None:
        self._algorithm, self._sizes = algorithm, iter(parts)
        self._whole, self._part, self._left = hasher(algorithm), hasher(algorithm), next(self._sizes)

    def update(self, data: bytes, /) -> None:
        while 0 <= self._left <= len(data):
            self._part.update(data[: self._left])
            self._whole.update(self._part.digest())
            data, self._part, self._left = data[self._left :], hasher(self._algorithm), next(self._sizes, -1)
        self._part.update(data)
        self._left -= len(data)

    def digest(self) -> bytes:
        return self._whole.digest()


def hasher(algorithm: str) -> Hasher:
    return Crc(algorithm) if algorithm in CRC_BYTES else hashlib.new(algorithm, usedforsecurity=False)


def to_base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def base64_to_hex(text: str) -> str | None:
    try:
        return base64.b64decode(text, validate=True).hex() or None
    except ValueError:
        return None


class Verifier:
    """Computes a file's SHA-256 and, in the same pass, its source's checksum."""

    def __init__(self, check: Checksum | None, size: int) -> None:
        self.check = check
        self.size = 0
        self._sha256 = hashlib.sha256()
        self._other: Hasher | None = None
        if check and check.parts:
            self._other = _Composite(check.algorithm, check.parts)
        elif check and check.algorithm == "git":
            self._other = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        elif check and check.algorithm != "sha256":
            self._other = hasher(check.algorithm)

    def update(self, data: bytes) -> None:
        self.size += len(data)
        self._sha256.update(data)
        if self._other:
            self._other.update(data)

    @property
    def sha256(self) -> str:
        return self._sha256.hexdigest()

    @property
    def matches(self) -> bool:
        return self.check is None or (self._other or self._sha256).digest().hex() == self.check.value
