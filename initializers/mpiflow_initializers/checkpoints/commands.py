"""Collect, list and restore for any folder and any store, with no run involved."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mpiflow_initializers import files
from mpiflow_initializers.access import Access
from mpiflow_initializers.checkpoints import order, restoring, shelf
from mpiflow_initializers.checkpoints.saving import Saver
from mpiflow_initializers.checkpoints.volume import Volume, reasons
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.progress import some
from mpiflow_initializers.stores import open_store


def collect(folder: Path, uri: str, retention: order.Retention, world_size: int | None = None) -> dict[str, Any]:
    """Publish the complete checkpoints of a folder, each as `<uri>/<name>`."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Give the folder that holds the checkpoints.")
    folder, stored = folder.resolve(), shelf.Shelf(open_store(uri))
    if "://" not in stored.store.uri and Path(stored.store.uri).resolve() == folder:
        raise BadInput(f"{uri} is the folder that holds the checkpoints. Give another place to copy them to.")
    volume = Volume(folder, world_size)
    found = volume.scan()
    itself = Volume(folder.parent).look(folder.name)
    if itself and itself.commit and not itself.problem:
        raise BadInput(f"{folder} is itself a checkpoint. Give the folder that holds it: {folder.parent}")
    if all(checkpoint.problem for checkpoint in found):
        why = "".join(f"\n  {reason}" for reason in reasons(found))
        raise MpiflowError(f"{folder} holds no complete checkpoint, so nothing was uploaded.{why}")
    saved = Saver(volume, stored, retention).save(found)
    return {"checkpoints": [checkpoint.summary() for checkpoint in stored.checkpoints()], **asdict(saved)}


def listed(uri: str) -> list[dict[str, Any]]:
    """Newest first. Below a job's `checkpoints.to`, those of each run in turn, with its name as `run`."""
    store = open_store(uri)
    if "://" not in store.uri and not Path(store.uri).exists():
        raise BadInput(f"There is no folder {uri}. Give a store's URI or folder; `mpiflow status RUN` shows a run's.")
    runs: dict[str | None, list[shelf.Stored]] = {None: shelf.checkpoints_at(store)}
    if not runs[None]:
        runs.update(shelf.runs_at(store).items())
    return [
        stored.summary() | {"bytes": stored.manifest.bytes, "metrics": stored.metrics} | ({"run": run} if run else {})
        for run, checkpoints in runs.items()
        for stored in checkpoints
    ]


def restore(uri: str, folder: Path) -> dict[str, Any]:
    """Fetch the newest checkpoint at `uri` that verifies, as `<folder>/<name>`."""
    store, folder = open_store(uri), folder.absolute()
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give a folder to restore the checkpoint into.")
    sources = shelf.checkpoints_at(store)
    if not sources:
        runs = shelf.runs_at(store)
        if len(runs) > 1:
            raise BadInput(f"{store.uri} holds several runs ({some(list(runs))}). Add the name of one to the URI.")
        sources = next(iter(runs.values()), [])
    if not sources:
        raise NotFound(f"There is no checkpoint at {store.uri}. Check the address with `mpiflow checkpoints list`.")
    files.make_folder(folder)
    result = restoring.restore(sources, Volume(folder), Access())
    with suppress(MpiflowError, OSError):  # Restoring needs no right to write.
        result.mark_damaged()
    if not isinstance(result.checkpoint, shelf.Stored):
        raise MpiflowError(f"Every checkpoint at {store.uri} is damaged, so nothing was restored.")
    skipped = [f"{source.name}: {problem}" for source, problem in result.damaged]
    return result.checkpoint.summary() | {"path": str(folder / result.checkpoint.name), "skipped": skipped}
