"""The `restore` task: where a run's first checkpoint on a volume comes from."""

import re
from pathlib import Path, PurePosixPath

from mpiflow_initializers import files, locations, publishing, staging, workspace
from mpiflow_initializers.access import Access
from mpiflow_initializers.checkpoints import order, shelf
from mpiflow_initializers.checkpoints.restoring import Restored, Source, restore, where
from mpiflow_initializers.checkpoints.volume import Checkpoint, Volume
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.progress import note
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.tasks import Task


def bring_back(task: Task, volume: Volume) -> tuple[str | None, list[str]]:
    """See that the volume holds the newest good checkpoint of the run, or else the one that `resume_from` names.

    Gives its name, and the damage that was met on the way.
    """
    access = Access.for_task(task)
    with volume.state.locked():  # Tells `prune` that the run lives again, before we rely on what is on the volume.
        files.make_folder(Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.series)).parent)
    here, passed = volume.newest_good()
    found = Restored()
    if task.to:
        try:
            found = _newer_from_store(task, task.to, volume, here, access)
        except MpiflowError as error:
            if here is None:
                raise
            note(f"Going on with {here.name} from the volume, since the store cannot be read. {error}")
    chosen, damaged = found.checkpoint or here, found.damaged
    if chosen is None and task.resume_from:
        found = _continue(task, task.resume_from, volume, access)
        chosen, damaged = found.checkpoint, damaged + found.damaged
    name = chosen.name if chosen else None
    damaged += [(mended, mended.problem) for mended in passed if mended.name == name and mended.problem]
    return name, [f"{_place(source)}: {problem}" for source, problem in damaged]


def _place(source: Source) -> str:
    return f"{source.name} on the volume" if isinstance(source, Checkpoint) else where(source)


def _newer_from_store(task: Task, to: str, volume: Volume, here: Checkpoint | None, access: Access) -> Restored:
    stored = shelf.Shelf(open_store(to, access).child(task.run).child(shelf.CHECKPOINTS)).refresh().checkpoints()
    result = restore([c for c in stored if here is None or order.rank(c) > order.rank(here)], volume, access)
    result.mark_damaged()
    return result


def _continue(task: Task, origin: str, volume: Volume, access: Access) -> Restored:
    if re.fullmatch(r"[a-z0-9][a-z0-9-]*", origin):
        sources, place = _of_run(task, origin, access)
    else:
        sources, place = _at(origin, volume, access), locations.shown(origin)
    result = restore(sources, volume, access)
    if result.checkpoint is None:
        found = "".join(f"{source.name}: {problem.rstrip('.')}. " for source, problem in result.damaged[:3])
        raise BadInput(
            f"resume_from: there is no good checkpoint in {place}. {found}"
            "Name a run with the same workspace or checkpoints.to, or give a URI from `mpiflow checkpoints list`."
        )
    return result


def _of_run(task: Task, run: str, access: Access) -> tuple[list[Source], str]:
    """The volume's come first, so that of two equals the nearer one is taken."""
    folder = Path(task.workspace, workspace.checkpoints(run))
    on_volume: list[Source] = [checkpoint for checkpoint in Volume(folder).scan() if not checkpoint.problem]
    place = f"the workspace's {workspace.checkpoints(run)}"
    if not task.to:
        return on_volume, place
    store = open_store(task.to, access).child(run)
    return [*on_volume, *shelf.checkpoints_at(store)], f"{place} or {store.uri}"


def _at(uri: str, volume: Volume, access: Access) -> list[Source]:
    """What we published there, or else one checkpoint that somebody else put there."""
    location = locations.parse(uri, access)
    if isinstance(location, Path | locations.S3Location):
        store = open_store(uri, access)
        if published := shelf.checkpoints_at(store):
            return [*published]
        if isinstance(location, Path):
            return [] if publishing.unfinished(store) else _in_folder(location)
        if any(files.is_ours(item.path) for item in store.list()):
            return []
    name = PurePosixPath(locations.shown(uri)).name
    folder = volume.state.arriving / files.OURS / name
    try:
        staging.stage(uri, folder, access=access)
    except NotFound:
        return []
    return _in_folder(folder / name if (folder / name).is_file() else folder)


def _in_folder(path: Path) -> list[Source]:
    """A checkpoint, or a folder of them."""
    named = Volume(path.parent).look(path.name, vouched=True)
    if named and (named.layout != "unknown" or named.commit):
        return [named]
    inside = [found for found in Volume(path).scan() if found.step is not None] if path.is_dir() else []
    return [*inside] if inside or not named else [named]
