"""The `collect` task: uploads a run's results to `<to>/<run>/{model,checkpoints,logs}`, and describes them."""

import json
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, manifest, workspace
from mpiflow_initializers.checkpoints import checkpoint_store, task_result
from mpiflow_initializers.checkpoints.collect import final_model, job_file, metrics_file, model_format, output
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.save import Series
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.file_formats import read_json
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.upload import outages
from mpiflow_initializers.checkpoints.upload.side_files import leftovers
from mpiflow_initializers.checkpoints.upload.uploader import Uploader
from mpiflow_initializers.checkpoints.volume import Contents, Volume
from mpiflow_initializers.errors import MpiflowError, SourceChanged
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.stores import ABSENT, Changed, Store, publish
from mpiflow_initializers.tasks.spec import HANDOVER, JOB_NOT_STORED, Task

PROVENANCE = f"{files.OURS}/provenance.json"
PROVENANCE_VERSION = 1
_PATIENCE = {True: 3600.0, False: 300.0}
"""Seconds to retry through an outage, by whether the run succeeded. After a failure the user awaits the diagnosis."""


def collect(task: Task, volume: Volume) -> dict[str, Any]:
    """What cannot be uploaded is still described, by its path in the workspace."""
    if task.provenance.get(HANDOVER, {}).get("alone"):  # No rank has run, so there is nothing else.
        job_file.store(task, checkpoint_store.run_store(task))
        return {}
    with volume.journal.locked():
        result = _describe(task, volume)
        if result["model"] and not task.to:
            result["model_digest"] = _record_model(volume)
    if task.to:
        try:
            with outages.monitor(task):
                outages.retry(lambda: _upload(task, volume, result), _PATIENCE[task.succeeded])
        except (MpiflowError, OSError) as error:
            result["error"] = outages.describe(error)
    result["checkpoint"] = result["checkpoints"][0]["uri"] if result["checkpoints"] else None
    return task_result.fit_result(result, task.best_metric)


def _describe(task: Task, volume: Volume) -> dict[str, Any]:
    contents, logs = volume.scan(), workspace.logs(task.run)
    series = series_of(contents.parts, finished=task.succeeded)
    result: dict[str, Any] = {
        "checkpoints": [
            checkpoint_store.summary(save) | {"uri": str(workspace.checkpoints(task.run) / save.head.path)}
            for save in selection.resumable(series)
        ],
        "skipped": selection.reasons(selection.newest_first(series)),
        "warnings": selection.out_of_order(series),
        "model": None,
        "model_digest": None,
        "logs": str(logs) if stats_of(Path(task.workspace, logs)) else None,
        "metrics": {},
    }
    result["warnings"] += filter(None, [Retention.of(task).warning(series)])
    if task.succeeded:
        _prepare_model(task, volume, contents, series, result)
        outputs = stats_of(volume.outputs)
        result["model"] = str(workspace.output(task.run)) if outputs else None
        if known := model_format.of(outputs):
            result["model_format"] = known
        if outputs and all(map(output.is_log_or_result, outputs)):
            result["only_results"] = True
    return result


def _prepare_model(
    task: Task, volume: Volume, contents: Contents, series: list[Series], result: dict[str, Any]
) -> None:
    """Leaves the run's model in the output folder, and adds its metrics and any warnings to `result`."""
    warnings, newest = result["warnings"], selection.resume_point(series)
    if moved := output.set_leftovers_aside(volume):
        warnings.append(f"Left out of the model, and set aside, what a failed start wrote: {some(moved)}.")
    named = pointer_files.named_best(volume.folder, contents.listing)
    best = Retention.of(task).bests(series, [newest] if newest else [], named)
    if taken := final_model.link_into_output(volume, contents, series, best):
        result["note"] = f"The model is {some(taken)}, which was saved beside the checkpoints."
    elif newest and (names := list(stats_of(volume.outputs))) and all(map(output.is_side_file, names)):
        warnings.append(
            f"The run left no model: only {some(names)} in $MPIFLOW_OUTPUT, and none beside its checkpoints."
        )
    if newest:
        warnings += [f"Not a complete checkpoint: {why}" for why in result["skipped"][:1]]
    best += [save for save in selection.resumable(series) if save.head.name.best]
    result["metrics"] = final_model.metrics_of(volume, newest, best)
    if (file := volume.outputs / output.METRICS_FILE).exists() and not isinstance(read_json(file), dict):
        result["skipped"].insert(0, "metrics.json: it does not hold a JSON object")


