"""Launch lines on real ranks, and a launcher that a script file starts."""

import json
import os
import pty
import subprocess
import sys

import pytest
import yaml

from mpiflow import MPIJob
from support.local_runs import MPIFLOW, failure_of, mpiflow, printed

PROBE = """
import json, os, sys
names = ("RANK", "WORLD_SIZE", "GROUP_RANK", "LOCAL_SIZE", "A", "B")
print(json.dumps([sys.argv[1:], *map(os.environ.get, names)]))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/probe.py").write_text(PROBE)
    monkeypatch.chdir(tmp_path)


def submit(client, command, **fields):
    return client.submit(MPIJob.from_dict({"name": "test", "command": command, **fields}))


def seen(run):
    run.wait(timeout=120)
    return sorted((json.loads(line) for line in printed(run) if line.startswith("[[")), key=lambda row: row[1])


def test_a_pasted_script_runs_its_steps_once_and_its_program_on_every_rank(client, tmp_path):
    run = submit(
        client,
        """
        export A='a b' WORLD_SIZE=1
        [ -e ready ] || (sleep 1; echo before >> steps; touch ready)
        cd src && test -e ../ready && B=$A torchrun --nnodes $WORLD_SIZE --nproc_per_node 3 \\
            --node_rank $NODE_RANK probe.py --node $NODE_RANK 2>&1 | tee ../log
        wc -l < ../log >> ../steps
        """,
    )

    assert seen(run) == [[["--node", "0"], str(rank), "3", "0", None, "a b", "a b"] for rank in range(3)]
    assert (tmp_path / "steps").read_text().split() == ["before", "3"]
    assert any("asks for no GPUs" in warning for warning in run.status().warnings)


def test_a_step_that_fails_keeps_every_rank_from_training(client):
    run = submit(client, "cat absent && torchrun --nproc_per_node 2 src/probe.py")

    assert not failure_of(run).diagnosis.worth_retrying
    assert [line for line in printed(run) if line.startswith("[[")] == []


def test_deepspeeds_argument_comes_before_the_scripts_own(client):
    rows = seen(submit(client, "deepspeed --num_gpus 2 src/probe.py --lr 1"))

    assert rows == [[[f"--local_rank={rank}", "--lr", "1"], str(rank), "2", None, "2", None, None] for rank in (0, 1)]


def test_an_mpirun_line_gives_what_mpirun_gives(client):
    line = (
        "C='c d'; A=1 mpirun --allow-run-as-root --oversubscribe -np 2 -x B=\"$C$PWD\" -wdir src python probe.py 'x y'"
    )
    path = f"{os.path.dirname(sys.executable)}:{os.defpath}"
    real = subprocess.run(["sh", "-c", line], env=os.environ | {"PATH": path}, capture_output=True, text=True)

    theirs = [json.loads(text) for text in real.stdout.splitlines()]
    assert [[row[0], *row[3:]] for row in seen(submit(client, line))] == [[row[0], *row[3:]] for row in theirs] != []


def test_a_retry_keeps_the_translation(client):
    run = submit(client, "deepspeed --num_gpus 1 --no_python false")
    failure_of(run)

    again = client.retry(run.id, ["max_restarts=0"])

    assert again.record().job.command == run.record().job.command == ("false", "--local_rank=$(LOCAL_RANK)")
    assert again.record().attempt.number == 2


@pytest.fixture
def torchrun(tmp_path):
    """Only its name matters: it is stopped before its first line runs."""
    (path := tmp_path / "torchrun").write_text(f"#!{sys.executable}\nimport os; print('started', os.environ['RANK'])")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("script", "launcher"),
    [
        ("export WORLD_SIZE=1 RANK=0; ./torchrun --nproc_per_node 2 src/probe.py", "torchrun"),
        ("mpirun -np 2 python src/probe.py", "mpirun"),
    ],
)
def test_a_script_file_that_starts_a_launcher_on_every_rank_is_explained(client, tmp_path, torchrun, script, launcher):
    (tmp_path / "train.sh").write_text(script)

    error = failure_of(submit(client, "sh train.sh", workers=2))

    assert (error.diagnosis.kind, error.status.restarts) == ("nested-launcher", 0), str(error)
    assert f"started {launcher}" in str(error)


def test_a_script_file_may_start_a_launcher_as_one_node_of_several(client, tmp_path, torchrun):
    (tmp_path / "train.sh").write_text("./torchrun --version && ./torchrun --nnodes=$WORLD_SIZE --node_rank $RANK a.py")

    (run := submit(client, "sh train.sh", workers=2)).wait(timeout=120)

    assert sorted(printed(run)) == ["started 0", "started 0", "started 1", "started 1"]


def test_a_dry_run_is_a_summary_on_a_terminal_and_yaml_in_a_pipe(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    line = "torchrun --nnodes 2 --nproc_per_node 8 --rdzv_id 7 fit.py"
    fields = {"name": "fit", "image": "train:1", "command": line, "env": {"OWN": "private"}}
    (tmp_path / "job.yaml").write_text(json.dumps(fields | {"dataset": "s3://in/a/", "checkpoints": "s3://out/b"}))
    ours, theirs = pty.openpty()

    subprocess.run([MPIFLOW, "run", "job.yaml", "--dry-run"], stdout=theirs, check=True, timeout=120)
    summary = os.read(ours, 65536).decode()
    piped = mpiflow("run", "job.yaml", "--dry-run").stdout

    for text in (line, "python3 fit.py", "16 (2 workers x 8)", "--rdzv_id 7", "s3://in/a/", "s3://out/b", "no GPUs"):
        assert text in summary
    assert ("TrainJob fit-" in summary, "private" in summary, len(summary) < 1500) == (True, False, True)
    assert piped.startswith("# fit would run in the namespace default.")
    assert [each["kind"] for each in yaml.safe_load_all(piped)][-1] == "TrainJob"
    assert "Add --dry-run" in mpiflow("run", "job.yaml", "-o", "yaml", code=2).stderr
    os.close(ours)
    os.close(theirs)
