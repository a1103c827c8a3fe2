"""What MLflow is told of a run: its parameters, tags and links, and how it ended. Pure."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from mpiflow.job import MPIJob, Tracking
from mpiflow.job.parameters import parameters
from mpiflow.model.record import Record
from mpiflow.model.status import Phase
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.tracking.curves import valid_key
from mpiflow_initializers.tracking.plan import OPERATION, Plan

_STATUS = {Phase.SUCCEEDED: "FINISHED", Phase.FAILED: "FAILED", Phase.CANCELLED: "KILLED"}
_MAX_PARAMS, _MAX_TEXT = 300, 500

Links = Sequence[tuple[str, str]]


def task(mode: Literal["open", "follow", "end"], to: Tracking, record: Record, links: Links) -> Task:
    """For `end`, the record is in its final phase."""
    plan = Plan(
        mode,
        url=to.mlflow,
        experiment=to.experiment or record.job.name,
        identity=f"{record.context.get('namespace', 'local')}/{record.id}/{record.incarnation}",
        created=record.created.timestamp(),
        run_id=record.tracking.run_id if record.tracking else None,
        params=params_of(record.job),
        tags=_tags(record, links),
        description=_description(record, links),
    )
    if mode == "end":
        final = record.metrics if record.phase is Phase.SUCCEEDED else {}
        ended = record.history[-1].time.timestamp()
        plan = replace(plan, ending=record.ending, status=_STATUS[record.phase], ended=ended, metrics=final)
    attempt = record.id, record.attempt.number, record.incarnation
    return Task("call", *attempt, secret=to.secret, operation=OPERATION, arguments={"plan": plan.to_json()})


def params_of(job: MPIJob) -> dict[str, str]:
    """Only what no retry can change, since MLflow's are fixed. The prefixes keep them apart from a script's own."""
    params = {"job.image": job.image, "job.workers": job.workers, "job.resume_from": job.resume_from}
    params |= {f"job.{name}": _location(source.uri) for name, source in job.sources.items()}
    for name, parameter in parameters(job).items():
        if name in job.env:
            params[f"env.{name}"] = parameter.shown()
        elif not re.fullmatch(r"arg\d+", name):  # With no name, nothing tells such a word from a password.
            params[f"args.{name.strip('-=')}"] = parameter.shown()
    given = [(valid_key(name), str(value)[:_MAX_TEXT]) for name, value in params.items() if value is not None]
    return dict(given[:_MAX_PARAMS])


def _location(uri: str) -> str | None:
    """Packed code has none, and a query may be a signature."""
    return None if uri.startswith(("embedded://", "upload://")) else uri.partition("?")[0]


def _tags(record: Record, links: Links) -> dict[str, str]:
    job, diagnosis, code = record.job, record.diagnosis, record.code
    tags = {
        **{f"label.{name}": value for name, value in job.labels.items()},
        **{f"origin.{name}": value for name, value in record.origin.items()},
        **{f"digest.{name}": staged.digest for name, staged in record.inputs.items()},
        **{"dashboard" if label == "Dashboard" else "pipeline": url for label, url in links},
        "run": record.id,
        "namespace": record.context.get("namespace"),
        "attempt": record.attempt.number,
        "restarts": record.restarts,
        "ranks": job.world_size,
        "gpus": record.attempt.gpus,
        "checkpoint": record.collection.checkpoint,
        "model": record.collection.model,
        "model_digest": record.collection.model_digest,
        "logs": record.collection.logs,
        "registered": record.registration and record.registration.reference,
        # A summary may quote the log. An empty value replaces an earlier attempt's.
        "failure": diagnosis.kind if diagnosis else "" if record.attempt.number > 1 else None,
    }
    ours = {valid_key(f"mpiflow.{name}"): value for name, value in tags.items()}
    ours |= {"mlflow.user": record.submitted_by or None, "mlflow.source.git.commit": code.commit if code else None}
    return {name: str(value) for name, value in ours.items() if value is not None}


def _description(record: Record, links: Links) -> str:
    """MLflow shows this as Markdown at the top of the run's page."""
    lines = [f"[{re.sub(r'[][<>]', '', label)}](<{url}>)" for label, url in links]
    if model := record.collection.model:
        lines.append(f"Model: `{model}`")
    if record.registration and record.registration.reference:
        lines.append(f"Registered as `{record.registration.reference}`")
    return "\n\n".join([*lines, f"Report: {record.command('report')}"])
