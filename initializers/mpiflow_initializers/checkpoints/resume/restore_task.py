"""Where a run's checkpoints come from: its own store, or what `resume_from` names."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from mpiflow_initializers import files, locations, workspace
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.resume.restorer import Origin, Restored, Restorer
from mpiflow_initializers.checkpoints.saves import selection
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


def restore(task: Task, volume: Volume) -> Restored:
    """See that the volume holds the newest good checkpoint of the run, or else the one that `resume_from` names."""
    credentials = Credentials.for_task(task)
    with volume.journal.locked():  # Tells `prune` that the run lives again, before we rely on what is on the volume.
        files.make_folder(Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.incarnation)).parent)
    retention = selection.Retention.of(task)
    seen_at = str(Path(task.ranks_workspace or task.workspace, workspace.checkpoints(task.run)))
    restorer = Restorer(volume, credentials, retention, seen_at)
    try:
        own = restorer.restore(_of_run(task, task.run, volume, credentials))
    except MpiflowError as error:
        own = restorer.restore(Origin(volume.scan().parts, volume))
        if own.save:
            note(f"Going on with {own.save.path} from the volume, since the store cannot be read. {error}")
        elif task.kind == "restore" and task.attempt > 1 and outages.is_outage(error):
            own = outages.patiently(lambda: restorer.restore(_of_run(task, task.run, volume, credentials)), _PATIENCE)
        else:
            raise
    if own.save or not task.resume_from:
        return own

    if re.fullmatch(r"[a-z0-9][a-z0-9-]*", run := task.resume_from):
        origin = _of_run(task, run, Volume(Path(task.workspace, workspace.checkpoints(run))), credentials)
        place = f"the workspace's {workspace.checkpoints(run)}" + (f" or {task.to}/{run}" if task.to else "")
    else:
        origin, place = _at(run, volume, credentials), locations.redacted(run)
    other = Restorer(volume, credentials, retention, seen_at, inherit=True).restore(origin)
    if other.save is None:
        unusable = other.damaged or selection.reasons(selection.newest_first(series_of(origin.parts)))
        found = "".join(f"{problem.rstrip('.')}. " for problem in unusable[:3])
        raise BadInput(
            f"resume_from: there is no good checkpoint in {place}. {found}"
            "Name a run with the same workspace or checkpoints.to, or give a URI from `mpiflow checkpoints list`."
        )
    return Restored(other.save, own.damaged + other.damaged)


def _of_run(task: Task, run: str, volume: Volume, credentials: Credentials) -> Origin:
    if not task.to:
        return Origin(volume.scan().parts, volume)
    there = open_store(task.to, credentials).child(run).child(checkpoint_store.CHECKPOINTS)
    parts = checkpoint_store.merged(
        volume.scan().parts, checkpoint_store.CheckpointStore(there).refresh().parts(), volume.folder
    )
    return Origin(parts, volume, SideFiles(there).refresh())


def published_at(there: Store, credentials: Credentials) -> dict[str, Origin]:
    """What a URI holds: under "" if it is a checkpoint's, a folder's of them or a run's, else by the runs below it."""
    if (one := checkpoint_store.one_at(there)) and one.stored:
        parts = [one]
        own = f"/{checkpoint_store.revised(one.path, one.stored.revision)}"
        if there.uri.endswith(own):
            with suppress(MpiflowError):  # The rest of its save, and its best, unless we may read only this one.
                around = checkpoint_store.CheckpointStore(open_store(there.uri.removesuffix(own) or "/", credentials))
                parts = [
                    *(part for part in around.refresh().parts() if part.stored and part.stored.store.uri != there.uri),
                    one,
                ]
        return {"": Origin(parts, wanted=there.uri)}
    found = {}
    for folder, parts in checkpoint_store.CheckpointStore(there).refresh().by_folder().items():
        run, _, last = folder.rpartition("/")
        if not folder or (last == checkpoint_store.CHECKPOINTS and "/" not in run):
            found[run] = Origin(parts, side_files=SideFiles(there.child(folder) if folder else there).refresh())
    return {"": found[""]} if "" in found else found


def _at(uri: str, volume: Volume, credentials: Credentials) -> Origin:
    """What we published there, or else a checkpoint that somebody else put there."""
    location = locations.parse(uri, credentials)
    if isinstance(location, Path | locations.S3Location):
        there = open_store(uri, credentials)
        if origin := published_at(there, credentials).get(""):
            return origin
        if isinstance(location, Path):
            return Origin([]) if publish.unfinished(there) else _in_folder(location)
        if any(files.is_ours(item.path) for item in there.list()):
            return Origin([])
    name = PurePosixPath(locations.redacted(uri)).name
    folder = volume.journal.arriving / "downloaded" / name
    try:
        stage.stage(uri, folder, credentials=credentials)
    except NotFound:
        return Origin([])
    return _in_folder(folder / name if (folder / name).is_file() else folder)


def _in_folder(path: Path) -> Origin:
    """A folder of checkpoints, or one checkpoint with what lies beside it."""
    if path.is_dir() and not listing.is_save(path):
        inside = Volume(path)
        parts = inside.scan().parts
        if any(part.name.counted or part.name.rolling or "/" in part.path for part in parts):
            return Origin(parts, inside)
    around = Volume(path.parent, wanted=lambda other: other.parent == path.parent and _is_near(other, path))
    near = {part.path: part for part in around.scan().parts if not part.gone}
    seen = near.pop(path.name, None)
    named = seen if seen and not (seen.problem or seen.facts.lack) else around.look_at(path.name)
    return Origin([*near.values(), named], around, wanted=path.name) if named else Origin([])


def _is_near(other: Path, path: Path) -> bool:
    """Whether it may be a part of the same save, or the best that the save names."""
    return other.is_file() if path.is_file() else bool(re.fullmatch(r"checkpoint-\d+", other.name))
