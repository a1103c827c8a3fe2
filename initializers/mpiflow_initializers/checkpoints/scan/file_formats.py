"""Whether one file is whole, judged by its format alone. Pickles are read as opcodes, and nothing in them is run."""

import gzip
import io
import json
import math
import pickletools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".distcp")
ZIP_SUFFIXES = (".npz", ".keras")
WEIGHT_SUFFIXES = (*TORCH_SUFFIXES, *ZIP_SUFFIXES, ".safetensors", ".npy", ".pkl", ".pickle", ".h5", ".msgpack", ".tar")

_MAX_JSON = 256 << 20
_MAX_PICKLE = 16 << 20
_MAX_SAFETENSORS_HEADER = 100 << 20
_SAVED_KEYS: dict[object, type] = dict.fromkeys(("global_step", "iteration", "iter_num", "epoch"), int)
_SAVED_KEYS["best_model_path"] = str
_START = 264
_ZIP = b"PK\x03\x04"
_FRAMED_PICKLE = (b"\x80\x04\x95", b"\x80\x05\x95")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


def read_json(path: Path) -> Any:
    """The file's value, or None if it is missing, too large or not JSON."""
    try:
        return json.loads(path.read_bytes()) if path.stat().st_size <= _MAX_JSON else None
    except (OSError, ValueError, RecursionError):
        return None


def flaw(path: Path, *, deep: bool = False) -> str | None:
    """What is wrong with the file, if its format can tell. With `deep`, an archive's checksums are read too."""
    if path.suffix == ".distcp":  # A DCP shard is many archives, which `.metadata` indexes.
        return None
    with path.open("rb") as file:
        start = file.read(_START)
        if not start:
            return "is empty" if path.suffix in (*WEIGHT_SUFFIXES, ".json") else None
        if start.startswith(_ZIP) or _ZIP.startswith(start):
            return _zip_flaw(file, deep)
        if path.suffix in ZIP_SUFFIXES:
            return "is not an archive"
        if deep and start.startswith(b"\x1f\x8b\x08"):
            return _gzip_flaw(file)
        check = _check_for(path, start)
        return check(file) if check else None


def shows_a_cut(path: Path) -> bool:
    """Whether `flaw` would notice if the end of this file were missing."""
    with path.open("rb") as file:
        start = file.read(_START)
    return start.startswith(_ZIP) or _check_for(path, start) is not None


def _check_for(path: Path, start: bytes) -> Callable[[IO[bytes]], str | None] | None:
    """By the first bytes where they tell, since a suffix such as `.pth.tar` often does not."""
    if path.suffix == ".safetensors":
        return _safetensors_flaw
    if start.startswith(_FRAMED_PICKLE) and path.suffix in (".pkl", ".pickle", ".p", ".pt", ".pth", ".ckpt"):
        return _pickle_flaw
    if path.suffix == ".json" and start.lstrip()[:1] in (b"{", b"["):
        return _json_flaw
    if start[257:262] == b"ustar":
        return _tar_flaw
    return (
        _hdf5_flaw if start.startswith(b"\x89HDF\r\n\x1a\n") else _npy_flaw if start.startswith(b"\x93NUMPY") else None
    )


def _tail(file: IO[bytes], length: int) -> bytes:
    file.seek(max(file.seek(0, 2) - length, 0))
    return file.read()


def _json_flaw(file: IO[bytes]) -> str | None:
    return None if _tail(file, 64).rstrip()[-1:] in (b"}", b"]") else "is cut short"


def _tar_flaw(file: IO[bytes]) -> str | None:
    return None if _tail(file, 1024) == bytes(1024) and file.tell() % 512 == 0 else "is cut short"


def _hdf5_flaw(file: IO[bytes]) -> str | None:
    """The superblock holds the address of the file's end: the third of its addresses."""
    file.seek(0)
    block = file.read(128).ljust(128, b"\xff")
    width, first = (block[13], 24 + 4 * block[8]) if block[8] < 2 else (block[9], 12)
    end = int.from_bytes(block[first + 2 * width : first + 3 * width], "little")
    return None if file.seek(0, 2) >= end > 0 else "is cut short"


