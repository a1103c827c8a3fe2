"""A TrainingRun's status: the whole record for mpiflow, and a summary for kubectl and other tools. Pure."""

from datetime import datetime

from mpiflow.backends.kubernetes.api.objects import Object, condition, dig, name_of, uid_of
from mpiflow.model.record import Record
from mpiflow.model.status import Phase

_FIELDS = {
    *("phase", "detail", "since", "finished", "queue", "attempt", "restarts", "workers", "gpus", "submittedBy"),
    *("cancelledBy", "metrics", "checkpoint", "model", "diagnosis", "warnings", "problems", "settled"),
    "trackingUrl",
    *("goodput", "gpuHours", "code", "registration"),
}
_REGISTRATION = {"state", "to", "name", "version", "reference"}


def stored_record(item: Object) -> Record | None:
    """None until the controller has seen the run."""
    if not (text := dig(item, "status", "record")):
        return None
    run = name_of(item)
    remedy = f"Remove the run with `kubectl delete trainingrun {run}`; what is in its checkpoint store stays."
    record = Record.parse(text, run, remedy)
    return with_identity(record.changed(stored_until=record.history[-1].time), item)


def with_identity(record: Record, item: Object) -> Record:
    return record.changed(revision=item["metadata"]["resourceVersion"], uid=uid_of(item), permanent=is_permanent(item))


def is_permanent(item: Object) -> bool:
    """A run with no key is never deleted automatically: a GitOps tool would make it again, and so train it again."""
    return not dig(item, "spec", "key")


def is_settled(item: Object) -> bool:
    """The run is over and cleaned up, and nothing has been asked of it since."""
    status = item.get("status", {})
    return bool(status.get("settled")) and status.get("observedGeneration") == item["metadata"]["generation"]


def has_pending_retry(item: Object, record: Record) -> bool:
    """The spec asks for a new attempt, which the record has yet to get. A cancel holds it back."""
    return item["spec"].get("submission", 1) > record.submission and "cancel" not in item["spec"]


def render_status(item: Object, record: Record, now: datetime, *, settled: bool = False) -> Object:
    """`record` has taken in `item`'s spec. Fields and conditions of a later release stay."""
    run, why, generation = record.status(), record.diagnosis, item["metadata"]["generation"]
    refusal = record.refusal
    detail = run.detail if not why else why.summary if why.kind == "cancelled" else f"{why.summary} ({why.kind})"
    detail = refusal.message if refusal and not record.accepted else detail
    summary = {
        "phase": run.phase.value,
        "detail": " ".join(detail.split())[:1000],
        "since": _time(run.since),
        "finished": _time(run.since) if run.phase.final else None,
        "queue": run.queue,
        "attempt": run.attempt,
        "restarts": run.restarts,
        "goodput": run.goodput if run.phase.final else None,  # A live run's would be stale between writes.
        "gpuHours": run.gpu_hours if run.phase.final else None,
        "workers": record.job.workers if record.accepted else None,
        "gpus": record.attempt.gpus if record.accepted else None,
        "submittedBy": record.submitted_by,
        "cancelledBy": record.cancelled_by,
        "metrics": {name: value for name, value in list(run.metrics.items())[:100] if value is not None},
        "checkpoint": run.checkpoint,
        "model": run.model,
        "trackingUrl": run.tracking and run.tracking.url,
        "registration": run.registration and run.registration.model_dump(include=_REGISTRATION, exclude_none=True),
        "code": run.code and run.code.model_dump(exclude_none=True),
        "diagnosis": why and {"kind": why.kind, "summary": why.summary, "nextStep": why.next_step},
        "warnings": [text[:1000] for text in run.warnings],
        "problems": [problem._asdict() for problem in refusal.problems] if refusal else None,
        "settled": settled or None,
    }
    ours = [_condition(item, *each, now) for each in _conditions(record, detail)]
    types = {each["type"] for each in ours}
    others = [each for each in dig(item, "status", "conditions") or () if each["type"] not in types]
    waits = has_pending_retry(item, record)
    return {
        **{key: value for key, value in item.get("status", {}).items() if key not in _FIELDS},
        **{key: value for key, value in summary.items() if value not in (None, "", [], {})},
        "observedGeneration": dig(item, "status", "observedGeneration") or 0 if waits else generation,
        "conditions": [*ours, *others],
        "record": record.to_json(),
    }


def _conditions(record: Record, detail: str) -> list[tuple[str, bool, str, str]]:
    phase, refusal, why = record.phase, record.refusal, record.diagnosis
    failed = phase in (Phase.FAILED, Phase.CANCELLED)
    return [
        ("Accepted", not refusal, refusal.code if refusal else "accepted", refusal.message if refusal else ""),
        ("Running", phase == Phase.RUNNING, phase.value, ""),
        ("Complete", phase == Phase.SUCCEEDED, phase.value, ""),
        ("Failed", failed, why.kind if why else phase.value, detail if failed else ""),
    ]


def _condition(item: Object, name: str, holds: bool, reason: str, message: str, now: datetime) -> Object:
    unchanged = condition(item, name, status=str(holds))
    return {
        "type": name,
        "status": str(holds),
        "reason": reason.title().replace("-", ""),
        "message": message,
        "observedGeneration": item["metadata"]["generation"],
        "lastTransitionTime": unchanged["lastTransitionTime"] if unchanged else _time(now),
    }


def _time(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
