"""Made-up records and logs, for what cannot be provoked without a cluster, a GPU or a fabric."""

from datetime import UTC, datetime

import pytest

from mpiflow.job import MPIJob
from mpiflow.model.record import Attempt, Change, Record
from mpiflow.model.status import LogLine, Phase, WorkerState

START = datetime(2026, 3, 1, 3, 0, tzinfo=UTC)


@pytest.fixture
def record():
    """Makes the record of a run with two workers of two ranks, whose attempt ended with the given facts."""

    def make(*facts, backend="kubernetes", **fields):
        job = MPIJob.from_dict({"name": "sft", "command": ["train"], "workers": 2, "slots_per_worker": 2, **fields})
        workers = [WorkerState(index=n, state="ended", name=f"sft-node-0-{n}", node=f"gpu-{n}") for n in range(2)]
        return Record(
            id="sft-abc",
            key="key",
            job=job,
            created=START,
            context={"backend": backend},
            history=(Change(time=START, attempt=1, phase=Phase.RUNNING),),
            attempts=(Attempt(number=1, not_before=START, facts=facts, workers=tuple(workers)),),
        )

    return make


@pytest.fixture
def log():
    """Makes a log from `(rank, text)` pairs, strings for the launcher's lines, and integers for seconds that pass."""

    def make(*entries, started=True, attempt=1):
        starts = [f"[mpiflow] start rank={rank} size=4 host=sft-node-0-{rank // 2}" for rank in range(4)]
        time, lines = START.timestamp(), []
        for entry in ["[mpiflow] launch", *(starts if started else []), *entries]:
            if isinstance(entry, int):
                time += entry
                continue
            rank, text = (None, entry) if isinstance(entry, str) else entry
            for line in text.split("\n"):
                time += 0.001
                lines.append(LogLine(time, attempt, rank, line))
        return lines

    return make
