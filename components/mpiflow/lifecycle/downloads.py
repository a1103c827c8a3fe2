"""Downloads a run's model, a checkpoint or its logs, from the first place that has it whole."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mpiflow.backends.base import Backend
from mpiflow.errors import BadInput, MpiflowError
from mpiflow.lifecycle import tasks
from mpiflow.model.record import Record
from mpiflow.model.status import Downloaded, Verified
from mpiflow_initializers import workspace as layout
from mpiflow_initializers.errors import Corrupt, Obstructed, SourceChanged
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note
from mpiflow_initializers.results.base import LATEST, Found, Opened, Place, Results, Wanted
from mpiflow_initializers.results.folder import fill
from mpiflow_initializers.results.lookup import entry_of
from mpiflow_initializers.retries import Backoff, Transient
from mpiflow_initializers.sources.base import Listing, RemoteFile
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.selection import select_files
from mpiflow_initializers.thread_pool import ThreadPool

T = TypeVar("T")

_NAMES_SHOWN = 20
_PATIENCE = 60


def download(
    backend: Backend, record: Record, dest: str | os.PathLike[str], checkpoint: str | None, logs: bool, replace: bool
) -> Downloaded:
    wanted = _wanted(record, checkpoint, logs)
    folder = _folder(dest, places_of(backend, record))

    def fetch(place: Place, results: Results, found: Found, _: ExitStack) -> Downloaded:
        return _fetch(record, place, wanted, results, found, folder, replace)

    advice = "\nOnce that is put right, the same command continues from what has arrived."
    return _from_first_place(backend, record, wanted, fetch, advice)


class OpenResult(NamedTuple):
    results: Results
    files: list[RemoteFile]
    held: ExitStack
    """Any helper pod lasts until this is closed."""


def open_result(backend: Backend, record: Record, checkpoint: str | None, logs: bool) -> OpenResult:
    """What `download` would fetch, for a caller that reads the files itself."""

    def keep_open(place: Place, results: Results, found: Found, held: ExitStack) -> OpenResult:
        return OpenResult(results, select_files(Listing(place.uri, found.files), Globs()), held.pop_all())

    return _from_first_place(backend, record, _wanted(record, checkpoint, logs), keep_open)


def _from_first_place(
    backend: Backend,
    record: Record,
    wanted: Wanted,
    use: Callable[[Place, Results, Found, ExitStack], T],
    advice: str = "",
) -> T:
    places = places_of(backend, record)
    if _is_newer_in_workspace(record, wanted):
        places.sort(key=lambda place: place.in_store)
    failures: list[tuple[str, MpiflowError]] = []
    names: dict[str, None] = {}
    answered: set[Place] = set()
    exists, told = False, 0
    for place, route, opened in _routes(backend, record, places, wanted):
        if place in answered:
            continue
        if len(failures) > told:
            note(f"Cannot use {failures[-1][0]}: {failures[-1][1]}\nTrying {place.uri} {route}.")
            told = len(failures)
        try:
            with ExitStack() as held:
                results = held.enter_context(opened())
                if (found := results.find()).files:
                    exists = True
                    return use(place, results, found, held)
        except Obstructed as error:
            raise BadInput(str(error)) from None
        except MpiflowError as error:
            failures.append((f"{place.uri} {route}", error))
            continue
        names |= dict.fromkeys(each["name"] for each in found.checkpoints)
        if found.checkpoints:  # An empty answer may be from another site's bucket of the same name.
            answered.add(place)
    raise _not_downloaded(record, wanted, places, [] if exists else list(names), failures, advice)


def verify(backend: Backend, record: Record) -> Verified:
    """Unlike a download, it lets no other copy stand in for the one that the run names."""
    if not (model := record.collection.model):
        raise BadInput(f"Run {record.id} has no model to verify. {record.command('status')} shows what it has.")
    wanted = Wanted("model", digest=record.collection.model_digest)
    places = [place for place in places_of(backend, record) if _same_place(place.uri, model.rpartition("/")[0])]
    verified = Verified(run=record.id, path=model, digest=wanted.digest)
    failures: list[tuple[str, MpiflowError]] = []
    for place, route, opened in _routes(backend, record, places, wanted):
        try:
            with opened() as results:
                if files := results.find().files:
                    problems = tuple(filter(None, ThreadPool().each(partial(_damage, results), files, threads=4)))
                    content = Manifest(tuple(map(entry_of, files)))
                    totals = {"digest": content.digest, "files": len(files), "bytes": content.bytes}
                    return verified.model_copy(update=totals | {"problems": problems})
        except Corrupt as error:
            return verified.model_copy(update={"problems": (str(error),)})
        except MpiflowError as error:
            failures.append((f"{place.uri} {route}", error))
    if failures:
        raise MpiflowError(f"Cannot read the model of {record.id}:{_listed(failures)}")
    return verified.model_copy(update={"problems": (f"{model} is gone: it was pruned, deleted or replaced",)})


def _same_place(one: str, other: str) -> bool:
    """A store's own URI has its usual scheme, whichever the job wrote."""
    return os.path.normpath(one.rpartition("://")[2]) == os.path.normpath(other.rpartition("://")[2])


