from pathlib import Path

from mpiflow_initializers.checkpoints.collect import metrics_file
from support.folders import write

SAMPLE = Path(__file__).parent / "samples/metrics-v1" / metrics_file.NAME


def test_every_ranks_metrics_are_written_in_the_order_of_the_attempts(tmp_path):
    first = b'[rank 0] {"step": 1, "loss": 0.25}\n{"mpirun": 1}\n[rank 1] \xff\n[rank 3] {"loss": NaN, "=cmd": 2}\n'
    bar = b"[rank 0] " + b"\r 50%|###   | 2/4 [00:01<00:01, 2.00it/s]" * 100_000
    write(tmp_path, {"attempt-2.log": first, "attempt-10.log": bar + b"{'loss': 0.125, 'epoch': 0.5}\n"})

    metrics_file.write(tmp_path)

    assert (tmp_path / metrics_file.NAME).read_text() == SAMPLE.read_text()


def test_a_run_with_no_metrics_gets_no_file(tmp_path):
    write(tmp_path, {"attempt-1.log": b"[rank 0] hello\n"})

    metrics_file.write(tmp_path)

    assert [path.name for path in tmp_path.iterdir()] == ["attempt-1.log"]
