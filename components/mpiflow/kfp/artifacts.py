"""KFP artifacts that point at data. KFP copies every artifact into each step that takes it, so none holds any."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp import dsl

from mpiflow.job import MPIJob, Source, from_form, parse_source
from mpiflow.kfp.runtime import on_server
from mpiflow.model.record import Record
from mpiflow.model.status import Collection
from mpiflow.run import Run
from mpiflow.workflows.step_inputs import Reference

VERSION = 1
STORE_SECRET = "mpiflow-kfp-store"
"""Holds the address and credentials of KFP's own store."""


def point(artifact: dsl.Artifact, uri: str | None, **details: Any) -> None:
    """An empty `uri` says that there is no such data."""
    artifact.metadata.update(
        {"uri": uri or "", **{name: value for name, value in details.items() if value is not None}}
    )
    write(artifact, json.dumps({"version": VERSION, **artifact.metadata}, indent=2))


def target(artifact: dsl.Artifact | None) -> str:
    """Where an artifact's data is. One from another component holds its data itself."""
    if artifact is None:
        return ""
    if ours := Reference.parse(artifact.metadata):
        return ours.location() if ours.run or ours.pointer else ours.uri
    scheme, _, rest = str(artifact.uri).partition("://")
    # `minio` is KFP's name for its own S3 store. A query holds settings for KFP's client.
    return f"s3://{rest.partition('?')[0]}" if scheme in ("minio", "s3") else str(artifact.uri)


def as_input(artifact: dsl.Artifact, wanted: Source) -> Source:
    """An artifact as an input. `wanted` has its address, with the job's globs and Secret."""
    if ours := Reference.parse(artifact.metadata):
        return ours.as_input(wanted)
    if on_server() and artifact.uri.startswith("minio://") and not wanted.secret:
        return wanted.model_copy(update={"secret": STORE_SECRET})  # With none, the bucket would be looked for at AWS.
    return wanted


def source_of(artifact: dsl.Artifact | None, text: str) -> Source | None:
    """A parameter that takes an artifact or a source, where there is no job."""
    if artifact is not None and (uri := target(artifact)):
        return as_input(artifact, parse_source(uri))
    return parse_source(text) if text else None


def job_with(form: Mapping[str, Any], **given: dsl.Artifact | None) -> MPIJob:
    """The form's job, with these artifacts in place of its inputs."""
    uris = {name: uri for name, artifact in given.items() if (uri := target(artifact))}
    job = from_form(**form, **{f"{name}.uri": uri for name, uri in uris.items()})
    return job.merged({name: as_input(given[name], job.merged({name: uri}).inputs[name]) for name, uri in uris.items()})


def download(artifact: dsl.Artifact, folder: str | os.PathLike[str] | None = None) -> Path:
    """The files of an artifact, for a step of your own. One of mpiflow's is fetched and verified first."""
    ours = Reference.parse(artifact.metadata)
    return ours.download(Path(folder) if folder else None) if ours else Path(artifact.path)


def point_at_model(artifact: dsl.Model, run: Run, left: Collection, secret: str | None = None) -> None:
    record = run.record()
    store = store_of(record, secret) if left.model else {}
    point(artifact, left.model, digest=left.model_digest, checkpoint=left.checkpoint, run=run.id, **store)


def store_of(record: Record, secret: str | None = None) -> dict[str, str | None]:
    """What a later step needs to read a run's store."""
    secret = secret or record.job.checkpoints.secret
    return {"secret": secret, "namespace": record.context.get("namespace")} if secret else {}


def log_metrics(artifact: dsl.Metrics, metrics: Mapping[str, float | None]) -> None:
    for name, value in metrics.items():
        if value is not None:
            artifact.log_metric(name, value)


def write_reports(run: Run, report: dsl.HTML, summary: dsl.Markdown) -> None:
    write(report, run.report_html())
    write(summary, run.report_markdown())


def write(artifact: dsl.Artifact, text: str) -> None:
    Path(artifact.path).write_text(text, encoding="utf-8", errors="replace")
