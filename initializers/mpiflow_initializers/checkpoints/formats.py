"""Whether one file is whole, judged by its format alone. Pickles are read as opcodes, and nothing in them is run."""

import json
import pickletools
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".distcp")
ZIP_SUFFIXES = (".npz", ".keras")
WEIGHT_SUFFIXES = (*TORCH_SUFFIXES, *ZIP_SUFFIXES, ".safetensors", ".npy", ".pkl", ".pickle", ".h5", ".msgpack")

_MAX_JSON = 256 << 20
_MAX_SAFETENSORS_HEADER = 100 << 20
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
    suffix = path.suffix
    if suffix not in WEIGHT_SUFFIXES or suffix == ".distcp":  # A DCP shard is many archives, which `.metadata` indexes.
        return None
    with path.open("rb") as file:
        start = file.read(4)
        if not start:
            return "is empty"
        if suffix == ".safetensors":
            return _safetensors_flaw(file)
        if start == b"PK\x03\x04":
            return _zip_flaw(file, deep)
        if suffix in ZIP_SUFFIXES:
            return "is not an archive"
        if suffix in (".pkl", ".pickle") and start[:3] in _FRAMED_PICKLE:
            return _pickle_flaw(file)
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
    file.seek(-1, 2)
    return None if file.read(1) == b"." else "is cut short"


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


def saved_step(path: Path) -> int | None:
    """The `global_step` near the start of a `torch.save` archive, where Lightning puts it."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
            if name is None:
                return None
            with archive.open(name) as file:
                for key, value in pairwise(islice(_pickled_values(file), 200)):
                    if key == "global_step" and isinstance(value, int):
                        return value
    except (OSError, *_ZIP_ERRORS):
        pass
    return None
