"""KFP artifacts that point at data. KFP copies every artifact into each step that takes it, so none holds any."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kfp import dsl

from mpiflow.run import Run
from mpiflow.status import Collection

VERSION = 1


def point(artifact: dsl.Artifact, uri: str | None, **details: Any) -> None:
    """An empty `uri` says that there is no such data."""
    artifact.metadata.update(
        {"uri": uri or "", **{name: value for name, value in details.items() if value is not None}}
    )
    write(artifact, json.dumps({"version": VERSION, **artifact.metadata}, indent=2))


def target(artifact: dsl.Artifact | None) -> str:
    """Where an artifact's data is. One from another component holds its data itself."""
    return "" if artifact is None else str(artifact.metadata.get("uri", artifact.uri))


def point_at_model(artifact: dsl.Model, run: Run, left: Collection) -> None:
    point(artifact, left.model, digest=left.model_digest, checkpoint=left.checkpoint, run=run.id)


def log_metrics(artifact: dsl.Metrics, metrics: Mapping[str, float | None]) -> None:
    for name, value in metrics.items():
        if value is not None:
            artifact.log_metric(name, value)


def write_reports(run: Run, report: dsl.HTML, summary: dsl.Markdown) -> None:
    write(report, run.report_html())
    write(summary, run.report_markdown())


def write(artifact: dsl.Artifact, text: str) -> None:
    Path(artifact.path).write_text(text, encoding="utf-8", errors="replace")
