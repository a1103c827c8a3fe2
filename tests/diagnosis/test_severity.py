import pytest

from mpiflow import Diagnosis, LogLine
from mpiflow.diagnosis.severity import failing_line, severity, with_severity


@pytest.mark.parametrize(
    ("rank", "text", "expected"),
    [
        (0, '{"step": 1, "error": 0.1}', "info"),
        (0, "val_error: 0.1", "info"),
        (0, "error: 0.1", "info"),
        (0, "INFO retrying after ConnectionError: out of memory", "info"),
        (0, "\x1b[31mERROR\x1b[0m no such file", "error"),
        (0, "[rank0]: torch.OutOfMemoryError: CUDA", "error"),
        (0, "train.py:3: UserWarning: slow", "warning"),
        (0, "host:1:2 [0] NCCL WARN no device", "warning"),
        (None, "[mpiflow] exit rank=1 code=0", "info"),
        (None, "[mpiflow] exit rank=1 code=137", "error"),
        (None, "[mpiflow] restart number=1 kind=killed", "warning"),
        (1, "[mpiflow] fault kind=hang", "info"),
    ],
)
def test_severity(rank, text, expected):
    assert severity(LogLine(0, 1, rank, text)) == expected


def test_a_traceback_takes_in_only_its_own_ranks_indented_lines(log):
    lines = log((0, "Traceback (most recent call last):"), (1, "  a table"), (0, "    train()"), (0, "on"), (0, "  b"))

    assert [level for _, level in with_severity(lines)][-5:] == ["error", "info", "error", "info", "info"]


def test_a_rank_that_died_without_a_word_is_found_at_its_last_exit(log):
    exits = ["[mpiflow] exit rank=0 code=1", "[mpiflow] exit rank=1 code=137"]
    lines = log((1, "ERROR slow"), *exits, "[mpiflow] launch", *exits)

    assert failing_line(Diagnosis(kind="killed", summary="", rank=1, evidence=("ERROR slow",)), 1, lines) == lines[-1]
