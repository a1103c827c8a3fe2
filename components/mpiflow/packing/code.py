"""A job's code as it is at one moment: from a folder here, or from the job's own text."""

import base64
import os
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO
from urllib.parse import parse_qsl, urlencode

from mpiflow.errors import BadInput, MpiflowError
from mpiflow.job import Source
from mpiflow.job.uris import EMBEDDED, local_path
from mpiflow.model.status import Git
from mpiflow.packing import git
from mpiflow.packing.limit import Limit
from mpiflow_initializers import manifest
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import files_text, size_text
from mpiflow_initializers.staging import archive
from mpiflow_initializers.staging.globs import Globs


@dataclass(frozen=True)
class Code:
    content: Manifest
    open_file: archive.Opener
    git: Git | None
    packed: bytes
    """Empty if it was read with no limit."""

    @property
    def digest(self) -> str:
        return self.content.digest

    def embedded(self) -> Source:
        """A source that holds the code itself."""
        query = f"?{urlencode({'commit': self.git.commit, 'dirty': int(self.git.dirty)})}" if self.git else ""
        return Source(uri=f"{EMBEDDED}{base64.urlsafe_b64encode(self.packed).decode()}{query}", digest=self.digest)

    def __str__(self) -> str:
        packed = f" ({size_text(len(self.packed))} packed)" if self.packed else ""
        return f"{files_text(len(self.content.files))}, {size_text(self.content.bytes)}{packed}"


def read_code(source: Source, limit: Limit | None, outputs: Collection[Path] = ()) -> Code:
    """`source` is a path or is embedded. `outputs` are folders that runs write to. Raises `BadInput`."""
    if (path := local_path(source.uri)) is None:
        return _from_text(source.uri)
    try:
        return _from_path(path, Globs(source.include, source.exclude), limit, outputs)
    except OSError as error:
        advice = "Make it readable, or list it in .gitignore or under `code.exclude`."
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. {advice}") from None


def _from_path(path: Path, globs: Globs, limit: Limit | None, outputs: Collection[Path]) -> Code:
    from mpiflow.packing.listing import File, Listing  # pathspec is slow to import, and not in the helper image.

    root = Path(os.path.realpath(path))
    if not root.exists():
        raise BadInput(
            f"{path} does not exist where the job is submitted. Check the path, or give an s3:// or pvc:// URI."
        )
    if root.is_dir():
        listing = Listing(root, globs, {Path(os.path.realpath(each)) for each in outputs})
        found, linked = list(islice(listing, archive.MAX_FILES + 1 if limit else None)), listing.linked
    else:
        found, linked = [File(path.name, root, root.stat())] * root.is_file(), []
    if not found:
        raise BadInput(f"{path} has no files, or .gitignore, `include` and `exclude` leave none. Check the path.")
    sizes = [(file.name, file.status.st_size) for file in found]
    if limit and len(found) > archive.MAX_FILES:
        raise limit.refusal(str(path), files_text(archive.MAX_FILES), sizes)
    if limit and sum(size for _, size in sizes) > archive.MAX_BYTES:
        raise limit.refusal(str(path), f"{_round(archive.MAX_BYTES)} ({_round(limit.packed_bytes)} packed)", sizes)
    real = {file.name: file.real for file in found}
    content = Manifest(tuple(manifest.describe(name, file) for name, file in real.items()), str(path))

    def open_file(name: str) -> BinaryIO:
        return real[name].open("rb")

    packed = archive.pack(content, open_file, limit.packed_bytes) if limit else b""
    if limit and packed is None:
        raise limit.refusal(str(path), f"{_round(limit.packed_bytes)} packed", sizes)
    return Code(content, open_file, git.state(root, linked), packed or b"")


def _from_text(uri: str) -> Code:
    text, _, query = uri.removeprefix(EMBEDDED).partition("?")
    facts = dict(parse_qsl(query))
    try:
        content, open_file = archive.unpack(packed := base64.urlsafe_b64decode(text), "the embedded code")
    except (ValueError, MpiflowError) as error:
        raise BadInput(f"The embedded code cannot be read. {error} Compile the pipeline again.") from None
    commit = Git(commit=facts["commit"][:64], dirty=facts.get("dirty") != "0") if "commit" in facts else None
    return Code(content, open_file, commit, packed)


def _round(size: int) -> str:
    return size_text(size).replace(".0", "")
