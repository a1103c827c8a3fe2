"""A local run's metrics, from the ranks to the series and the store."""

import json

import pytest

from mpiflow.errors import BadInput
from support.local_runs import failure_of, mpiflow_json, python_job

TRAINING = """
    import json, os, signal, sys
    start = len(os.listdir(sys.argv[1]))
    for step in range(*(0, 90_000, 95_000, 100_000)[start : start + 2]):
        print(json.dumps({"step": step, "loss": 99 if step == 30_001 else 1 / (step + 1)}), "x" * 600, sep="\\n")
    open(f"{sys.argv[1]}/{start}", "w").close()
    if start == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    sys.exit(start == 1)
"""


def test_a_spike_survives_a_rotated_log_a_restart_and_a_retry_and_the_store_has_every_point(client, tmp_path):
    store = tmp_path / "store"
    (tmp_path / "starts").mkdir()
    job = python_job(TRAINING, str(tmp_path / "starts"), workers=1, checkpoints={"to": str(store)})
    assert failure_of(client.submit(job, key="k")).status.restarts == 1
    (run := client.submit(job, key="k")).wait()

    loss = run.series("loss")

    assert not any('"step": 30001' in line.text for line in run.logs(attempt=1))
    assert (loss.axis, loss.printed, loss.points[0], loss.points[-1]) == ("step", 100_000, (0, 1), (99_999, 1e-5))
    assert (30_001, 99) in loss.points
    assert 250 < len(loss.points) <= 1000
    assert loss.attempts == tuple(1 if step < 95_000 else 2 for step, _ in loss.points)
    rows = [json.loads(line) for line in (store / run.id / "logs/metrics-v1.jsonl").read_text().splitlines()]
    assert [row["metrics"]["step"] for row in rows] == list(range(100_000))
    assert rows[30_001] == {"attempt": 1, "rank": 0, "metrics": {"step": 30_001, "loss": 99}}
    assert mpiflow_json("verify", store / run.id / "logs")["ok"]
    with pytest.raises(BadInput, match="Choose one of: loss"):
        run.series("lost")
