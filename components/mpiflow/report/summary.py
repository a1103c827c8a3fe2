"""A run as a row of a list."""

from mpiflow.model.listing import RunSummary
from mpiflow.model.record import Record
from mpiflow.report.status import activity


def summary_of(record: Record, namespace: str) -> RunSummary:
    status, over = record.status(), record.phase.final
    return RunSummary.from_known(
        dict(status)
        | {
            "kind": "TrainingRun",
            "namespace": namespace,
            "detail": activity(status, 400) if status.diagnosis or status.detail else "",
            "failure_kind": status.diagnosis and status.diagnosis.kind,
            "cancelling": record.cancel is not None and not over,
            "workers": record.job.workers,
            "workers_running": 0 if over else sum(worker.state == "running" for worker in status.workers),
            "gpus": record.attempt.gpus,
            "ended": status.since if over else None,
        }
    )
