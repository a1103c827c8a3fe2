"""What `mpiflow checkpoints` does: collect, list and restore for any folder and store, with no run involved."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.resume import restore_task
from mpiflow_initializers.checkpoints.resume.restorer import Restorer
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan import listing
from mpiflow_initializers.checkpoints.upload.uploader import Uploader
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.progress import some
from mpiflow_initializers.stores import open_store


def collect(folder: Path, uri: str, retention: Retention, world_size: int | None = None) -> dict[str, Any]:
    """Uploads a folder, with each part of a whole save at `<uri>/<path>`."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Give the folder that holds the checkpoints.")
    folder, store = folder.resolve(), open_store(uri)
    target = None if "://" in store.uri else Path(store.uri).resolve()
    if target == folder:
        raise BadInput(f"{uri} is the folder that holds the checkpoints. Give another place to copy them to.")
    if listing.is_save(folder) and (itself := Volume(folder.parent).inspect_named(folder.name)) and itself.facts.commit:
        raise BadInput(f"{folder} is itself a checkpoint. Give the folder that holds it: {folder.parent}")
    volume = Volume(folder, world_size, wanted=lambda path: path != target)
    contents = volume.scan()
    if not selection.resumable(found := series_of(contents.parts)):
        why = "".join(f"\n  {reason}" for reason in selection.reasons(selection.newest_first(found)))
        raise MpiflowError(f"{folder} holds no complete checkpoint, so nothing was uploaded.{why}")
    uploader = Uploader(volume, store, retention)
    done = uploader.upload(contents)
    return {
        "checkpoints": [checkpoint_store.summary(save) for save in selection.resumable(uploader.stored())],
        **asdict(done),
    }


def list_checkpoints(uri: str) -> list[dict[str, Any]]:
    """Newest first. For a job's `checkpoints.to`, those of each run in turn, with its name as `run`."""
    store = open_store(uri)
    if "://" not in store.uri and not Path(store.uri).exists():
        raise BadInput(f"There is no folder {uri}. Give a store's URI or folder; `mpiflow status RUN` shows a run's.")
    return [
        checkpoint_store.summary(save)
        | {"bytes": sum(size for part in save.parts for size in part.sizes.values()), "metrics": save.metrics}
        | ({"run": run} if run else {})
        for run, origin in restore_task.origins_at(store, Credentials()).items()
        for save in selection.resumable(series_of(origin.parts))
        if not origin.wanted or save.is_at(origin.wanted)
    ]


def restore(uri: str, folder: Path) -> dict[str, Any]:
    """Restores the newest save at `uri` that verifies, and what its framework expects beside it."""
    store, folder = open_store(uri), folder.absolute()
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give a folder to restore the checkpoint into.")
    runs = restore_task.origins_at(store, Credentials())
    if len(runs) > 1:
        raise BadInput(f"{store.uri} holds several runs ({some(list(runs))}). Add the name of one to the URI.")
    if not runs:
        raise NotFound(f"There is no checkpoint at {store.uri}. Check the address with `mpiflow checkpoints list`.")
    files.make_folder(folder)
    [origin], volume = runs.values(), Volume(folder)
    in_both = [part for part in checkpoint_store.merge(volume.scan().parts, origin.parts, folder) if part.stored]
    done = Restorer(volume, Credentials(), Retention(), str(folder)).restore(
        replace(origin, parts=in_both, volume=volume)
    )
    if done.save is None:
        raise MpiflowError(f"Every checkpoint at {store.uri} is damaged, so nothing was restored.")
    return checkpoint_store.summary(done.save) | {"path": str(folder / done.save.path), "skipped": done.damaged}
