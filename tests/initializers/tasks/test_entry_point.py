"""The initializer image's entry point: a run's tasks, and Kubeflow Trainer's contract."""

import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from mpiflow_initializers import files, manifest, progress
from mpiflow_initializers.__main__ import main, parse_task
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.staging.stage import stage
from support.folders import MIB, MPIFLOW, contents, noise, write
from support.waiting import until

FILES = {"a": b"1", "deep/large": noise(MIB)}


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def task(tmp_path, workspace):
    def run(**fields):
        result = tmp_path / f"result-{os.urandom(4).hex()}"
        text = json.dumps({"kind": "stage", "workspace": str(workspace)} | fields)
        code = main(["task", text, "--result", str(result)])
        assert result.stat().st_size <= 4096
        document = json.loads(result.read_text())
        assert code == (0 if document["error"] is None else 2 if document["bad_input"] else 1)
        return document["error"] or document["value"]

    return run


def test_inputs_are_named_by_content_and_never_change_under_a_run(task, workspace, tmp_path):
    source = write(tmp_path / "source", FILES)
    first = task(uri=str(source), run="one")
    assert task(uri=str(source), run="two") == first | {"bytes_transferred": 0}
    write(source, {"a": b"22"})
    second = task(uri=str(source), run="three")

    assert second["bytes_transferred"] == 2
    assert contents(workspace / first["path"]) == FILES
    assert contents(workspace / second["path"]) == FILES | {"a": b"22"}
    assert (workspace / "runs/two" / first["path"]).is_file()


def test_equal_content_from_two_sources_at_once_is_one_input(task, workspace, tmp_path):
    sources = [str(write(tmp_path / name, FILES)) for name in "abab"]
    with ThreadPoolExecutor(4) as pool:
        (path,) = {result["path"] for result in pool.map(lambda uri: task(uri=uri), sources)}
    assert manifest.verify(workspace / path) == []


def test_an_input_that_is_there_needs_no_source(task, tmp_path):
    first = task(uri=str(write(tmp_path / "source", FILES)))
    again = first | {"bytes_transferred": 0}
    assert task(uri=str(tmp_path / "gone"), digest=first["digest"]) == again
    assert task(uri=f"pvc://claim/space/{first['path']}") == again


@pytest.mark.parametrize("victim", ["a", manifest.PATH])
def test_an_input_that_was_written_to_is_repaired(task, workspace, tmp_path, victim):
    source = str(write(tmp_path / "source", FILES))
    folder = workspace / task(uri=source)["path"]
    later = (folder / manifest.PATH).stat().st_mtime + 1
    (folder / victim).write_bytes(b"x")
    os.utime(folder / victim, (later, later))
    task(uri=source)
    assert (contents(folder), manifest.verify(folder)) == (FILES, [])


def test_errors_fit_a_termination_message(task):
    assert "Use a helper image of the client's version" in task(version=99)
    assert "no secret 'absent'" in task(uri="x", secret="absent", secrets="/nonexistent")
    assert task(uri="x", digest="é" * 5000).endswith("...")


def test_an_unknown_task_is_named(task):
    assert "no task kind 'dance'" in task(kind="dance")
    assert "no operation 'dance'" in task(kind="call", operation="dance")


def test_a_stored_task_of_version_2_opens():
    sample = Path(__file__).with_name("samples") / "upload-v2.json"
    stored = json.loads(sample.read_text())
    opened = json.loads(json.dumps(vars(parse_task(f"@{sample}"))))

    assert (stored["version"], stored["kind"]) == (2, "upload")
    assert {name: opened[name] for name in stored if name != "version"} | {"version": 2} == stored


@pytest.mark.parametrize(
    ("name", "start"), [("données", "Kept données0: its"), ("😀" * 60, "Kept 😀"), ("\udce9", "Kept \\udce9")]
)
def test_prunings_notes_keep_their_characters_and_fit_the_result(task, workspace, name, start):
    runs = [f"{name}{index}" for index in range(10)]
    with ExitStack() as transfers:
        for run in runs:
            transfers.enter_context(files.locked(Volume(workspace / "runs" / run / "checkpoints").journal.lock))
        notes = task(kind="call", operation="prune", arguments={"expired": dict.fromkeys(runs, ("a", 1))})["notes"]

    assert (notes[0][: len(start)], notes[-1]) == (start, "And 2 more.")


def test_the_mirror_operation_fills_a_bucket(task, hub, s3_env, minio, bucket):
    commit = hub.commit(FILES)
    result = task(kind="call", operation="mirror", arguments={"sources": ["hf://org/name"], "to": f"s3://{bucket}"})
    assert result["mirrored"][0]["source"] == f"hf://org/name@{commit}"
    assert f"org/name/{commit}/deep/large" in minio.keys(bucket)


def test_trainers_variables_are_enough(put, minio, dest):
    env = {
        "STORAGE_URI": put(FILES | {"x.h5": b"", "y.pt": b""}),
        "IGNORE_PATTERNS": "*.h5, *.pt",
        "ENDPOINT": minio.endpoint,
        "ACCESS_KEY_ID": minio.access_key,
        "SECRET_ACCESS_KEY": minio.secret_key,
        "MPIFLOW_DEST": str(dest),
    }
    isolation = {name: minio.env[name] for name in ("AWS_EC2_METADATA_DISABLED", "AWS_CONFIG_FILE")}
    subprocess.run([sys.executable, "-m", "mpiflow_initializers"], env=env | isolation, check=True)
    assert contents(dest) == FILES


def test_staging_a_folder_loads_no_network_library(tmp_path, workspace):
    text = json.dumps({"kind": "stage", "uri": str(write(tmp_path / "source", FILES)), "workspace": str(workspace)})
    command = [sys.executable, "-X", "importtime", "-m", "mpiflow_initializers", "task", text]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "mpiflow_initializers.staging.stage" in imports
    assert not [name for name in ("botocore", "huggingface_hub", "urllib3", "pydantic") if name in imports]


def held_until(condition):
    def fault(request, answer):
        if "resolve" in request.path:
            until(condition, "progress to be shown")
        return answer(request)

    return fault


def test_a_log_gets_periodic_lines(hub, dest, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
    hub.commit({"large": noise(MIB)})
    log = []
    hub.fault = held_until(lambda: log.append(capsys.readouterr().err) or any(log))
    stage("hf://org/name", dest)
    assert "0 B of 1.0 MiB (0%)" in "".join(log)
    assert "\x1b" not in "".join(log)


def test_a_terminal_gets_a_bar(hub, dest):
    hub.commit({"large": noise(MIB)})
    screen = bytearray()
    hub.fault = held_until(lambda: "━".encode() in screen)
    terminal, line = pty.openpty()
    env = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "NO_COLOR": ""}
    with subprocess.Popen([MPIFLOW, "stage", "hf://org/name", dest], stderr=line, env=env) as process:
        os.close(line)
        while "━".encode() not in screen:
            screen += os.read(terminal, 4096)
    os.close(terminal)
    assert process.returncode == 0
    assert b"0.0/1.0 MiB" in screen