def _record_model(volume: Volume) -> str | None:
    """A model that stays in the workspace gets its digests too, so that a download can be checked against them."""
    stats, entry = stats_of(volume.outputs), volume.journal.model()
    if entry and entry.digests and entry.stats == stats:
        return entry.digests.digest
    try:
        digests = manifest.of_folder(volume.outputs, stats)
    except OSError:
        return None
    volume.journal.record_model(Entry(stats, digests=digests))
    return digests.digest


def _upload(task: Task, volume: Volume, result: dict[str, Any]) -> None:
    """The model goes first, as it matters most. If its upload fails, the checkpoints are still uploaded."""
    run, failure = checkpoint_store.run_store(task), None
    try:
        if result["model"]:
            with volume.journal.locked():
                result |= _publish_model(task, volume, run, result["metrics"])
    except (MpiflowError, OSError) as error:
        if outages.is_outage(error):
            raise
        failure = error
    uploader = Uploader(volume, run.child(checkpoint_store.CHECKPOINTS), Retention.of(task))
    left = leftovers(volume, with_output=not task.succeeded)
    done = uploader.upload(volume.scan(), finished=task.succeeded, leftovers=left)
    result["skipped"] = [why for why in result["skipped"] if why.startswith("metrics.json")] + done.skipped
    result["checkpoints"] = [checkpoint_store.summary(save) for save in selection.resumable(uploader.stored())]
    try:
        with volume.journal.locked():
            result["logs"] = _publish_logs(Path(task.workspace, workspace.logs(task.run)), run.child("logs"), result)
    except MpiflowError as error:
        result["skipped"].append(f"logs: {error}")
    try:
        if HANDOVER in task.provenance:
            job_file.store(task, run)
    except (MpiflowError, OSError) as error:
        if outages.is_outage(error):
            raise
        result["warnings"].insert(0, f"{JOB_NOT_STORED}: {outages.describe(error)}")
    if failure:
        raise failure
    if done.unsaved:
        result["unsaved"] = some(done.unsaved)[:600]


def _publish_model(task: Task, volume: Volume, run: Store, metrics: dict[str, float | None]) -> dict[str, Any]:
    stats = stats_of(volume.outputs)
    if not stats:
        return {}
    entry = volume.journal.model()
    for revision in count(1):
        target = run.child(checkpoint_store.revision_path("model", revision))
        published = publish.published(target)
        if published and entry and entry.stats == stats and entry.digests == published:
            break
        if published or checkpoint_store.is_free(target):
            with suppress(publish.AlreadyPublished):
                published = publish.publish(volume.outputs, target, files=stats.keys()).manifest
                note(f"Saved the model to {target.uri}")
                break
    assert published is not None
    record = {"version": PROVENANCE_VERSION, "run": task.run, **task.provenance, "digest": published.digest}
    record.pop(HANDOVER, None)
    earlier = task.provenance.get("metrics")
    record["metrics"] = (earlier if isinstance(earlier, dict) else {}) | metrics
    with suppress(Changed):  # The uploader has only the provenance of the start, so it never replaces one.
        text = json.dumps(record, indent=2) + "\n"
        target.put(PROVENANCE, text.encode(), expect=ABSENT if task.kind == "upload" or not task.provenance else None)
    volume.journal.record_model(Entry(stats, digests=published, published=target.uri))
    return {"model": target.uri, "model_digest": published.digest}


def _publish_logs(logs: Path, target: Store, result: dict[str, Any]) -> str | None:
    """Logs grow with each attempt, so they are overwritten. A launcher may still be writing its last lines."""
    if not manifest.paths_in(logs):
        return None
    before = publish.published(target)
    for entry in before.files if before else ():  # Get back the logs of a lost workspace.
        if entry.path != metrics_file.NAME and not (logs / entry.path).exists() and (blob := target.read(entry.path)):
            with suppress(OSError):
                files.write_atomic(logs / entry.path, blob.data)
    try:
        metrics_file.write(logs)
    except OSError as error:
        result["skipped"].append(f"logs/{metrics_file.NAME}: {files.explain(error)}")
    for _ in range(3):
        with suppress(SourceChanged):
            publish.publish(logs, target, replace=True)
            return target.uri
        time.sleep(1)
    raise MpiflowError("they kept changing during the upload")
