"""The tasks that an attempt needs, and what their results mean."""

import re
from datetime import UTC, datetime
from typing import Any

from mpiflow.backends.base import Base
from mpiflow.job import Checkpoints, MPIJob, Source, input_names
from mpiflow.launch.command import plain_env
from mpiflow.lifecycle import completion, handover
from mpiflow.model.record import NOT_COLLECTED, SCORING_LABEL, Recollection, Record
from mpiflow.model.status import Collection, Packages, StagedInput
from mpiflow_initializers.tasks.spec import HANDOVER, JOB_NOT_STORED, Task

NO_MODEL = "The run left no model"


def stage(source: Source, secret: str | None, run: str = "", staged: StagedInput | None = None) -> Task:
    """An input that the run has staged before stays pinned to that content. `secret` is the job's."""
    return Task(
        "stage",
        run=run,
        uri=staged.source if staged else source.uri,
        digest=staged.digest if staged else source.digest,
        include=source.include,
        exclude=source.exclude,
        secret=source.secret or secret,
        shared_secret=not source.secret,
    )


def inputs_by_task(job: MPIJob) -> dict[str, str]:
    """A task's name is part of a Job's, which has no room for the name of an entry of `inputs`."""
    return {name if name in input_names.OWN_FIELDS else f"input{index}": name for index, name in enumerate(job.sources)}


def before_launch(record: Record) -> dict[str, Task]:
    job = record.job
    sources = job.sources
    tasks = {
        task: stage(sources[name], job.secret, record.id, record.inputs.get(name))
        for task, name in inputs_by_task(job).items()
    }
    if job.requirements and not awaits_code(record):
        tasks["requirements"] = _install(record)
    if job.checkpoints.to or job.resume_from:
        tasks["restore"] = Task("restore", resume_from=job.resume_from, **_store(record, job.checkpoints))
    return tasks


def awaits_code(record: Record) -> bool:
    """Whether the requirements are a file in code that has yet to be staged."""
    return isinstance(record.job.requirements, str) and "code" not in record.inputs


def _install(record: Record) -> Task:
    job, program = record.job, record.job.command[0]
    arguments = {
        "requirements": job.requirements,
        "code": record.inputs["code"].path if isinstance(job.requirements, str) else None,
        "python": program if re.fullmatch(r"(/.*/)?python[\d.]*", program) else "python",
        "pip_env": {name: value for name, value in plain_env(job).items() if name.startswith("PIP_")},
        **({"sagemaker": True} if job.sagemaker else {}),
    }
    return Task("install", run=record.id, arguments=arguments)


def with_packages(record: Record, value: dict[str, Any]) -> Record:
    replaced = (f"requirements: The ranks get another build in place of {each}." for each in value.get("replaced", ()))
    return record.changed(packages=Packages.from_known(value)).with_warning(*replaced)


def upload(record: Record) -> Task:
    return Task("upload", provenance=_provenance(record), **_store(record, record.job.checkpoints))


def collect(record: Record, checkpoints: Checkpoints) -> Task:
    succeeded = record.attempt.outcome == "succeeded"
    provenance = _provenance(record) | ({HANDOVER: handover.plan(record, checkpoints)} if checkpoints.to else {})
    return Task("collect", succeeded=succeeded, provenance=provenance, **_store(record, checkpoints))


def store_for(record: Record, asked: Recollection) -> Checkpoints:
    """Raises `InvalidJob` if what was asked for is no valid store."""
    changes = asked.model_dump(include={"to", "keep", "secret"}, exclude_none=True)
    return record.job.merged({"checkpoints": changes}).checkpoints


def staged_input(backend: Base, workspace: str | None, value: dict[str, Any]) -> StagedInput:
    return StagedInput.from_known({**value, "uri": backend.locate(workspace, value["path"])})


def with_collection(record: Record, backend: Base, value: dict[str, Any]) -> Record:
    def located(place: str | None) -> str | None:
        in_workspace = place and not place.startswith("/") and "://" not in place
        return backend.locate(record.job.workspace, place) if place and in_workspace else place

    metrics = {**record.metrics, **(value.get("metrics") or {})}
    places = {name: located(value.get(name)) for name in ("checkpoint", "model", "logs")}
    checkpoints = [
        {**saved, "uri": (uri := located(saved["uri"])), "in_store": uri == saved["uri"]}
        for saved in value.get("checkpoints", ())
    ]
    collection = Collection.from_known({**value, **places, "checkpoints": checkpoints, "metrics": metrics})
    warnings = [*value.get("warnings", ())]
    if not collection.checkpoint:
        warnings += [f"Not a complete checkpoint: {why}" for why in collection.skipped[:3]]
    trains = not record.job.manifest and not SCORING_LABEL.items() <= record.job.labels.items()
    if trains and record.attempt.outcome == "succeeded" and not collection.model:
        newest = f" Its newest checkpoint is {collection.checkpoints[0].name}." if collection.checkpoints else ""
        warnings.append(f"{NO_MODEL}: nothing in $MPIFLOW_OUTPUT, and none beside its checkpoints.{newest}")
    standing = tuple(warning for warning in record.warnings if not warning.startswith((NOT_COLLECTED, JOB_NOT_STORED)))
    record = record.changed(collection=collection, metrics=collection.metrics, collect_error=None, warnings=standing)
    record = record.changed(live_checkpoints=()).with_warning(*warnings)
    if (note := value.get("note")) and note not in (each.text for each in record.notes):
        record = record.with_note(note, datetime.now(UTC))
    return completion.collection_incomplete(record, value["unsaved"]) if value.get("unsaved") else record


def _store(record: Record, checkpoints: Checkpoints) -> dict[str, Any]:
    best = {"best_metric": checkpoints.best.metric, "best_mode": checkpoints.best.mode} if checkpoints.best else {}
    return {
        "run": record.id,
        "attempt": record.attempt.number,
        "incarnation": record.incarnation,
        "world_size": record.job.world_size,
        "to": checkpoints.to,
        "keep": checkpoints.keep,
        "secret": checkpoints.secret or record.job.secret,
        **best,
    }


def _provenance(record: Record) -> dict[str, Any]:
    attempts = [
        attempt.model_dump(mode="json", include={"number", "started", "ended", "outcome", "preemptions"})
        | {"failure": attempt.diagnosis.kind if attempt.diagnosis else None}
        for attempt in record.attempts
    ]
    digests = [attempt.image_digest for attempt in record.attempts if attempt.image_digest]
    return {
        "run": record.id,
        "job": record.job.to_dict(),
        "submitted_by": record.submitted_by,
        "origin": record.origin,
        "image_digest": digests[-1] if digests else None,
        "inputs": {name: {"source": staged.source, "digest": staged.digest} for name, staged in record.inputs.items()},
        "code": record.code.model_dump() if record.code else None,
        "packages": record.packages.installed if record.packages else None,
        "metrics": record.metrics,
        "attempts": attempts,
    } | ({"earlier_attempts": record.earlier_attempts.model_dump()} if record.earlier_attempts else {})
