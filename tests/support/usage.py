"""Runs that used GPUs hours or months ago, and a stand-in for nvidia-smi."""

from datetime import UTC, datetime, timedelta

from mpiflow import MPIJob, Phase
from mpiflow.model.ledger import Ledger
from mpiflow.model.requests import Prepared, new_record

HOUR = timedelta(hours=1)


def past_run(name, start, *states, user="alice", gpus=2, phase=Phase.SUCCEEDED, **fields):
    """Its ranks spent an hour in each of the ledger's states. With `phase` Running, the last goes on."""
    job = MPIJob.from_dict({"name": "fit", "command": ["true"], "resources": {"gpus": gpus}, **fields})
    record = new_record(name, name, Prepared(job, {"backend": "local", "submission": "none"}, user), start)
    ledger, end = Ledger(), start + len(states) * HOUR
    for index, state in enumerate(states):
        ledger = ledger.enter(state, start + index * HOUR)
    record = record.with_attempt(step="training", launched=start, started=start)
    if not phase.final:
        return record.changed(ledger=ledger).in_phase(phase, start)
    record = record.with_attempt(step="over", ended=end, outcome=phase.lower())
    return record.changed(ledger=ledger.enter("idle", end)).in_phase(phase, end)


def store(home, *records):
    for record in records:
        (folder := home / "runs" / record.id).mkdir(parents=True)
        (folder / "record.json").write_text(record.to_json())


def ago(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def nvidia_smi(folder):
    """Puts a program of that name in the folder, and returns the file whose text it prints."""
    (program := folder / "nvidia-smi").write_text(f"#!/bin/sh\ncat '{folder}/percents'\n")
    program.chmod(0o755)
    return folder / "percents"
