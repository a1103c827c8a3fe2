"""A script's TensorBoard events are its run's metrics, with no `tracking`."""

from support.local_runs import failure_of, python_job
from support.waiting import until

TRAINING = """
import os, sys, time
from pathlib import Path
from tensorboardX import SummaryWriter

rank, saves = int(os.environ["RANK"]), Path(os.environ["MPIFLOW_CHECKPOINTS"])
resumed = bool(os.environ["MPIFLOW_RESUME_FROM"])
writer = SummaryWriter(comment=str(rank))
for step in (3, 4) if resumed else (1, 2):
    writer.add_scalar("train/loss", 1 / step + rank, step)
writer.close()
if rank == 0 and not resumed:
    (saves / "step-2").mkdir()
    for name in ("weights", "_SUCCESS"):
        (saves / "step-2" / name).write_text("2")
    while not Path(sys.argv[1]).exists():
        time.sleep(0.1)
    os.kill(os.getpid(), 9)
if rank == 0:
    with SummaryWriter(str(saves / "tb")) as writer:
        for step in range(400):
            writer.add_scalar("score", step, step)
    raise ValueError("the last words")
"""


def test_events_are_live_metrics_across_a_restart_are_collected_and_stay_out_of_the_log(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = client.submit(python_job(TRAINING, str(tmp_path / "go"), checkpoints=str(tmp_path / "store")))
    until(lambda: [each.points for each in run.series()] == [((1, 1), (2, 0.5))], "the first start's points")
    (tmp_path / "go").touch()

    failure = failure_of(run)

    status, stored = run.status(), tmp_path / "store" / run.id
    assert "the last words" in failure.diagnosis.summary
    assert (status.restarts, status.metrics["train/loss"], status.metrics["score"]) == (1, 0.25, 399)
    assert [step for step, _ in run.series("train/loss").points] == [1, 2, 3, 4]
    assert status.checkpoints[0].name == "step-2"
    assert not [line for line in run.logs() if "score" in line.text]
    assert len(list((stored / "checkpoints" / "tb").glob("*tfevents*"))) == 1
    copies = [path.read_bytes() for path in (stored / "logs" / "tensorboard").glob("rank-0-*/*/*tfevents*")]
    assert len(copies) == 2
    assert set(copies) <= {path.read_bytes() for path in (tmp_path / "runs").glob("*/*")}
