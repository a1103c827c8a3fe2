"""Fills a user's folder with what was found, with staging's own transfer, checks and resumption."""

from pathlib import Path

from mpiflow_initializers import files, manifest
from mpiflow_initializers.errors import Obstructed
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import Progress, some
from mpiflow_initializers.results.lookup import entry_of
from mpiflow_initializers.sources.base import Listing, RemoteFile, Source
from mpiflow_initializers.staging.destination import LEDGER, Destination, read_ledger
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.selection import select_files
from mpiflow_initializers.staging.stage import download_files, staging_lock


class _Folder(Destination):
    IN_THE_WAY = "Move it, or download into another folder."


def fill(
    dest: Path, source: Source, listed: list[RemoteFile], uri: str, subject: str, *, replace: bool
) -> tuple[Manifest, int]:
    """Returns the folder's manifest, and the bytes transferred. `subject` is what this is, such as `the logs of RUN`.

    Without `replace`, neither an earlier download of something else nor a file that was edited since is given up.
    """
    wanted = select_files(Listing(uri, listed), Globs())
    with staging_lock(dest, dest / files.OURS / "lock"):
        if not replace:
            _require_no_loss(dest, Manifest(tuple(map(entry_of, wanted))), subject)
        folder = _Folder(dest)
        missing = folder.plan(wanted)
        progress = Progress(f"Downloading {subject}", sum(file.size for file in missing))
        download_files(source, missing, folder, progress)
        result = Manifest(tuple(held.entry for held in folder.held.values()), uri, {"download": subject})
        folder.commit(result)
    return result, progress.transferred


def _require_no_loss(dest: Path, coming: Manifest, subject: str) -> None:
    if not (there := manifest.read(dest)):
        return
    present = [entry for entry in there.files if (dest / entry.path).is_file()]
    if present and there.digest != coming.digest and (holds := there.extra.get("download", there.source)) != subject:
        raise Obstructed(f"{dest} already holds {holds}. Choose another folder, or give that up with --replace.")
    ledger = read_ledger(dest / LEDGER)
    edited = [
        held.path
        for entry in present
        if (held := ledger.get(entry.path))
        and held.ours
        and files.stamp((dest / held.path).stat()) != held.stamp
        and manifest.sha256_of(dest / held.path) != held.sha256
    ]
    if edited:
        raise Obstructed(
            f"In {dest}, {some(edited)} changed after the last download. Choose another folder, or give the changes up "
            "with --replace."
        )
