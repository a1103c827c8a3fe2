"""The work that a library would have to do in mpiflow's place, shared by the awscrt and obstore peers."""

import hashlib
import os
import sys
from pathlib import Path

from zlib_ng.zlib_ng import crc32

PART = 16 * 1024 * 1024
"""Of the objects that boto3_loop.py uploads."""
UPLOAD_PART = 8 * 1024 * 1024
REQUESTS = 64


class Sink:
    """Writes a file in order under a temporary name, and computes its SHA-256 and the CRC32 that boto3 gave it."""

    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.file = path, open(f"{path}.partial", "wb", buffering=0)  # noqa: SIM115
        self.sha256, self.crcs, self.size = hashlib.sha256(), [], 0

    def write(self, chunk):
        self.file.write(chunk)
        self.sha256.update(chunk)
        view = memoryview(chunk)
        while view:
            if self.size % PART == 0:
                self.crcs.append(0)
            piece = view[: PART - self.size % PART]
            self.crcs[-1] = crc32(piece, self.crcs[-1])
            self.size, view = self.size + len(piece), view[len(piece) :]

    def crc(self):
        """Of the parts' CRCs, if there are several."""
        joined = b"".join(crc.to_bytes(4) for crc in self.crcs)
        return joined if len(self.crcs) == 1 else crc32(joined).to_bytes(4)

    def close(self):
        self.file.close()
        os.replace(self.file.name, self.path)


def sha256_of(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")


def is_present(path, size):
    return path.exists() and path.stat().st_size == size


def run(download, upload):
    source, destination = sys.argv[1:]
    if source.startswith("s3://"):
        return download(*source.removeprefix("s3://").split("/", 1), Path(destination))
    bucket, prefix = destination.removeprefix("s3://").split("/", 1)
    files = (path for path in Path(source).rglob("*") if path.is_file())
    return upload(bucket, prefix, {f"{prefix}{path.relative_to(source)}": path for path in files})
