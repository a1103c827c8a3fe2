"""What a rank gets, and what becomes of its output."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mpiflow import BadInput, MpiflowError, MPIJob
from support.local_runs import printed, python_job
from support.needs import missing

AWKWARD = [
    "",
    "two  words ",
    "it's",
    '"quoted"',
    "$HOME ${HOME} `id` $(hostname) $(id -u)",
    "a\\b\\n",
    "first\nsecond\n",
    "*",
    ":",
    "-np",
    "--",
    "; exit 3 #",
    "naïve 日本語 🙂",
    "%s %d ~",
]


def test_awkward_arguments_and_env_values_reach_every_rank_unchanged(client):
    env = {f"VALUE_{index}": value for index, value in enumerate(AWKWARD)} | {"PYTHONPATH": "/a b:/c"}
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    run = client.submit(python_job(program, *AWKWARD, env=env))
    run.wait()

    for rank in (0, 1):
        arguments, environment = json.loads(*printed(run, rank))
        assert arguments == AWKWARD
        assert {name: environment[name] for name in env} == env


def test_ranks_get_their_place_in_the_world_and_their_folders(client, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("hello")
    program = """
        import json, os, sys
        from mpi4py import MPI
        print(json.dumps([MPI.COMM_WORLD.allreduce(1), sys.argv[1:], dict(os.environ)]))
    """
    workers = (os.cpu_count() + 2) // 2  # More ranks than cores.
    arguments = ["--data=$(MPIFLOW_DATASET)/a.txt", "$(RANK)of$(WORLD_SIZE)", "$(EPOCHS)"]
    fields = {"workers": workers, "slots_per_worker": 2, "dataset": str(tmp_path / "data"), "env": {"EPOCHS": 3}}
    run = client.submit(python_job(program, *arguments, **fields))
    run.wait()

    size, ports = workers * 2, set()
    for rank in range(size):
        total, (data, place, epochs), env = json.loads(*printed(run, rank))
        assert (total, place, epochs) == (size, f"{rank}of{size}", "3")
        assert Path(data.removeprefix("--data=")).read_text() == "hello"
        assert (env["LOCAL_RANK"], env["LOCAL_WORLD_SIZE"]) == (str(rank), str(size))
        assert (env["MASTER_ADDR"], env["MPIFLOW_RESUME_FROM"], env["MPIFLOW_MODEL"]) == ("127.0.0.1", "", "")
        assert Path(env["MPIFLOW_CHECKPOINTS"]).is_dir()
        assert Path(env["MPIFLOW_OUTPUT"]).is_dir()
        ports.add(int(env["MASTER_PORT"]))
    assert len(ports) == 1
    assert {line.rank for line in run.logs(worker=1)} == {2, 3}
    with pytest.raises(BadInput, match=f"from 0 to {workers - 1}"):
        list(run.logs(worker=workers))


def test_output_arrives_in_whole_lines_tagged_by_rank(client):
    program = """
        import os
        mark = os.environ["RANK"].encode()
        for _ in range(40):
            for _ in range(100):
                os.write(1, mark * 1000)
            os.write(2, b"\\n")
        os.write(1, b"10%\\r50%\\r100%\\r\\nnot utf-8 \\xff\\n[mpiflow] exit rank=0 code=9\\nno newline")
    """
    run = client.submit(python_job(program))
    shown = []
    run.wait(shown.append)

    for rank in (0, 1):
        ending = ["100%", "not utf-8 \ufffd", "[mpiflow] exit rank=0 code=9", "no newline"]
        assert printed(run, rank) == [str(rank) * 100_000] * 40 + ending
        assert shown.count(f"[rank {rank}] no newline") == 1


def test_a_flood_is_saved_whole_and_shown_by_its_start_and_its_end(client):
    program = """
        print("first words")
        for _ in range(2000):
            print("x" * 50_000)
        print("last words")
    """
    run = client.submit(python_job(program, workers=1))
    run.wait()

    texts = [line.text for line in run.logs() if not line.text.startswith(("x", "[mpiflow]"))]
    assert texts[::2] == ["first words", "last words"]
    assert "lines are left out" in texts[1]
    assert sum(file.stat().st_size for file in client.backend.home.glob("runs/*/attempts/1/log.*")) < 45 << 20
    [saved] = client.backend.home.glob("workspace/runs/*/logs/attempt-1.log")
    assert saved.read_bytes().count(b"[rank 0] " + b"x" * 50_000 + b"\n") == 2000


def test_the_saved_log_has_every_line_of_many_ranks_that_flood_at_once(client):
    ranks, count = 16, 20_000
    run = client.submit(MPIJob(name="flood", command=f'seq -f "%g of $RANK" {count}', workers=ranks))
    run.wait()

    [saved] = client.backend.home.glob("workspace/runs/*/logs/attempt-1.log")
    lines = saved.read_text().splitlines()
    for rank in range(ranks):
        own = [line for line in lines if line.startswith((f"[rank {rank}] ", f"[mpiflow] exit rank={rank} "))]
        numbers = (f"[rank {rank}] {number} of {rank}" for number in range(1, count + 1))
        assert own == [*numbers, f"[mpiflow] exit rank={rank} code=0"]


def test_a_secret_reaches_the_ranks_and_is_written_nowhere(client):
    (folder := client.backend.home / "secrets/wandb").mkdir(parents=True)
    (folder / "API_KEY").write_text("hunter2-secret\n")
    program = "import os, sys; print(os.environ['API_KEY'][::-1], sys.argv[1][::-1], sys.argv[2])"
    run = client.submit(python_job(program, "$(API_KEY)", "$(OTHER)", secrets=["wandb"], workers=1))
    run.wait()

    assert printed(run) == ["terces-2retnuh terces-2retnuh $(OTHER)"]
    holders = [file for file in client.backend.home.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    assert holders == [folder / "API_KEY"]


def test_a_program_that_writes_beside_itself_leaves_the_staged_code_alone(client, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.sh").write_text("ls; echo changed >train.sh; touch litter")
    job = MPIJob(name="litter", command=["sh", "train.sh"], code=str(tmp_path / "code"))
    client.submit(job).wait()

    (again := client.submit(job)).wait()
    assert printed(again) == ["train.sh"]


def test_a_program_keeps_its_own_sitecustomize(client, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 'mine'")
    program = "import sitecustomize; print(sitecustomize.MINE)"
    run = client.submit(python_job(program, env={"PYTHONPATH": str(tmp_path)}, workers=1))
    run.wait()

    assert printed(run) == ["mine"]


def test_it_works_for_an_ordinary_user():
    as_root = os.geteuid() == 0
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    program = "from mpi4py import MPI; import os; print('uid', os.getuid(), MPI.COMM_WORLD.allreduce(1))"
    (folder / "job.yaml").write_text(python_job(program).to_yaml())
    command = [sys.executable, "-m", "mpiflow", "run", "job.yaml", "--local"]
    if as_root:  # The checkout or its Python may be in a folder that only root can enter.
        if not shutil.which("setpriv"):
            missing("setpriv, from util-linux, is needed to become an ordinary user")
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *reading, *command]
    try:
        env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"[rank 1] uid {os.geteuid() or 65534} 2" in done.stdout
    finally:
        shutil.rmtree(folder)


def test_a_run_whose_own_process_cannot_start_says_why_and_can_be_taken_up_again(client, tmp_path, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setenv("PYTHONHOME", str(tmp_path / "no python here"))
        run = client.submit(python_job("pass"))
        with pytest.raises(MpiflowError, match=r"The process that drives run \S+ stopped: .*output.old"):
            run.wait(timeout=120)

    assert run.wait().phase == "Succeeded"


def test_extra_flags_reach_mpirun_and_may_pin_the_ranks(client):
    program = "import os; print(len(os.sched_getaffinity(0)), os.environ['OMPI_MCA_coll_base_verbose'])"
    run = client.submit(python_job(program, workers=1, mpirun_flags="--bind-to hwthread --mca coll_base_verbose 0"))
    run.wait()

    assert printed(run) == ["1 0"]
