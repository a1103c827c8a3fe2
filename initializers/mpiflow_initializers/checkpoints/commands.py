"""Collect, list and restore for any folder and any store, with no run involved."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.resume import restore_task
from mpiflow_initializers.checkpoints.resume.restorer import Origin, Restorer
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.save import Save
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan import listing
from mpiflow_initializers.checkpoints.upload.uploader import Uploader
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.progress import some
from mpiflow_initializers.stores import open_store


def collect(folder: Path, uri: str, retention: selection.Retention, world_size: int | None = None) -> dict[str, Any]:
    """Mirror a folder, with each part of a whole save as `<uri>/<path>`."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Give the folder that holds the checkpoints.")
    folder, there = folder.resolve(), open_store(uri)
    target = None if "://" in there.uri else Path(there.uri).resolve()
    if target == folder:
        raise BadInput(f"{uri} is the folder that holds the checkpoints. Give another place to copy them to.")
    if listing.is_save(folder) and (itself := Volume(folder.parent).look_at(folder.name)) and itself.facts.commit:
        raise BadInput(f"{folder} is itself a checkpoint. Give the folder that holds it: {folder.parent}")
    volume = Volume(folder, world_size, wanted=lambda path: path != target)
    contents = volume.scan()
    if not selection.listed(found := series_of(contents.parts)):
        why = "".join(f"\n  {reason}" for reason in selection.reasons(selection.newest_first(found)))
        raise MpiflowError(f"{folder} holds no complete checkpoint, so nothing was uploaded.{why}")
    uploader = Uploader(volume, there, retention)
    done = uploader.upload(contents)
    return {
        "checkpoints": [checkpoint_store.summary(save) for save in selection.listed(uploader.stored())],
        **asdict(done),
    }


def _saves(origin: Origin) -> list[Save]:
    saves = selection.listed(series_of(origin.parts))
    return [save for save in saves if not origin.wanted or any(part.is_at(origin.wanted) for part in save.fresh)]


def listed(uri: str) -> list[dict[str, Any]]:
    """Newest first. Below a job's `checkpoints.to`, those of each run in turn, with its name as `run`."""
    there = open_store(uri)
    if "://" not in there.uri and not Path(there.uri).exists():
        raise BadInput(f"There is no folder {uri}. Give a store's URI or folder; `mpiflow status RUN` shows a run's.")
    return [
        checkpoint_store.summary(save)
        | {"bytes": sum(size for part in save.parts for size in part.sizes.values()), "metrics": save.metrics}
        | ({"run": run} if run else {})
        for run, origin in restore_task.published_at(there, Credentials()).items()
        for save in _saves(origin)
    ]


def restore(uri: str, folder: Path) -> dict[str, Any]:
    """Fetch the newest save at `uri` that verifies, and what its framework expects beside it."""
    there, folder = open_store(uri), folder.absolute()
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give a folder to restore the checkpoint into.")
    runs = restore_task.published_at(there, Credentials())
    if len(runs) > 1:
        raise BadInput(f"{there.uri} holds several runs ({some(list(runs))}). Add the name of one to the URI.")
    if not runs:
        raise NotFound(f"There is no checkpoint at {there.uri}. Check the address with `mpiflow checkpoints list`.")
    files.make_folder(folder)
    [origin], volume = runs.values(), Volume(folder)
    in_both = [part for part in checkpoint_store.merged(volume.scan().parts, origin.parts, folder) if part.stored]
    done = Restorer(volume, Credentials(), selection.Retention(), str(folder)).restore(
        replace(origin, parts=in_both, volume=volume)
    )
    if done.save is None:
        raise MpiflowError(f"Every checkpoint at {there.uri} is damaged, so nothing was restored.")
    return checkpoint_store.summary(done.save) | {"path": str(folder / done.save.path), "skipped": done.damaged}
