"""The API, over real local runs."""

import io
import json
import os
import shlex
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest

from mpiflow import MPIJob
from support.downloads import content
from support.local_runs import SLEEPER, failure_of, mpiflow, python_job
from support.waiting import until

RUNS = "namespaces/local/runs"
SECRET = "hf_s3cr3tvalue"
TRAIN = """
    import json, os, pathlib
    if os.environ["RANK"] == "0":
        saves = pathlib.Path(os.environ["MPIFLOW_CHECKPOINTS"])
        for step in (1, 2):
            for part in ("model", "optimizer"):
                (saves / f"{part}-{step}.bin").write_text(f"{part} at {step}")
            print(json.dumps({"step": step, "train/loss": float(os.environ["LR"]) / step, "error": 0.5}))
        pathlib.Path(os.environ["MPIFLOW_OUTPUT"], "weights.txt").write_text(os.environ["HF_TOKEN"][::-1])
"""
FAIL = """
    import os, time
    print("WARNING: slow disk")
    if os.environ["RANK"] == "1":
        raise ValueError("the shard is <b>bad</b>")
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def stored(runs, folder):
    job = python_job(TRAIN, "--key", SECRET, env={"LR": "0.5", "HF_TOKEN": SECRET}, checkpoints=str(folder / "store"))
    origin = {"pipeline_run": "a b", "dag": "d", "dag_run": "manual__1+2", "task": "g.train"}
    run = runs.submit(job, origin=origin | {"report": "https://airflow.example/sub/mpiflow/report?dag_id=d"})
    run.wait()
    return run


@pytest.fixture(scope="module")
def cloned(api, runs, stored):
    """Cloned as the app does it, with another rate and no store."""
    job = api.get(f"{RUNS}/{stored.id}/job")["job"]
    job = job | {"env": job["env"] | {"LR": "0.25"}, "checkpoints": None}
    run = runs.get(api.post(RUNS, {"job": job, "based_on": stored.id}, 201)["run"])
    run.wait()
    return run


@pytest.fixture(scope="module")
def failed(runs):
    failure_of(run := runs.submit(python_job(FAIL)))
    return run


def files_of(api, artifact):
    reply = api.request("GET", artifact["download"])
    assert reply.status == 200, reply.data
    with tarfile.open(fileobj=io.BytesIO(reply.data)) as tar:
        return {member.name.partition("/")[2]: tar.extractfile(member).read().decode() for member in tar}


def test_the_list_is_newest_first_and_says_why_a_run_failed(api, stored, failed):
    rows = api.get(RUNS)["items"]

    assert [row["created"] for row in rows] == sorted((row["created"] for row in rows), reverse=True)
    by_name = {row["run"]: row for row in rows}
    assert (by_name[stored.id]["phase"], by_name[stored.id]["workers"]) == ("Succeeded", 2)
    assert "the shard is <b>bad</b>" in by_name[failed.id]["detail"]


def test_a_metric_is_a_list_of_steps_and_values(api, stored):
    assert api.get(f"{RUNS}/{stored.id}/series/train/loss")["points"] == [[1, 0.5], [2, 0.25]]
    assert "train/loss" in api.error("GET", f"{RUNS}/{stored.id}/series/los", 404)["message"]


def test_a_run_links_back_to_what_started_it(api, stored):
    assert [link["url"] for link in api.get(f"{RUNS}/{stored.id}")["links"]] == [
        "https://kfp.example/#/runs/details/a%20b",
        "https://airflow.example/sub/dags/d/runs/manual__1%2B2/tasks/g.train",
    ]


def test_a_clone_gets_the_hidden_values_and_no_reply_does(api, stored, cloned):
    job = api.get(f"{RUNS}/{stored.id}/job")
    replies = [
        api.request("GET", f"{RUNS}/{stored.id}{part}").data.decode()
        for part in ("", "/job", "/events", "/ranks", "/report", "/artifacts", "/logs")
    ]
    checked = api.post("namespaces/local/validate", {"text": job["yaml"], "based_on": stored.id})

    assert job["job"]["env"] == {"LR": "0.5", "HF_TOKEN": "<hidden>"}
    assert checked["valid"]
    assert SECRET not in f"{replies} {checked} {api.get(RUNS)} {api.log.read_text()}"
    assert Path(cloned.status().model, "weights.txt").read_text() == SECRET[::-1]
    assert cloned.record().job.command == stored.record().job.command
    problems = api.error("POST", RUNS, 422, {"text": job["yaml"]})["problems"]
    assert {problem["field"] for problem in problems} == {"command", "env.HF_TOKEN"}


def test_a_clone_works_in_its_originals_folder_and_a_launch_line_warns_and_hides_keys(api, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("print('here')")
    first = runs.submit(MPIJob(name="line", command="STORAGE_KEY=hunter2 torchrun --nproc_per_node 2 train.py"))
    shown = api.get(f"{RUNS}/{first.id}/job")
    clone = {"job": shown["job"], "based_on": first.id}

    checked = api.post("namespaces/local/validate", clone)
    second = runs.get(api.post(RUNS, clone, 201)["run"])

    second.wait(), first.wait()
    assert [line.text for line in second.logs(rank=0)] == ["here"]
    assert "asks for no GPUs" in str(checked["advice"])
    assert "hunter2" not in f"{shown} {checked}"


def test_a_comparison_has_the_curves_and_only_what_differs(api, stored, cloned):
    compared = api.get(f"compare?run=local/{stored.id}&run=local/{cloned.id}")

    loss = next(metric for metric in compared["metrics"] if metric["name"] == "train/loss")
    assert (loss["final"], loss["series"][1]["points"]) == ([0.25, 0.125], [[1, 0.25], [2, 0.125]])
    differences = {each["field"]: each["values"] for each in compared["job"]}
    assert differences == {"env.LR": ["0.5", "0.25"], "checkpoints.to": [stored.record().job.checkpoints.to, None]}
    assert "2 to 5" in api.error("GET", f"compare?run=local/{stored.id}", 400)["message"]


@pytest.mark.parametrize("which", ["stored", "cloned"])
def test_a_download_has_every_part_of_a_save(api, which, request):
    run = request.getfixturevalue(which)
    model, newest, *_, logs = api.get(f"{RUNS}/{run.id}/artifacts")["items"]

    assert newest["in_store"] == (which == "stored")
    assert files_of(api, newest) == {"model-2.bin": "model at 2", "optimizer-2.bin": "optimizer at 2"}
    assert files_of(api, model) == {"weights.txt": SECRET[::-1]}
    assert "train/loss" in files_of(api, logs)["attempt-1.log"]


def test_a_download_stays_within_the_runs_own_files(api, runs, stored, folder):
    (run := runs.submit(python_job(TRAIN, workers=1, env={"LR": "1", "HF_TOKEN": "x"}))).wait()
    (folder / "private").write_text("private")
    model = api.get(f"{RUNS}/{run.id}/artifacts")["items"][0]

    for uri in (folder / "private", f"{model['uri']}/..", stored.status().model):
        api.error("GET", f"{RUNS}/{run.id}/artifacts/download?{urlencode({'uri': uri})}", 404)
    Path(model["uri"], "link").symlink_to(folder / "private")
    assert "has changed since the run ended: link" in api.error("GET", model["download"], 409)["message"]


def test_each_command_fetches_what_its_download_holds(api, cloned, tmp_path, folder):
    model, newest, *_, logs = api.get(f"{RUNS}/{cloned.id}/artifacts")["items"]

    for artifact in (model, newest, logs):
        words = shlex.split(artifact["command"])
        mpiflow(*words[1:], cwd=tmp_path, env=os.environ | {"MPIFLOW_HOME": str(folder / "home")})
        assert {name: data.decode() for name, data in content(tmp_path / words[3]).items()} == files_of(api, artifact)


def test_a_damaged_file_breaks_the_download_off(api, stored):
    oldest = api.get(f"{RUNS}/{stored.id}/artifacts")["items"][2]
    Path(oldest["uri"], oldest["name"]).write_text("model at X")

    with pytest.raises(Exception, match="IncompleteRead"):
        api.request("GET", oldest["download"])


def test_a_download_from_s3_uses_the_runs_secret(api, runs, folder, minio, bucket):
    (secret := folder / "home/secrets/store").mkdir(parents=True)
    for key, value in minio.env.items():
        (secret / key).write_text(value)
    store = {"to": f"s3://{bucket}/runs", "secret": "store"}
    (run := runs.submit(python_job(TRAIN, env={"LR": "1", "HF_TOKEN": "x"}, checkpoints=store))).wait()

    newest = api.get(f"{RUNS}/{run.id}/artifacts")["items"][1]

    assert newest["uri"].startswith(f"s3://{bucket}/runs/{run.id}/checkpoints/")
    assert files_of(api, newest) == {"model-2.bin": "model at 2", "optimizer-2.bin": "optimizer at 2"}


def test_a_failure_points_at_its_line(api, failed):
    found, lines = api.get(f"{RUNS}/{failed.id}/ranks"), api.get(f"{RUNS}/{failed.id}/logs")["lines"]

    assert found["failing_line"]["text"] == "ValueError: the shard is <b>bad</b>"
    assert found["failing_line"] in lines
    assert found["run"]["attempts"][0]["workers"][1]["ranks"][0]["exit_code"] == 1
    assert {line["severity"] for line in lines if line["rank"] == 1} == {"warning", "error"}


def test_pages_and_exports_hold_the_whole_log(api, failed):
    page, paged = {"cursor": "", "more": True}, []
    while page["more"]:
        page = api.get(f"{RUNS}/{failed.id}/logs", cursor=page["cursor"], limit=3)
        paged += [line["text"] for line in page["lines"]]

    assert paged == [line.text for line in failed.logs()]
    assert api.get(f"{RUNS}/{failed.id}/logs", tail=2)["skipped"] == len(paged) - 2
    assert [line["text"] for line in api.get(f"{RUNS}/{failed.id}/logs/export", format="json")] == paged
    text = api.request("GET", f"{RUNS}/{failed.id}/logs/export?rank=1").data.decode()
    assert text.endswith(" [rank 1] ValueError: the shard is <b>bad</b>\n")
    assert api.error("GET", f"{RUNS}/{failed.id}/logs/export?rank=9", 400)["problems"][0]["field"] == "rank"


def test_a_run_from_submit_to_delete(api, runs):
    body = {"job": python_job(SLEEPER, name="once", grace_period="1s").to_dict(), "key": "one form"}
    with ThreadPoolExecutor() as threads:
        [name] = set(threads.map(lambda _: api.post(RUNS, body, 201)["run"], range(4)))
    path = f"{RUNS}/{name}"

    def row():
        return next((row for row in api.get(RUNS)["items"] if row["name"] == "once"), None)

    until(lambda: row()["workers_running"] == 2, "the workers")
    assert api.get(path)["attempt"] == 1
    assert api.post(f"{path}/stacks")["ranks"] == 2
    assert api.error("POST", RUNS, 409, body | {"job": body["job"] | {"workers": 3}})["code"] == "key-conflict"
    assert api.post(f"{path}/cancel")["cancelling"]
    until(lambda: row()["phase"] == "Cancelled", "the cancel")
    assert api.post(f"{path}/retry", {"overrides": ["timeout=1h"]})["attempt"] == 2
    api.call("DELETE", path, 204)

    assert row() is None
    assert api.error("GET", path, 404)["code"] == "run-not-found"
    writes = [json.loads(line) for line in api.log.read_text().splitlines() if line.startswith("{") and name in line]
    assert [each["status"] for each in writes] == [201] * 4 + [200] * 3 + [204]
    assert {each["user"] for each in writes} == {api.get("session")["user"]}


def test_results_that_are_in_no_store_are_deleted_only_by_force(api, runs, folder):
    program = """
        import os, pathlib, shutil, sys
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        pathlib.Path(sys.argv[1]).write_text("a file in the store's place")
        pathlib.Path(os.environ["MPIFLOW_OUTPUT"], "weights.bin").write_text("weights")
    """
    store = str(folder / "lost")
    failure_of(run := runs.submit(python_job(program, store, workers=1, checkpoints=store)))

    assert api.error("DELETE", f"{RUNS}/{run.id}", 409)["code"] == "uncollected"
    api.call("DELETE", f"{RUNS}/{run.id}?force=true", 204)


def test_each_template_is_valid_and_the_first_runs(api, runs):
    templates = api.get("namespaces/local/templates")["items"]

    assert all(api.post("namespaces/local/validate", {"job": each["job"]})["valid"] for each in templates)
    (run := runs.get(api.post(RUNS, {"job": templates[0]["job"]}, 201)["run"])).wait()
    assert any(line.text.startswith("rank 1 of 2 on ") for line in run.logs())


def test_problems_name_their_fields_and_start_nothing(api):
    before = len(api.get(RUNS)["items"])
    invalid = api.post("namespaces/local/validate", {"text": "command: x\nresources: {memory: lots}\nwrokers: 2\n"})
    missing = {"job": {"name": "a", "command": "true", "dataset": "nowhere"}}

    assert {problem["field"] for problem in invalid["problems"]} == {"name", "resources.memory", "wrokers"}
    assert invalid["job"]["resources"] == {"memory": "lots"}
    assert api.error("POST", RUNS, 422, missing)["problems"][0]["field"] == "dataset.uri"
    assert "failed" in {check["state"] for check in api.post("namespaces/local/doctor", missing)["items"]}
    assert len(api.get(RUNS)["items"]) == before


@pytest.mark.parametrize(
    "draft",
    [
        {"text": "{"},
        {"text": "- a list"},
        {"text": "name: a\0b\ncommand: [x]"},
        {"text": "name: a\ncommand: \ud800"},
        {"text": "name: a\ncommand: x\ndataset: a\\0b\nenv: &a {A: *a}"},
        {"text": "apiVersion: v1\nkind: Pod\nspec: {when: 2026-01-01, n: .nan}"},
        {"text": "a: " + "[" * 5000},
        {"job": {}},
        {"job": {"name": "\ud800", "workers": {"a": 1}, "resources": 3}},
        {"job": {"name": "a", "command": "x", "dataset": "a\0b"}},
        {"job": {"name": "a", "command": "x", "dataset": "a" * 5000}},
    ],
)
def test_a_bad_draft_is_a_problem_and_not_a_crash(api, draft):
    reply = api.with_headers(api.headers | {"Content-Type": "application/json"}).request(
        "POST", "namespaces/local/validate", body=json.dumps(draft)
    )

    assert reply.status in (200, 400), reply.data
    assert reply.json().get("error", reply.json())["problems"]


def test_a_launch_line_stays_as_it_was_typed(api):
    job = {"name": "a", "command": "A=b torchrun --nnodes 2 --nproc_per_node 4 train.py"}

    checked = api.post("namespaces/local/validate", {"job": job})

    assert checked["job"] == job
    assert MPIJob.from_text(checked["yaml"]) == MPIJob.from_dict(job)
    assert "8 ranks on 2 workers" in checked["advice"][0]["message"]


def test_a_file_as_windows_saves_it_gives_the_same_job(api):
    text = "name: a\ncommand: python train.py\n"
    clean, saved = (
        api.post("namespaces/local/validate", {"text": each}) for each in (text, "\ufeff" + text.replace("\n", "\r\n"))
    )

    assert clean == saved
    assert MPIJob.from_text(clean["yaml"]).command == ("python", "train.py")
