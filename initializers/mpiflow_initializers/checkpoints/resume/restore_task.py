"""The `restore` task: gets a run's checkpoints from its own store, or from what `resume_from` names."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from mpiflow_initializers import files, locations, workspace
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.checkpoint_store import CheckpointStore
from mpiflow_initializers.checkpoints.resume.restorer import Origin, Restorer, RestoreResult
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan import listing
from mpiflow_initializers.checkpoints.upload import outages
from mpiflow_initializers.checkpoints.upload.side_files import SideFiles
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.progress import note
from mpiflow_initializers.staging import stage
from mpiflow_initializers.stores import Store, open_store, publish
from mpiflow_initializers.tasks.spec import Task

_PATIENCE = 300.0


def restore(task: Task, volume: Volume) -> RestoreResult:
    """Ensures that the volume holds the run's newest good checkpoint, or else the one that `resume_from` names."""
    credentials = Credentials.for_task(task)
    with volume.journal.locked():  # Tells `prune` that the run is live again, before we rely on the volume.
        files.make_folder(Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.incarnation)).parent)
    ranks_folder = str(Path(task.ranks_workspace or task.workspace, workspace.checkpoints(task.run)))
    restorer = Restorer(volume, credentials, Retention.of(task), ranks_folder)
    own_origin = partial(_origin_of_run, task, task.run, volume, credentials)
    try:
        own = restorer.restore(own_origin())
    except MpiflowError as error:
        own = restorer.restore(Origin(volume.scan().parts, volume))
        if own.save:
            note(f"Going on with {own.save.path} from the volume, since the store cannot be read. {error}")
        elif task.kind == "restore" and task.attempt > 1 and outages.is_outage(error):
            own = outages.retry(lambda: restorer.restore(own_origin()), _PATIENCE)
        else:
            raise
    if own.save or not task.resume_from:
        return own

    if re.fullmatch(r"[a-z0-9][a-z0-9-]*", run := task.resume_from):
        origin = _origin_of_run(task, run, Volume(Path(task.workspace, workspace.checkpoints(run))), credentials)
        place = f"the workspace's {workspace.checkpoints(run)}" + (f" or {task.to}/{run}" if task.to else "")
    else:
        origin, place = _origin_of_uri(run, volume, credentials), locations.redacted(run)
    other = Restorer(volume, credentials, restorer.retention, ranks_folder, inherit=True).restore(origin)
    if other.save is None:
        unusable = other.damaged or selection.reasons(selection.newest_first(series_of(origin.parts)))
        found = "".join(f"{problem.rstrip('.')}. " for problem in unusable[:3])
        raise BadInput(
            f"resume_from: there is no good checkpoint in {place}. {found}"
            "Name a run with the same workspace or checkpoints.to, or give a URI from `mpiflow checkpoints list`."
        )
    return RestoreResult(other.save, own.damaged + other.damaged)


def _origin_of_run(task: Task, run: str, volume: Volume, credentials: Credentials) -> Origin:
    if not task.to:
        return Origin(volume.scan().parts, volume)
    store = open_store(task.to, credentials).child(run).child(checkpoint_store.CHECKPOINTS)
    parts = checkpoint_store.merge(volume.scan().parts, CheckpointStore(store).refresh().parts(), volume.folder)
    return Origin(parts, volume, SideFiles(store).refresh())


def origins_at(store: Store, credentials: Credentials) -> dict[str, Origin]:
    """The checkpoints at a URI, by run. The key is "" if the URI is that of one checkpoint, one folder or one run."""
    if (one := checkpoint_store.read_part(store)) and one.stored:
        parts = [one]
        own = f"/{checkpoint_store.revision_path(one.path, one.stored.revision)}"
        if store.uri.endswith(own):
            with suppress(MpiflowError):  # Add the rest of its save and its best, if we may read the parent.
                around = CheckpointStore(open_store(store.uri.removesuffix(own) or "/", credentials))
                parts[:0] = [part for part in around.refresh().parts() if part.uri != store.uri]
        return {"": Origin(parts, wanted=store.uri)}
    found = {}
    for folder, parts in CheckpointStore(store).refresh().by_folder().items():
        run, _, last = folder.rpartition("/")
        if not folder or (last == checkpoint_store.CHECKPOINTS and "/" not in run):
            found[run] = Origin(parts, side_files=SideFiles(store.child(folder) if folder else store).refresh())
    return {"": found[""]} if "" in found else found


def _origin_of_uri(uri: str, volume: Volume, credentials: Credentials) -> Origin:
    """Checkpoints that mpiflow published at a URI, or else one that another tool put there."""
    location = locations.parse(uri, credentials)
    if isinstance(location, Path | locations.S3Location):
        store = open_store(uri, credentials)
        if origin := origins_at(store, credentials).get(""):
            return origin
        if isinstance(location, Path):
            return Origin([]) if publish.unfinished(store) else _origin_of_path(location)
        if any(files.is_ours(item.path) for item in store.list()):
            return Origin([])
    name = PurePosixPath(locations.redacted(uri)).name
    folder = volume.journal.incoming / "downloaded" / name
    try:
        stage.stage(uri, folder, credentials=credentials)
    except NotFound:
        return Origin([])
    return _origin_of_path(folder / name if (folder / name).is_file() else folder)


def _origin_of_path(path: Path) -> Origin:
    """A folder of checkpoints, or one checkpoint with its siblings."""
    if path.is_dir() and not listing.is_save(path):
        inside = Volume(path)
        parts = inside.scan().parts
        if any(part.name.counted or part.name.rolling or "/" in part.path for part in parts):
            return Origin(parts, inside)
    around = Volume(path.parent, wanted=lambda other: other.parent == path.parent and _is_related(other, path))
    near = {part.path: part for part in around.scan().parts if not part.gone}
    seen = near.pop(path.name, None)
    named = seen if seen and not (seen.problem or seen.facts.lack) else around.inspect_named(path.name)
    return Origin([*near.values(), named], around, wanted=path.name) if named else Origin([])


def _is_related(other: Path, path: Path) -> bool:
    """Whether it may be a part of the same save, or the best that the save names."""
    return other.is_file() if path.is_file() else bool(re.fullmatch(r"checkpoint-\d+", other.name))
