"""Selects the files of a listing to stage, and refuses paths that are unsafe or collide."""

import re
from collections.abc import Iterable

from mpiflow_initializers import files
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.sources.base import Listing, RemoteFile
from mpiflow_initializers.staging.destination import folders_of
from mpiflow_initializers.staging.globs import Globs


def select_files(listing: Listing, selection: Globs) -> list[RemoteFile]:
    """The selected files, each with a unique path inside the destination."""
    for path, error in listing.unusable.items():
        if selection.selects(path):
            raise error
    if listing.unlisted:
        note(f"Left out of {listing.uri}, since its manifest does not list them: {some(listing.unlisted)}")
    chosen: dict[str, RemoteFile] = {}
    for file in listing.files:
        if not files.is_plain(file.path):
            file = file._replace(path=files.normalize(file.path))
        if files.is_ours(file.path) or not selection.selects(file.path):
            continue
        if not files.is_plain(file.path) or chosen.setdefault(file.path, file) is not file:
            problem = "has the same path as another file" if file.path in chosen else "leads outside the destination"
            raise MpiflowError(f"{file.key!r} in {listing.uri} {problem}. Rename it, or leave it out with `exclude`.")
    for path in folders_of(chosen) & chosen.keys():
        if chosen.pop(path).size:  # An empty one is only a marker for the folder.
            raise MpiflowError(f"{path!r} in {listing.uri} is both a file and a folder. Rename or `exclude` one.")
    if not chosen:
        raise _no_files_error(listing)
    for pattern in selection.unused([file.path for file in listing.files]):
        note(f"Warning: the include pattern {pattern!r} matches no file in {listing.uri}")
    for pattern in selection.exclude:
        _require_one_glob(pattern, listing, chosen)
    return list(chosen.values())


def _require_one_glob(exclude: str, listing: Listing, chosen: Iterable[str]) -> None:
    """A comma is an ordinary character, so `a,b` and `*.{a,b}` would let through what they were meant to keep out."""
    braces = re.fullmatch(r"(.*)\{(.*,.*)\}(.*)", exclude)
    before, listed, after = braces.groups() if braces else ("", exclude, "")
    meant = [before + part.strip() + after for part in re.split(r",(?![^\[]*\])", listed)]
    if len(meant) == 1 or any(map(Globs(exclude=[exclude]).excludes, (file.path for file in listing.files))):
        return
    meant = [glob for glob in meant if glob.strip("./")]
    if let_through := list(filter(Globs(exclude=meant).excludes, chosen)):
        raise BadInput(
            f"The exclude pattern {exclude!r} is one glob, and does not leave out {some(let_through)}. "
            f"Give each on its own: {', '.join(map(repr, meant))}."
        )


def _no_files_error(listing: Listing) -> NotFound:
    if not listing.files:
        return NotFound(f"There are no files in {listing.uri}. Check the address.")
    names = some([file.path for file in listing.files])
    return NotFound(f"No files are left of {listing.uri} after `include` and `exclude`. It has {names}.")
