"""A local run's metrics, from the ranks to the series and the store."""

import json

import pytest

from mpiflow import Client
from mpiflow.errors import BadInput
from support.local_runs import mpiflow_json, python_job

TRAINING = """
    import json, os, signal, sys
    restarted = os.path.exists(sys.argv[1])
    for step in range(90_000, 100_000) if restarted else range(90_000):
        print(json.dumps({"step": step, "loss": 99 if step == 30_001 else 1 / (step + 1)}), "x" * 600, sep="\\n")
    if not restarted:
        open(sys.argv[1], "w").close()
        sys.stdout.flush()
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_spike_survives_a_rotated_log_and_a_restart_and_the_store_has_every_point(tmp_path):
    store = tmp_path / "store"
    job = python_job(TRAINING, str(tmp_path / "restarted"), workers=1, checkpoints={"to": str(store)})
    run = Client.local(tmp_path / "home").submit(job)
    assert run.wait().restarts == 1

    loss = run.series("loss")

    assert not any('"step": 30001' in line.text for line in run.logs(attempt=1))
    assert (loss.axis, loss.printed, loss.points[0], loss.points[-1]) == ("step", 100_000, (0, 1), (99_999, 1e-5))
    assert (30_001, 99) in loss.points
    assert 250 < len(loss.points) <= 1000
    assert loss.attempts == tuple(1 if step < 90_000 else 2 for step, _ in loss.points)
    rows = [json.loads(line) for line in (store / run.id / "logs/metrics-v1.jsonl").read_text().splitlines()]
    assert [row["metrics"]["step"] for row in rows] == list(range(100_000))
    assert rows[30_001] == {"attempt": 1, "rank": 0, "metrics": {"step": 30_001, "loss": 99}}
    assert mpiflow_json("verify", store / run.id / "logs")["ok"]
    with pytest.raises(BadInput, match="Choose one of: loss"):
        run.series("lost")