def _damage(results: Results, file: RemoteFile) -> str | None:
    backoff = Backoff(1, tries=5)
    while True:
        whole = hashlib.sha256()
        try:
            with results.read(file, None) as body:
                for chunk in body.chunks:
                    whole.update(chunk)
        except Transient as fault:
            if not backoff.wait(_PATIENCE, fault.after):
                raise
        else:
            return None if whole.hexdigest() == entry_of(file).sha256 else f"{file.path} has changed"


def list_checkpoints(backend: Backend, record: Record) -> list[dict[str, Any]]:
    """Newest first: those in the run's store, or else those in its workspace."""
    wanted = Wanted("list", world_size=record.job.world_size)
    failures: list[tuple[str, MpiflowError]] = []
    for place, route, opened in _routes(backend, record, places_of(backend, record), wanted):
        try:
            with opened() as results:
                found = results.find().checkpoints
        except MpiflowError as error:
            failures.append((f"{place.uri} {route}", error))
            continue
        if found:
            if failures and not place.in_store:
                note(f"These are the workspace's, since the store cannot be read: {failures[-1][1]}")
            return [{"uri": f"{place.uri}/{each.pop('path')}", **each} for each in found]
    if failures:
        raise MpiflowError(f"Cannot list the checkpoints of {record.id}:{_listed(failures)}")
    return []


def places_of(backend: Backend, record: Record) -> list[Place]:
    """The stores that the run was collected to, the newest first, and then its workspace."""
    if not backend.can_run_tasks(record.job) or record.job.manifest:
        return []
    job, asked = record.job, record.recollection
    own = backend.locate(job.workspace, str(layout.RUNS / record.id))
    copied = [tasks.store_for(record, asked)] if asked and asked.state == "done" and not asked.error else []
    secrets: dict[str, str | None] = {}
    for store in (*copied, job.checkpoints):
        if store.to:
            secrets.setdefault(f"{store.to.rstrip('/')}/{record.id}", store.secret or job.secret)
    root = (record.collection.model or record.collection.logs or "").rpartition("/")[0]
    if root not in ("", own) and not copied and (asked or not secrets):
        secrets.setdefault(root, job.store_secret)  # An earlier `collect --to`, whose request is no longer on record.
    return [*(Place(uri, True, secret) for uri, secret in secrets.items()), Place(own, False)]


def _routes(
    backend: Backend, record: Record, places: list[Place], wanted: Wanted
) -> Iterator[tuple[Place, str, Callable[[], Opened]]]:
    return ((place, *route) for place in places for route in backend.result_routes(record, place, wanted))


