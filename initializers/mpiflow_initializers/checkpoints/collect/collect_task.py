"""The `collect` task: what a run leaves behind goes to `<to>/<run>/{model, checkpoints, logs}`."""

import json
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, manifest, workspace
from mpiflow_initializers.checkpoints import checkpoint_store, task_result
from mpiflow_initializers.checkpoints.collect import final_model, model_metrics, output
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.save import Series
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.file_formats import read_json
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.upload import outages
from mpiflow_initializers.checkpoints.upload.side_files import LEFTOVERS, Source
from mpiflow_initializers.checkpoints.upload.uploader import Uploader
from mpiflow_initializers.checkpoints.volume import Contents, Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError, SourceChanged
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.stores import ABSENT, Changed, Store, open_store, publish
from mpiflow_initializers.tasks.spec import Task

PROVENANCE = f"{files.OURS}/provenance.json"
PROVENANCE_VERSION = 1
PATIENCE = {True: 3600.0, False: 300.0}
"""How long an outage is sat out. After a failure it is shorter, since the user waits for the diagnosis."""


def store_of(task: Task) -> Store:
    return open_store(task.to or "", Credentials.for_task(task)).child(task.run)


def probe(task: Task) -> None:
    """A new connection, which gives up on a server within seconds."""
    store_of(task).read(manifest.PATH)


def collect(task: Task, volume: Volume) -> dict[str, Any]:
    """What cannot be uploaded is still described, by its place in the workspace."""
    with volume.journal.locked():
        found = _look(task, volume)
    if task.to:
        try:
            with outages.watched(lambda: probe(task)):
                outages.patiently(lambda: _upload(task, volume, found), PATIENCE[task.succeeded])
        except (MpiflowError, OSError) as error:
            found["error"] = outages.explained(error)[:1000]
    found["checkpoint"] = found["checkpoints"][0]["uri"] if found["checkpoints"] else None
    return task_result.fitted(found, task.best_metric)


def _look(task: Task, volume: Volume) -> dict[str, Any]:
    root, contents = Path(task.workspace), volume.scan()
    outputs, logs = workspace.output(task.run), workspace.logs(task.run)
    series = series_of(contents.parts, finished=task.succeeded)
    found: dict[str, Any] = {
        "checkpoints": [
            checkpoint_store.summary(save) | {"uri": str(workspace.checkpoints(task.run) / save.head.path)}
            for save in selection.listed(series)
        ],
        "skipped": selection.reasons(selection.newest_first(series)),
        "warnings": selection.out_of_order(series),
        "model": None,
        "model_digest": None,
        "logs": str(logs) if stats_of(root / logs) else None,
        "metrics": {},
    }
    retention = selection.Retention.of(task)
    found["warnings"] += filter(None, [retention.warning(series)])
    if task.succeeded:
        _deliver(root / outputs, volume, contents, series, retention, found)
        found["model"] = str(outputs) if stats_of(root / outputs) else None
    return found


def _deliver(
    outputs: Path,
    volume: Volume,
    contents: Contents,
    series: list[Series],
    retention: selection.Retention,
    found: dict[str, Any],
) -> None:
    """Make the output the model that the training meant, and say what a user would not expect of it."""
    warnings, newest = found["warnings"], selection.resume_point(series)
    if moved := output.set_leftovers_aside(outputs):
        warnings.append(f"Left out of the model, and set aside, what a failed start wrote: {some(moved)}.")
    best = retention.bests(
        series, [newest] if newest else [], pointer_files.named_best(volume.folder, contents.listing)
    )
    if taken := final_model.adopt(volume, contents, series, outputs, best):
        found["note"] = f"The model is {some(taken)}, from among the checkpoints."
    elif newest and (names := list(stats_of(outputs))) and all(map(output.is_side_file, names)):
        warnings.append(
            f"The run left no model: only {some(names)} in $MPIFLOW_OUTPUT, and none beside its checkpoints."
        )
    if newest:
        warnings += [f"Not a complete checkpoint: {why}" for why in found["skipped"][:1]]
    best += [save for save in selection.listed(series) if save.head.name.best]
    found["metrics"] = model_metrics.of_model(outputs, volume, newest, best)
    if (file := outputs / output.METRICS_FILE).exists() and not isinstance(read_json(file), dict):
        found["skipped"].insert(0, "metrics.json: it does not hold a JSON object")


