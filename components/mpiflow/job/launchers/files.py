"""Reads a file that a launch line names, from where the ranks would find it."""

import re
from pathlib import Path

_MAX_BYTES = 1024**2


def read(name: str | None, folder: str, code: str | None) -> str | None:
    """`folder` is where the script has gone with `cd`. With no `code`, ranks on this machine work in our folder."""
    if not name or "://" in (code or ""):
        return None
    try:
        path = Path(code or ".") / Path(_within_code(folder)).expanduser() / Path(_within_code(name)).expanduser()
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            return None
        return path.read_text("utf-8-sig", "replace")
    except (OSError, ValueError, RuntimeError):
        return None


def _within_code(path: str) -> str:
    return re.sub(r"^\$[({]?MPIFLOW_CODE[)}]?(?=/|$)", ".", path)
