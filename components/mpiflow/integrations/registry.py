"""What a model registry is told of a run's model."""

import json
import math
from dataclasses import asdict
from itertools import islice

from mpiflow.errors import BadInput
from mpiflow.model.record import Record, Registering
from mpiflow.model.status import Phase
from mpiflow_initializers import workspace
from mpiflow_initializers.registries.version import Version
from mpiflow_initializers.tasks.spec import Task

MAX_METRICS = 50
_MAX_KEY = 200
_MAX_VALUE = 2000


def task(record: Record, asked: Registering) -> Task:
    """As a task it has the run's network and the registry's Secret, and the controller needs neither."""
    version = json.dumps(asdict(_version(record, asked)))
    arguments = {"to": asked.to, "kind": asked.kind, "version": version, "request": asked.id}
    return Task("call", operation="register", arguments=arguments, secret=asked.secret)


def model_of(record: Record) -> tuple[str, str]:
    """The URI and digest to register. Raises `BadInput` unless the run has a model that outlasts it."""
    run, model, digest = record.id, record.collection.model, record.collection.model_digest
    if record.phase.final and record.phase != Phase.SUCCEEDED:
        raise BadInput(f"{run} is {record.phase}, so it has no model to register. See {record.command('status')}.")
    if not model or not digest or record.collection.only_results:
        raise BadInput(f"{run} left no model to register. The command must write its model to $MPIFLOW_OUTPUT.")
    if model.endswith(f"/{workspace.output(run)}"):
        raise BadInput(
            f"The model of {run} is only in its workspace, which goes when the run is deleted or pruned. "
            f"Copy it to a store first: {record.command('collect')[:-1]} --to s3://BUCKET/FOLDER`."
        )
    scheme, _, rest = model.partition("://")
    return (f"file://{model}" if not rest else f"s3://{rest}" if scheme == "s3a" else model), digest


def _version(record: Record, asked: Registering) -> Version:
    uri, digest = model_of(record)
    metrics = {**asked.metrics, **record.metrics, **asked.metrics}  # Those that were asked for come first, and win.
    numbers = ((name, value) for name, value in metrics.items() if value is not None and math.isfinite(value))
    same_server = record.job.tracking is not None and record.job.tracking.mlflow == asked.to
    return Version(
        name=asked.name,
        run=record.id,
        uri=uri,
        digest=digest,
        description=f"The model of the mpiflow run {record.id}.",
        author=record.submitted_by,
        namespace=record.context.get("namespace", ""),
        format=record.collection.model_format,
        storage_secret=(record.recollection and record.recollection.secret) or record.job.store_secret,
        metrics={name[:_MAX_KEY]: value for name, value in islice(numbers, MAX_METRICS)},
        lineage=_lineage(record, uri),
        mlflow_run=record.tracking.run_id if record.tracking and same_server else None,
        link=record.origin.get("report") if len(record.origin.get("report", "")) <= 500 else None,
    )


def _lineage(record: Record, uri: str) -> dict[str, str]:
    """Neither the command nor the variables: they may hold tokens. The stored job has them."""
    job, code = record.job, record.code
    facts = {
        "job": job.name,
        "job_file": f"{uri.rpartition('/')[0]}/job/job.yaml",
        "namespace": record.context.get("namespace"),
        "submitted_by": record.submitted_by,
        "image": job.image,
        "image_digest": next((each.image_digest for each in reversed(record.attempts) if each.image_digest), None),
        "commit": code and code.commit and f"{code.commit}{'-dirty' if code.dirty else ''}",
        "tracking": record.tracking.url if record.tracking else None,
        "resumed_from": job.resume_from,
        **{f"origin.{key}": value for key, value in record.origin.items() if key.isidentifier()},
    }
    for name, staged in record.inputs.items():
        facts |= {f"input.{name}.source": staged.source, f"input.{name}.digest": staged.digest}
    return {key[:_MAX_KEY]: value[:_MAX_VALUE] for key, value in facts.items() if value}