def _upload(task: Task, volume: Volume, found: dict[str, Any]) -> None:
    """The model goes first: it is what a run that succeeded was for. If it fails, the checkpoints still go."""
    run, root, failure = store_of(task), Path(task.workspace), None
    try:
        if found["model"]:
            with volume.journal.locked():
                found |= _publish_model(task, volume, run, found["metrics"])
    except (MpiflowError, OSError) as error:
        if outages.is_outage(error):
            raise
        failure = error
    uploader = Uploader(volume, run.child(checkpoint_store.CHECKPOINTS), selection.Retention.of(task))
    left = leftovers(root, task.run, volume, with_output=not task.succeeded)
    done = uploader.upload(volume.scan(), finished=task.succeeded, leftovers=left)
    found["skipped"] = [why for why in found["skipped"] if why.startswith("metrics.json")] + done.skipped
    found["checkpoints"] = [checkpoint_store.summary(save) for save in selection.listed(uploader.stored())]
    try:
        with volume.journal.locked():
            found["logs"] = _publish_logs(root / workspace.logs(task.run), run.child("logs"))
    except MpiflowError as error:
        found["skipped"].append(f"logs: {error}")
    if failure:
        raise failure
    if done.unsaved:
        found["unsaved"] = some(done.unsaved)[:600]


def leftovers(root: Path, run: str, volume: Volume, *, with_output: bool) -> dict[str, Source]:
    """What was set aside, and the output of a run that has no model."""
    folders = {"set-aside": volume.journal.aside} | ({"output": root / workspace.output(run)} if with_output else {})
    return {
        f"{LEFTOVERS}/{name}/{path}": Source(folder / path, *stats)
        for name, folder in folders.items()
        for path, stats in stats_of(folder).items()
    }


def _publish_model(task: Task, volume: Volume, run: Store, metrics: dict[str, float | None]) -> dict[str, Any]:
    outputs = Path(task.workspace, workspace.output(task.run))
    stats = stats_of(outputs)
    if not stats:
        return {}
    entry = volume.journal.model()
    for revision in count(1):
        there = run.child(checkpoint_store.revised("model", revision))
        published = publish.published(there)
        if published and entry and entry.stats == stats and entry.digests == published:
            break
        if published or checkpoint_store.is_free(there):
            with suppress(publish.AlreadyPublished):
                published = publish.publish(outputs, there, files=stats.keys()).manifest
                note(f"Saved the model to {there.uri}")
                break
    assert published is not None
    record = {"version": PROVENANCE_VERSION, "run": task.run, **task.provenance, "digest": published.digest}
    earlier = task.provenance.get("metrics")
    record["metrics"] = (earlier if isinstance(earlier, dict) else {}) | metrics
    with suppress(Changed):  # A follower knows only what was known at the start, so it never replaces the record.
        text = json.dumps(record, indent=2) + "\n"
        there.put(PROVENANCE, text.encode(), expect=ABSENT if task.kind == "upload" or not task.provenance else None)
    volume.journal.record_model(Entry(stats, "", None, published, there.uri))
    return {"model": there.uri, "model_digest": published.digest}


def _publish_logs(logs: Path, there: Store) -> str | None:
    """Logs grow with each attempt, so they alone are replaced. A launcher may still be writing its last lines."""
    if not manifest.paths_in(logs):
        return None
    before = publish.published(there)
    for entry in before.files if before else ():  # Those of a workspace that was lost.
        if not (logs / entry.path).exists() and (blob := there.read(entry.path)):
            with suppress(OSError):
                files.write_atomic(logs / entry.path, blob.data)
    for _ in range(3):
        with suppress(SourceChanged):
            publish.publish(logs, there, replace=True)
            return there.uri
        time.sleep(1)
    raise MpiflowError("they kept changing during the upload")
