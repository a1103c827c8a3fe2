"""Reads a job that someone is writing in a form, where the process that reads it may not be theirs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from mpiflow.diagnosis.text import count
from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob, Source, user_manifest, yaml_document
from mpiflow.job.launchers import filled
from mpiflow.job.patches import dig
from mpiflow.job.problems import FieldPath, Mistake, Position, invalid_job
from mpiflow.model.quota import Advice
from mpiflow.model.requests import FIXED, MAY_CHANGE
from mpiflow_initializers.staging.archive import UPLOAD

_NO_PATHS = "The dashboard cannot see your machine's files. Use an s3:// or pvc:// URI."


def refuse_paths(job: MPIJob) -> None:
    """A path would be the server's. The message leaves it out, since it has been resolved there."""
    places: dict[FieldPath, str | None] = dict(_source_uris(dict(job), ()))
    places |= {("checkpoints", "to"): job.checkpoints.to, ("workspace",): job.workspace}
    if "/" in (job.resume_from or ""):
        places["resume_from",] = job.resume_from
    paths = [field for field, uri in places.items() if uri and (uri.startswith(("/", "file:")) or "://" not in uri)]
    if paths:
        raise invalid_job(Mistake(Position(), field, _NO_PATHS) for field in paths)


def refuse_fixed_fields(overrides: Iterable[str]) -> None:
    """Before a retry's overrides are read, since a launch line among them could name a file of the server's."""
    fields = [each.partition("=")[0].strip() for each in overrides]
    if fixed := [field for field in fields if field and field.partition(".")[0] not in MAY_CHANGE]:
        raise invalid_job(Mistake(Position(), (field,), FIXED) for field in fixed)


def explanations(job: MPIJob) -> Iterator[Advice]:
    """What a form would not show: what became of a launch line, and whose code an upload is."""
    if line := job.translated_from:
        ranks = f"{count(job.world_size, 'rank')} on {count(job.workers, 'worker')}"
        yield Advice(field="command", level="info", message=f"mpiflow starts {ranks}, in place of {line.launcher}.")
    if job.code and job.code.uri.startswith(UPLOAD):
        message = "This is the code that an earlier run uploaded. To run a newer version, give its folder or its URI."
        yield Advice(field="code.uri", level="info", message=message)


def with_launch_line(job: MPIJob, *, read_files: bool) -> dict[str, Any] | None:
    """The job's data with its launch line in place of the translation, if that gives the same job."""
    if not job.translated_from:
        return None
    filled.undo(data := job.to_dict() | {"command": job.translated_from.line})
    data = {field: value for field, value in data.items() if value != {} or field in ("rdma", "sagemaker")}
    with suppress(InvalidJob):
        return data if MPIJob.from_dict(data, read_files=read_files) == job else None
    return None


def as_written(text: str) -> dict[str, Any] | None:
    """The data of a job file that may be invalid. None if it has none."""
    with suppress(InvalidJob):
        if user_manifest.looks_like_user_manifest(text):
            return {"manifest": user_manifest.only_job(text, "job")}
        if isinstance(data := yaml_document.parse(text, "job").data, Mapping):
            return {str(key): value for key, value in data.items()}
    return None


def size_of(data: Mapping[str, Any] | None) -> MPIJob | None:
    """A job of the same size, nodes and queue as an invalid one, if those fields are valid."""
    sections = {"resources": ("gpus", "gpu_resource"), "scheduling": ("queue", "gang", "node_selector")}
    fields = {f"{name}.{key}": dig(data, name, key) for name, keys in sections.items() for key in keys}
    with suppress(InvalidJob):
        return MPIJob.from_dict(
            {
                "name": "draft",
                "command": ["true"],
                "workers": dig(data, "workers"),
                "timeout": dig(data, "timeout"),
                **fields,
            }
        )
    return None


def _source_uris(fields: Mapping[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    for name, value in fields.items():
        if isinstance(value, Source):
            yield (*path, name, "uri"), value.uri
        elif isinstance(value, dict):
            yield from _source_uris(value, (*path, name))
