"""Reads values from pickles without unpickling them: only opcodes are parsed, so nothing in them is run."""

import io
import pickletools
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from mpiflow_initializers.checkpoints.scan.file_formats import ZIP_ERRORS

_MAX_PICKLE = 16 << 20
_STATE_KEYS = {"global_step": int, "iteration": int, "iter_num": int, "epoch": int, "best_model_path": str}


def _pickled_values(file: IO[bytes]) -> Iterator[object]:
    """A pickle's strings and numbers in order, with None for all else. Raises ValueError if it is truncated."""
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
    """The minimum size of each shard that a DCP `.metadata` file lists. None if that file is damaged."""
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


class TorchState(NamedTuple):
    step: int | None = None
    epoch: int | None = None
    optimizer: bool = False
    best: str | None = None


def torch_state(path: Path) -> TorchState:
    """Reads a `torch.save` archive. The key `step` is ignored, since an optimizer has one for each tensor."""
    values: dict[object, Any] = {}
    data = b""
    with suppress(OSError, MemoryError, OverflowError, *ZIP_ERRORS), zipfile.ZipFile(path) as archive:
        for name in [name for name in archive.namelist() if name.endswith("/data.pkl")][:1]:
            with archive.open(name) as file:
                data = file.read(_MAX_PICKLE)
        for key, value in pairwise(islice(_pickled_values(io.BytesIO(data)), 2_000_000)):
            if isinstance(key, str) and key in _STATE_KEYS and type(value) is _STATE_KEYS[key]:
                values.setdefault(key, value)
    step = next((values[key] for key in ("global_step", "iteration", "iter_num") if key in values), None)
    return TorchState(
        step, values.get("epoch"), b"param_groups" in data or b"optimizer" in data, values.get("best_model_path")
    )
