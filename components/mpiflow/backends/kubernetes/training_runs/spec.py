"""A client's requests as a TrainingRun's spec. Pure."""

import hashlib
import json
import secrets

from mpiflow.backends.kubernetes.api.objects import TRAINING_RUN, Object
from mpiflow.backends.kubernetes.render.common import new_object, run_labels
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared, Request


def render_run(record: Record, request: Request, namespace: str) -> Object:
    """The TrainingRun of a new record."""
    prepared = Prepared(record.job, record.context, record.submitted_by, record.warnings)
    git = record.git.model_dump(include={"commit", "dirty"}) if record.git else None
    spec = with_request({"key": record.key, "git": git, **_submitted(prepared)}, record, request)
    labels = run_labels(record.changed(origin=spec.get("origin", {})))
    return new_object(TRAINING_RUN, record.id, namespace, labels, None, spec=_without_blanks(spec))


def with_request(spec: Object, record: Record, request: Request, user: str = "") -> Object:
    """`record` is the run as the client sees it. Fields of a later release stay."""
    spec = dict(spec)
    if prepared := request.retry:
        unchanged = prepared.job == record.job and job_digest(spec) == record.job_digest and not record.refusal
        kept = {"job": spec["job"]} if unchanged else {}  # So that a run from Git does not drift from it.
        spec |= _submitted(prepared) | kept | {"submission": record.submission + 1, "cancel": None}
    if claim := request.claim:
        spec |= {"owner": claim.owner, "origin": {**spec.get("origin", {}), **claim.origin}, "lease": None}
    if request.lease:
        spec["lease"] = {"seconds": request.lease.total_seconds(), "renewal": secrets.token_hex(4)}
    if request.cancel is not None:
        spec["cancel"] = _without_blanks({"reason": request.cancel, "by": user})
    if request.trial:
        spec["sweep"] = {"name": request.trial.sweep, "parallel": request.trial.parallel}
    if request.collect:
        spec["collect"] = request.collect.model_dump(include={"id", "to", "keep", "secret"}, exclude_none=True)
    if request.register:
        spec["register"] = request.register.request()
    return _without_blanks(spec)


def job_digest(spec: Object) -> str:
    """For a spec as the API server gives it."""
    return hashlib.sha256(json.dumps(spec["job"], sort_keys=True).encode()).hexdigest()[:16]


def _submitted(prepared: Prepared) -> Object:
    preflight = {"summary": prepared.context.get("checks", ""), "warnings": list(prepared.warnings)}
    return {"job": prepared.job.to_dict(), "submittedBy": prepared.submitted_by, "preflight": preflight}


def _without_blanks(fields: Object) -> Object:
    """An empty `cancel` still cancels."""
    return {key: value for key, value in fields.items() if value or (key == "cancel" and value is not None)}
