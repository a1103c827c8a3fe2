"""A run and its store, `<to>/<run>/{checkpoints, model, logs}`."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, manifest, publishing, workspace
from mpiflow_initializers.access import Access
from mpiflow_initializers.checkpoints import order, shelf
from mpiflow_initializers.checkpoints.saving import Saver
from mpiflow_initializers.checkpoints.state import Seal, Stamps
from mpiflow_initializers.checkpoints.volume import Volume, stamps_of
from mpiflow_initializers.errors import MpiflowError, SourceChanged
from mpiflow_initializers.progress import note
from mpiflow_initializers.stores import ABSENT, Changed, Store, open_store
from mpiflow_initializers.tasks import Task

PROVENANCE = f"{files.OURS}/provenance.json"
PROVENANCE_VERSION = 1


def _store_of(task: Task) -> Store:
    return open_store(task.to or "", Access.for_task(task)).child(task.run)


def _saver(task: Task, volume: Volume, store: Store) -> tuple[Saver, shelf.Shelf]:
    checkpoints = shelf.Shelf(store.child(shelf.CHECKPOINTS))
    return Saver(volume, checkpoints, order.Retention(task.keep, task.best_metric, task.best_mode)), checkpoints


def collect(task: Task, volume: Volume, metrics: dict[str, float | None]) -> dict[str, Any]:
    """The model goes first: it is what a run that succeeded was for."""
    root, store = Path(task.workspace), _store_of(task)
    found: dict[str, Any] = {"model": None, "model_digest": None}
    if task.succeeded:
        with volume.state.locked():
            found |= _publish_model(task, volume, store, metrics)
    saver, checkpoints = _saver(task, volume, store)
    found["skipped"] = saver.save(volume.scan()).skipped
    found["checkpoints"] = [stored.summary() for stored in checkpoints.checkpoints()]
    try:
        with volume.state.locked():
            found["logs"] = _publish_logs(root / workspace.logs(task.run), store.child("logs"))
    except MpiflowError as error:
        found["logs"] = None
        found["skipped"].append(f"logs: {error}")
    return found


def _publish_model(task: Task, volume: Volume, run: Store, metrics: dict[str, float | None]) -> dict[str, Any]:
    output = Path(task.workspace, workspace.output(task.run))
    stamps = stamps_of(output)
    if not stamps:
        return {}
    seal = volume.state.output_seal()
    for revision in count(1):
        store = run.child(shelf.revised("model", revision))
        published = publishing.published(store)
        if published and seal and seal.stamps == stamps and seal.manifest == published:
            break
        if published or shelf.is_free(store):
            with suppress(publishing.AlreadyPublished):
                published = publishing.publish(output, store, files=stamps.keys()).manifest
                note(f"Saved the model to {store.uri}")
                break
    assert published is not None
    record = {"version": PROVENANCE_VERSION, "run": task.run, **task.provenance, "digest": published.digest}
    earlier = task.provenance.get("metrics")
    record["metrics"] = (earlier if isinstance(earlier, dict) else {}) | metrics
    with suppress(Changed):  # A follower knows only what was known at the start, so it never replaces the record.
        text = json.dumps(record, indent=2) + "\n"
        store.put(PROVENANCE, text.encode(), expect=ABSENT if task.kind == "follow" or not task.provenance else None)
    volume.state.set_output_seal(Seal(stamps, "", published, store.uri))
    return {"model": store.uri, "model_digest": published.digest}


def _publish_logs(logs: Path, store: Store) -> str | None:
    """Logs grow with each attempt, so they alone are replaced. A launcher may still be writing its last lines."""
    if not manifest.paths_in(logs):
        return None
    for _ in range(3):
        with suppress(SourceChanged):
            publishing.publish(logs, store, replace=True)
            return store.uri
        time.sleep(1)
    raise MpiflowError("they kept changing during the upload")


def follow(task: Task, volume: Volume) -> Task:
    """Upload until the outcome file appears. Gives the task with that outcome, for the last collection."""
    outcome = Path(task.workspace, workspace.outcome_file(task.run, task.attempt, task.series))
    saver, _ = _saver(task, volume, _store_of(task))
    seen: dict[str, Stamps] = {}
    handled: dict[str, Stamps] = {}
    said: set[str] = set()
    due, backoff = 0.0, 1.0
    while (word := _outcome(outcome)) is None:
        if (start := time.monotonic()) < due:
            time.sleep(0.2)
            continue
        try:
            complete = [checkpoint for checkpoint in volume.scan() if not checkpoint.problem]
            pause = min(max(1, 20 * (time.monotonic() - start)), 30)  # A slow volume is looked at less often.
            settled = [checkpoint for checkpoint in complete if seen.get(checkpoint.name) == checkpoint.stamps]
            seen = {checkpoint.name: checkpoint.stamps for checkpoint in complete}
            if any(handled.get(checkpoint.name) != checkpoint.stamps for checkpoint in settled):
                for reason in saver.save(settled).skipped:
                    if reason not in said:
                        said.add(reason)
                        note(f"Skipped {reason}")
                handled, backoff = {checkpoint.name: checkpoint.stamps for checkpoint in settled}, 1
        except (MpiflowError, OSError) as error:
            pause = backoff = min(backoff * 2, 60)
            note(f"Cannot upload checkpoints now; trying again in {pause:.0f} s. {error}")
        due = time.monotonic() + pause
    return replace(task, succeeded=word == "succeeded")


def _outcome(file: Path) -> str | None:
    """The shell that writes the file creates it empty first."""
    try:
        word = file.read_text(errors="replace").strip()
    except OSError:
        return None
    return word if word in ("succeeded", "failed") else None