def _wanted(record: Record, checkpoint: str | None, logs: bool) -> Wanted:
    if logs and checkpoint is not None:
        raise BadInput("Ask for a checkpoint or for the logs. Each needs a folder of its own.")
    if logs:
        return Wanted("logs")
    if checkpoint is not None:
        if not (name := checkpoint.strip().rstrip("/")):
            raise BadInput(f"The checkpoint's name is empty. Give its name, its step, or `{LATEST}`.")
        known = record.checkpoints
        name = next((each.name for each in known if name == each.uri), name)
        if name == LATEST and record.phase.final and known and LATEST not in (each.name for each in known):
            name = known[0].name
        return Wanted("checkpoint", name, world_size=record.job.world_size)
    if record.collection.model or (record.uncollected and record.attempt.outcome == "succeeded"):
        return Wanted("model", digest=record.collection.model_digest)
    if not record.phase.final:
        why = f"is still {record.phase}, so it has no model yet"
    elif record.attempt.outcome == "succeeded":
        why = "left no model: nothing in $MPIFLOW_OUTPUT, and none beside its checkpoints"
    else:
        why = f"has no model, because it ended as {record.phase}"
    names = [each.name for each in record.checkpoints]
    advice = f"Choose a checkpoint with --checkpoint: {_some(names)}." if names else "For its logs, add --logs."
    raise BadInput(f"Run {record.id} {why}. {advice}")


def _is_newer_in_workspace(record: Record, wanted: Wanted) -> bool:
    """A live run's logs are uploaded only at its end, and a store that fails lags behind."""
    behind = bool(record.uncollected or (record.attempt.upload_error and not record.phase.final))
    return behind or (wanted.kind == "logs" and not record.phase.final)


def _folder(dest: str | os.PathLike[str], places: list[Place]) -> Path:
    if not os.fspath(dest) or "://" in os.fspath(dest):
        raise BadInput("The destination must be a folder on this machine, such as ./model.")
    folder = Path(os.path.abspath(os.path.expanduser(dest)))
    if os.path.lexists(folder) and not folder.is_dir():
        raise BadInput(f"{folder} is a file. The destination must be a folder.")
    for place in places:
        path = Path(place.uri.removeprefix("file://"))
        if path.is_absolute() and folder.resolve().is_relative_to(path.resolve()):
            raise BadInput(f"{folder} is inside the run's own folder. Choose one outside {path}.")
    return folder


def _fetch(
    record: Record, place: Place, wanted: Wanted, results: Results, found: Found, folder: Path, replace: bool
) -> Downloaded:
    what = f"checkpoint {found.checkpoint}" if found.checkpoint else f"the {wanted.kind}"
    uri = f"{place.uri}/{found.path}"
    for warning in found.warnings:
        note(f"Warning: {warning}")
    try:
        result, transferred = fill(folder, results, found.files, uri, f"{what} of {record.id}", replace=replace)
    except SourceChanged as change:
        raise SourceChanged(f"{change} A live run replaces and removes its checkpoints.") from None
    return Downloaded(
        run=record.id,
        kind=wanted.kind,
        checkpoint=found.checkpoint,
        path=str(folder),
        source=uri,
        digest=result.digest,
        files=len(result.files),
        bytes=result.bytes,
        bytes_transferred=transferred,
    )


def _not_downloaded(
    record: Record,
    wanted: Wanted,
    places: list[Place],
    names: list[str],
    failures: list[tuple[str, MpiflowError]],
    advice: str,
) -> MpiflowError:
    if names:
        unread = f" Not every place could be read:{_listed(failures)}" if failures else ""
        return BadInput(f"Run {record.id} has no checkpoint {wanted.checkpoint!r}. It has: {_some(names)}.{unread}")
    if failures:
        what = f"checkpoint {wanted.checkpoint}" if wanted.checkpoint else f"the {wanted.kind}"
        return MpiflowError(f"Cannot download {what} of {record.id}:{_listed(failures)}{advice}")
    where = f"at {' or '.join(place.uri for place in places)}" if places else "in any workspace or store"
    if wanted.kind == "model":
        return MpiflowError(f"The model of {record.id} is no longer {where}. It was pruned, deleted or replaced.")
    if wanted.kind == "logs":
        return BadInput(f"Run {record.id} has no log files {where}. {record.command('logs')} prints what it kept.")
    return BadInput(f"Run {record.id} has no whole checkpoint {where}.")


def _listed(failures: list[tuple[str, MpiflowError]]) -> str:
    return "".join(f"\n  {route}: {error}" for route, error in failures)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
