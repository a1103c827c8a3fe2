"""Checks whether one file is whole, by its format alone."""

import gzip
import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".distcp")
ZIP_SUFFIXES = (".npz", ".keras")
WEIGHT_SUFFIXES = (*TORCH_SUFFIXES, *ZIP_SUFFIXES, ".safetensors", ".npy", ".pkl", ".pickle", ".h5", ".msgpack", ".tar")

_MAX_JSON = 256 << 20
_MAX_SAFETENSORS_HEADER = 100 << 20
_HEADER_BYTES = 264
_ZIP = b"PK\x03\x04"
_FRAMED_PICKLE = (b"\x80\x04\x95", b"\x80\x05\x95")
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


def read_json(path: Path) -> Any:
    """The file's value, or None if it is missing, too large or not JSON."""
    try:
        return json.loads(path.read_bytes()) if path.stat().st_size <= _MAX_JSON else None
    except (OSError, ValueError, RecursionError):
        return None


def read_json_object(path: Path) -> dict[str, Any]:
    """Empty unless the file holds a JSON object."""
    document = read_json(path)
    return document if isinstance(document, dict) else {}


def find_damage(path: Path, *, deep: bool = False) -> str | None:
    """What is wrong with the file, if its format can tell. With `deep`, an archive's checksums are read too."""
    if path.suffix == ".distcp":  # A DCP shard is many archives, which `.metadata` indexes.
        return None
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
        file.seek(0)
        if not start:
            return "is empty" if path.suffix in (*WEIGHT_SUFFIXES, ".json") else None
        if start.startswith(_ZIP) or _ZIP.startswith(start):
            return _check_zip(file, deep)
        if path.suffix in ZIP_SUFFIXES:
            return "is not an archive"
        if deep and start.startswith(b"\x1f\x8b\x08"):
            return _check_gzip(file)
        check = _checker(path, start)
        return check(file) if check else None


def detects_truncation(path: Path) -> bool:
    """Whether `find_damage` would notice if this file were truncated."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    return start.startswith(_ZIP) or _checker(path, start) is not None


def _checker(path: Path, start: bytes) -> Callable[[IO[bytes]], str | None] | None:
    """Chosen by magic bytes where possible, since a suffix such as `.pth.tar` often misleads."""
    if path.suffix == ".safetensors":
        return _check_safetensors
    if start.startswith(_FRAMED_PICKLE) and path.suffix in (".pkl", ".pickle", ".p", ".pt", ".pth", ".ckpt"):
        return _check_pickle
    if path.suffix == ".json" and start.lstrip()[:1] in (b"{", b"["):
        return _check_json
    if start[257:262] == b"ustar":
        return _check_tar
    if start.startswith(b"\x89HDF\r\n\x1a\n"):
        return _check_hdf5
    return _check_npy if start.startswith(b"\x93NUMPY") else None


def _tail(file: IO[bytes], length: int) -> bytes:
    file.seek(max(file.seek(0, 2) - length, 0))
    return file.read()


def _check_json(file: IO[bytes]) -> str | None:
    return None if _tail(file, 64).rstrip()[-1:] in (b"}", b"]") else "is cut short"


def _check_tar(file: IO[bytes]) -> str | None:
    return None if _tail(file, 1024) == bytes(1024) and file.tell() % 512 == 0 else "is cut short"


def _check_hdf5(file: IO[bytes]) -> str | None:
    """The superblock holds the address of the file's end: the third of its addresses."""
    block = file.read(128).ljust(128, b"\xff")
    width, first = (block[13], 24 + 4 * block[8]) if block[8] < 2 else (block[9], 12)
    end = int.from_bytes(block[first + 2 * width : first + 3 * width], "little")
    return None if file.seek(0, 2) >= end > 0 else "is cut short"


def _check_npy(file: IO[bytes]) -> str | None:
    header, newline, _ = file.read(4096)[10:].partition(b"\n")
    found = re.search(rb"'descr': '[<>|=]?[biufc](\d+)'.*'shape': \(([\d, ]*)\)", header)
    items = int(found[1]) * math.prod(map(int, re.findall(rb"\d+", found[2]))) if found else 0
    return None if newline and file.seek(0, 2) >= 11 + len(header) + items else "is cut short"


def _check_gzip(file: IO[bytes]) -> str | None:
    try:
        with gzip.open(file) as content:
            while content.read(1 << 20):
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return "is cut short or fails its own checksum"
    return None


def _check_safetensors(file: IO[bytes]) -> str | None:
    size = file.seek(0, 2)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _MAX_SAFETENSORS_HEADER):
        return "is cut short or has no safetensors header"
    try:
        tensors = json.loads(file.read(length))
        end = max((tensor["data_offsets"][1] for name, tensor in tensors.items() if name != "__metadata__"), default=0)
        expected = 8 + length + end
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "has a damaged safetensors header"
    return None if size == expected else f"has {size} bytes where its header promises {expected}"


def _check_zip(file: IO[bytes], deep: bool) -> str | None:
    try:
        archive = zipfile.ZipFile(file)
    except ZIP_ERRORS:
        return "is cut short"
    try:
        for member in archive.infolist():
            if deep and member.CRC:  # torch.save can be told to leave the checksums at zero.
                with archive.open(member) as content:
                    while content.read(1 << 20):
                        pass
    except ZIP_ERRORS:
        return "fails its own checksum"
    return None


def _check_pickle(file: IO[bytes]) -> str | None:
    return None if _tail(file, 1) == b"." else "is cut short"
