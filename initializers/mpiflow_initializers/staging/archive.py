"""Packed code: a tar of plain files, compressed with xz. The same files always give the same bytes."""

import hashlib
import io
import lzma
import tarfile
from collections.abc import Callable
from typing import BinaryIO

from mpiflow_initializers import files
from mpiflow_initializers.errors import Corrupt, MpiflowError, SourceChanged
from mpiflow_initializers.manifest import Entry, Manifest

VERSION = 1
UPLOAD = "upload://"
"""Followed by the hex digits of its content digest, this names code that a client has sent."""
MAX_FILES = 10_000
MAX_BYTES = 32 << 20
_VERSION_KEY = "MPIFLOW.version"
_MAX_TAR_BYTES = MAX_BYTES + MAX_FILES * 4096

Opener = Callable[[str], BinaryIO]
"""Opens a file of a manifest, by its path."""


def pack(content: Manifest, open_file: Opener, most: int) -> bytes | None:
    """None as soon as the archive is over `most` bytes."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w", pax_headers={_VERSION_KEY: str(VERSION)}) as tar:
        for entry in content.files:
            with open_file(entry.path) as file:
                data = file.read(entry.size + 1)
            require_unchanged(entry, hashlib.sha256(data).hexdigest())
            member = tarfile.TarInfo(entry.path)
            member.size, member.mode = entry.size, 0o755 if entry.executable else 0o644
            tar.addfile(member, io.BytesIO(data))
    compressor, packed = lzma.LZMACompressor(preset=6 if content.bytes < 1 << 20 else 1), bytearray()
    plain.seek(0)
    while len(packed) <= most and (chunk := plain.read(files.CHUNK)):
        packed += compressor.compress(chunk)
    packed += compressor.flush()
    return bytes(packed) if len(packed) <= most else None


def unpack(packed: bytes, source: str) -> tuple[Manifest, Opener]:
    """In memory, so that nothing is written before the caller has checked the digest."""
    entries, data = {}, {}
    try:
        decompressor = lzma.LZMADecompressor(memlimit=128 << 20)
        plain = decompressor.decompress(packed, _MAX_TAR_BYTES)
        if not decompressor.eof:
            raise ValueError("it is cut short, or too large")
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as tar:
            if int(tar.pax_headers.get(_VERSION_KEY, 0)) > VERSION:
                raise MpiflowError("The code was packed by a later mpiflow. Upgrade mpiflow and its helper image.")
            for member in tar:
                path = member.name
                if member.type != tarfile.REGTYPE or member.sparse or not files.is_plain(path) or files.is_ours(path):
                    raise ValueError(f"{path!r} is not a plain file within the folder")
                data[path] = plain[member.offset_data : member.offset_data + member.size]
                sha256 = hashlib.sha256(data[path]).hexdigest()
                entries[path] = Entry(path, member.size, sha256, executable=bool(member.mode & 0o100))
    except (lzma.LZMAError, tarfile.TarError, ValueError) as error:
        raise Corrupt(f"The packed code is damaged ({error}).") from None
    return Manifest(tuple(entries.values()), source), lambda path: io.BytesIO(data[path])


def require_unchanged(entry: Entry, sha256: str) -> None:
    if sha256 != entry.sha256:
        raise SourceChanged(
            f"code: {entry.path} changed while it was being packed. Submit again, or list it in .gitignore."
        )
