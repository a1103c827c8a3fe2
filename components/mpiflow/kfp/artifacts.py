"""KFP artifacts as references. They hold no data, because KFP copies an artifact into every step that takes it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp import dsl

from mpiflow.job import MPIJob, Source, input_names, parse_source
from mpiflow.kfp.parameter_substitution import sent_artifacts
from mpiflow.kfp.run_form import read_job
from mpiflow.kfp.runtime import on_server
from mpiflow.model.record import Record
from mpiflow.model.status import Registration
from mpiflow.run import Run
from mpiflow.workflows.step_inputs import Reference

VERSION = 1
STORE_SECRET = "mpiflow-kfp-store"
"""Holds the address and credentials of KFP's own store."""
_SECTION_LINKS = re.compile(r'<nav\b.*?</nav>|<a href="#.*?</a>', re.DOTALL)


def set_reference(artifact: dsl.Artifact, uri: str | None, **details: Any) -> None:
    """Points the artifact at `uri`. An empty `uri` means that there is no data."""
    artifact.metadata.update(
        {"uri": uri or "", **{name: value for name, value in details.items() if value is not None}}
    )
    write(artifact, json.dumps({"version": VERSION, **artifact.metadata}, indent=2))


def data_uri(artifact: dsl.Artifact | None) -> str:
    """The URI of an artifact's data: what a reference points at, or else the artifact's own URI."""
    if artifact is None:
        return ""
    if reference := Reference.parse(artifact.metadata):
        return reference.location() if reference.run or reference.pointer else reference.uri
    scheme, _, rest = str(artifact.uri).partition("://")
    # `minio` is KFP's name for its own S3 store. A query holds settings for KFP's client.
    return f"s3://{rest.partition('?')[0]}" if scheme in ("minio", "s3") else str(artifact.uri)


def as_input(artifact: dsl.Artifact, wanted: Source) -> Source:
    """Converts an artifact to a job's input. `wanted` has the artifact's URI and the job's globs and Secret."""
    if reference := Reference.parse(artifact.metadata):
        return reference.as_input(wanted)
    if on_server() and artifact.uri.startswith("minio://") and not wanted.secret:
        return wanted.model_copy(update={"secret": STORE_SECRET})  # Otherwise the request would go to AWS.
    return wanted


def to_source(artifact: dsl.Artifact | None, text: str) -> Source | None:
    """The source for a step that takes either an artifact or text, and has no job."""
    if artifact is not None and (uri := data_uri(artifact)):
        return as_input(artifact, parse_source(uri))
    return parse_source(text) if text else None


def build_job(form: Mapping[str, Any], **given: dsl.Artifact | None) -> MPIJob:
    """Builds the job from a step's parameters, with these artifacts in place of its inputs."""
    if sent := sent_artifacts():
        inputs = json.loads(form["inputs"])
        given |= {input_names.of_entry(key): sent[it] for key, it in inputs.items() if str(it) in sent}
        form = {**form, "inputs": {key: it for key, it in inputs.items() if str(it) not in sent}}
    uris = {name: uri for name, artifact in given.items() if (uri := data_uri(artifact))}
    job = read_job({**form, **{f"{input_names.field(name)}.uri": uri for name, uri in uris.items()}})
    wanted = job.merged({input_names.field(name): uri for name, uri in uris.items()}).sources
    return job.merged({input_names.field(name): as_input(given[name], wanted[name]) for name in uris})


def download(artifact: dsl.Artifact, folder: str | os.PathLike[str] | None = None) -> Path:
    """The path of an artifact's files, for a step of your own. A reference is downloaded and verified first."""
    reference = Reference.parse(artifact.metadata)
    return reference.download(Path(folder) if folder else None) if reference else Path(artifact.path)


def store_access(record: Record, secret: str | None = None) -> dict[str, str | None]:
    """What a later step needs to read a run's store."""
    return {"secret": secret or record.job.store_secret, "namespace": record.context.get("namespace")}


def registration_details(registration: Registration | None) -> dict[str, Any]:
    """For a model artifact's metadata."""
    return {"registration": registration.model_dump(mode="json", exclude_none=True)} if registration else {}


def log_metrics(artifact: dsl.Metrics, metrics: Mapping[str, float | None]) -> None:
    for name, value in metrics.items():
        if value is not None:
            artifact.log_metric(name, value)


def write_report(run: Run, report: dsl.HTML) -> None:
    # KFP's UI shows this as a frame's `srcdoc`, where a link to a section loads the UI's own page over the report.
    write(report, _SECTION_LINKS.sub("", run.report_html()))


def write_reports(run: Run, report: dsl.HTML, summary: dsl.Markdown) -> None:
    write_report(run, report)
    link = f"\n[Open the run in the dashboard]({url})\n" if (url := run.dashboard_url()) else ""
    write(summary, run.report_markdown() + link)


def write(artifact: dsl.Artifact, text: str) -> None:
    Path(artifact.path).write_text(text, encoding="utf-8", errors="replace")
