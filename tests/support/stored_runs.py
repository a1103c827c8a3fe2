"""Ended local runs that never ran, for tests that need many runs, or old ones."""

from datetime import UTC, datetime, timedelta

from mpiflow import MPIJob, Phase
from mpiflow.model import requests
from mpiflow.model.record import run_name
from mpiflow.model.status import Diagnosis


def stored_run(client, key, phase=Phase.SUCCEEDED, *, ago=timedelta(), took=timedelta(), record=None, **job):
    """Stores it, and gives its name. `record` has fields for its record."""
    prepared = client.backend.prepare(MPIJob.from_dict({"name": "sft", "command": "true", **job}))
    ended = datetime.now(UTC) - ago
    made = requests.new_record(run_name(prepared.job.name, key), key, prepared, ended - took)
    diagnosis = None if phase == Phase.SUCCEEDED else Diagnosis(kind="application-error", summary="rank 0 exited 3")
    made = made.in_phase(phase, ended).with_attempt(step="over").changed(diagnosis=diagnosis, **record or {})
    (folder := client.backend.home / "runs" / made.id).mkdir(parents=True)
    (folder / "record.json").write_text(made.to_json())
    return made.id