def _npy_flaw(file: IO[bytes]) -> str | None:
    file.seek(0)
    header, newline, _ = file.read(4096)[10:].partition(b"\n")
    found = re.search(rb"'descr': '[<>|=]?[biufc](\d+)'.*'shape': \(([\d, ]*)\)", header)
    items = int(found[1]) * math.prod(map(int, re.findall(rb"\d+", found[2]))) if found else 0
    return None if newline and file.seek(0, 2) >= 11 + len(header) + items else "is cut short"


def _gzip_flaw(file: IO[bytes]) -> str | None:
    file.seek(0)
    try:
        with gzip.open(file) as content:
            while content.read(1 << 20):
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return "is cut short or fails its own checksum"
    return None


def _safetensors_flaw(file: IO[bytes]) -> str | None:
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


def _zip_flaw(file: IO[bytes], deep: bool) -> str | None:
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS:
        return "is cut short"
    try:
        for member in archive.infolist():
            if deep and member.CRC:  # torch.save can be told to leave the checksums at zero.
                with archive.open(member) as content:
                    while content.read(1 << 20):
                        pass
    except _ZIP_ERRORS:
        return "fails its own checksum"
    return None


def _pickle_flaw(file: IO[bytes]) -> str | None:
    return None if _tail(file, 1) == b"." else "is cut short"


def _pickled_values(file: IO[bytes]) -> Iterator[object]:
    """The strings and numbers of a pickle in order, with None for all else. Raises ValueError if it is cut short."""
    memo: dict[object, object] = {}
    last: object = None
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name == "MEMOIZE":
            memo[len(memo)] = last
        elif opcode.name.endswith("PUT"):
            memo[argument] = last
        elif opcode.name not in ("FRAME", "PROTO"):
            last = memo.get(argument) if opcode.name.endswith("GET") else argument
            yield last


def dcp_shard_sizes(metadata: Path) -> dict[str, int] | None:
    """How long each shard must at least be, by a DCP `.metadata` file. None if that file is not a whole pickle."""
    sizes: dict[str, int] = {}
    shard, offset = None, 0
    try:
        with metadata.open("rb") as file:
            for key, value in pairwise(_pickled_values(file)):
                if key == "relative_path" and isinstance(value, str):
                    shard, offset = value, 0
                elif key == "offset" and isinstance(value, int):
                    offset = value
                elif key == "length" and isinstance(value, int) and shard is not None:
                    sizes[shard] = max(sizes.get(shard, 0), offset + value)
                    shard = None
    except (ValueError, MemoryError, OverflowError):
        return None
    return sizes


class Saved(NamedTuple):
    """What a `torch.save` archive says of itself."""

    step: int | None = None
    epoch: int | None = None
    optimizer: bool = False
    best: str | None = None


def saved_state(path: Path) -> Saved:
    """A plain `step` is not read, since an optimizer has one for each of its tensors."""
    values: dict[object, Any] = {}
    data = b""
    with suppress(OSError, MemoryError, OverflowError, *_ZIP_ERRORS), zipfile.ZipFile(path) as archive:
        for name in [name for name in archive.namelist() if name.endswith("/data.pkl")][:1]:
            with archive.open(name) as file:
                data = file.read(_MAX_PICKLE)
        for key, value in pairwise(islice(_pickled_values(io.BytesIO(data)), 2_000_000)):
            if isinstance(key, str) and key in _SAVED_KEYS and type(value) is _SAVED_KEYS[key]:
                values.setdefault(key, value)
    step = next((values[key] for key in ("global_step", "iteration", "iter_num") if key in values), None)
    return Saved(
        step, values.get("epoch"), b"param_groups" in data or b"optimizer" in data, values.get("best_model_path")
    )
