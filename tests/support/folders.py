"""Folders as dictionaries, and the command line."""

import json
import random
import subprocess
import sys
from pathlib import Path

MIB = 1024 * 1024
MPIFLOW = str(Path(sys.executable).with_name("mpiflow"))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    """Every file that has a final name."""
    paths = (path for path in folder.rglob("*") if path.is_file() and ".mpiflow" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def checked(folder):
    return {
        file["path"]: file["checked"] for file in json.loads((folder / ".mpiflow/manifest.json").read_text())["files"]
    }


def mpiflow(*arguments):
    return subprocess.run([MPIFLOW, *map(str, arguments)], capture_output=True, text=True)


def start(*arguments):
    return subprocess.Popen([MPIFLOW, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
