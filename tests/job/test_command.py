"""What a rank is given to run."""

import subprocess

import pytest

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob


def command(given):
    return MPIJob(name="a", command=given).command


def test_one_string_is_split_into_words_with_no_shell():
    line = "python train.py --out=$(MPIFLOW_OUTPUT) \\\n  --note 'a; $b' \"c | d\" *.json\n"

    assert command(line) == ("python", "train.py", "--out=$(MPIFLOW_OUTPUT)", "--note", "a; $b", "c | d", "*.json")


@pytest.mark.parametrize(
    "line", ["cd src && train", "train > log", "train $HOME", 'train "$HOME"', "A=1 train", "a\nb"]
)
def test_one_string_that_needs_a_shell_gets_one(line):
    assert command(line) == ("sh", "-c", line)


def test_a_value_stays_text_in_a_shell_line():
    value = "two words; echo 'more' $(echo again)"
    words = command("""true && printf '%s\\n' $(NOTE) "a $(NOTE)" 'b $(NOTE)'""")

    printed = subprocess.run(words, env={"NOTE": value, "PATH": "/usr/bin:/bin"}, capture_output=True, text=True)

    assert printed.stdout.splitlines() == [value, f"a {value}", f"b {value}"]


@pytest.mark.parametrize(
    "given",
    [
        ["python", "train.py", "--launcher", "mpirun"],
        ["python", "-c", "print('a'); mpirun = 1"],
        ["sh", "-c", "echo 'no; mpirun' && mpirun --version # mpirun"],
        ["/opt/my tools/train"],
        ["python", "-m", "mpi4py", "train.py", ""],
    ],
)
def test_a_command_that_only_mentions_a_launcher_is_left_alone(given):
    assert command(given) == tuple(given)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], "empty"),
        ("  ", "empty"),
        ("train 'a", "not closed"),
        (["python train.py"], "several words"),
        ("\u201cpython train.py\u201d", "curly"),
    ],
)
def test_a_command_that_cannot_run_is_refused(given, expected):
    with pytest.raises(InvalidJob, match=expected):
        command(given)
