"""What a reader gets of real local runs: pages of log, and the checkpoints of a run that is still going."""

import json
from pathlib import Path

import pytest

from mpiflow import BadInput, JobFailed, MpiflowError, MPIJob
from mpiflow_initializers.tasks import checkpoint_list
from mpiflow_initializers.tasks.checkpoint_list import Listed
from support.local_runs import mpiflow, mpiflow_json, python_job
from support.waiting import until

KILLED_ONCE = """
    import os, pathlib, signal, time
    rank, marker = int(os.environ["RANK"]), pathlib.Path(os.environ["MARKER"])
    again = marker.exists()
    for number in range(20):
        print("again" if again else "first", number, flush=True)
    pathlib.Path(f"{marker}.{rank}").touch()
    while not again and rank == 0:
        if os.path.exists(f"{marker}.1"):
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.05)
"""
SAVES_AND_WAITS = """
    cd "$MPIFLOW_CHECKPOINTS"
    for step in 1 2 3; do mkdir step-$step; echo weights $step > step-$step/weights; touch step-$step/_SUCCESS; done
    sleep 600
"""


def test_pages_add_up_to_the_log_and_filters_apply_to_them(client, tmp_path):
    run = client.submit(python_job(KILLED_ONCE, env={"MARKER": str(tmp_path / "marker")}, max_restarts=0))
    with pytest.raises(JobFailed):
        run.wait()
    run = client.retry(run.id)
    run.wait()
    whole = list(run.logs())

    for limit in (1, 7, len(whole)):
        pages = [run.log_page(limit=limit)]
        while pages[-1].more:
            pages.append(client.get(run.id).log_page(pages[-1].cursor, limit=limit))
        assert [line for page in pages for line in page.lines] == whole
        assert all(0 < len(page.lines) <= limit and page.ended for page in pages)
    last = run.log_page(tail=2, attempt=1, worker=1)
    assert [line.text for line in last.lines] == ["first 18", "first 19"]
    assert run.log_page(last.cursor).lines == ()
    assert json.loads(last.model_dump_json())["lines"][0].keys() == {"time", "attempt", "rank", "text"}
    assert [each.workers[0].ranks[0].exit_code for each in run.view(ranks=True).attempts] == [137, 0]
    shown = mpiflow("logs", run.id, "--local", "--attempt", 2, "--rank", 0, "--tail", 1, "-f").stdout
    assert shown == "[rank 0] again 19\n"
    for wrong in ({"limit": 0}, {"tail": -1}, {"attempt": 3}, {"rank": 2}, {"cursor": "x"}, {"cursor": "0|x"}):
        with pytest.raises(BadInput):
            run.log_page(**wrong)


def test_a_live_run_lists_the_checkpoints_that_its_store_keeps(client, tmp_path):
    run = client.submit(MPIJob(name="saves", command=SAVES_AND_WAITS, checkpoints={"to": str(tmp_path), "keep": 2}))

    def listed():
        return [(saved.name, saved.step, saved.in_store) for saved in run.view().checkpoints]

    until(lambda: listed() == [("step-3", 3, True), ("step-2", 2, True)], "the uploads")
    live = run.status().checkpoints

    assert Path(live[0].uri, "weights").read_text() == "weights 3\n"
    assert f"Checkpoint: {live[0].uri}\n" in mpiflow("status", run.id, "--local").stdout
    assert live[1].uri in run.report_markdown()
    ended = run.cancel()
    assert ended.checkpoints == live
    assert f"submitted by {ended.submitted_by}, cancelled by {ended.submitted_by}" in mpiflow("status", run.id).stdout


@pytest.mark.parametrize("store_fails", [False, True])
def test_a_checkpoint_that_is_in_no_store_is_listed_in_the_workspace(client, tmp_path, store_fails):
    store, go = tmp_path / "store", tmp_path / "go"
    command = f"until [ -e {go} ]; do sleep 0.1; done\n{SAVES_AND_WAITS}"
    run = client.submit(MPIJob(name="saves", command=command, checkpoints=str(store) if store_fails else None))
    until(lambda: run.status().phase == "Running", "the ranks")
    if store_fails:
        (store / run.id).mkdir(parents=True, exist_ok=True)
        (store / run.id / "checkpoints").write_text("not a folder")
    go.touch()

    newest = until(lambda: len(found := run.status().checkpoints) == 3 and found[0], "the checkpoints")

    assert newest.in_store is False
    assert newest.uri.endswith(f"workspace/runs/{run.id}/checkpoints/step-3")
    assert f"{newest.uri} (only in the workspace)" in mpiflow("status", run.id, "--local").stdout
    if store_fails:
        assert "checkpoints-v1" not in until(lambda: run.status().warnings, "the warning")[0]
        (store / run.id / "checkpoints").unlink()
        until(lambda: (now := run.status()).checkpoints[0].in_store and not now.warnings, "the upload")


def test_the_uploaders_list_is_short_whatever_the_names():
    saves = [Listed(f"\udcff\t\n{'é' * 100}-{step}", step, 1) for step in range(1000)]

    suffix = checkpoint_list.to_suffix(saves)
    text, listed = checkpoint_list.split(f"Saved it.{suffix}")

    assert len(suffix.encode()) < 1600
    assert "\n" not in suffix
    assert (text, [each.step for each in listed]) == ("Saved it.", [0, 1])
    assert checkpoint_list.split(f"Saved it.{suffix[:-9]}") == ("Saved it.", None)


def test_a_run_of_a_later_release_can_be_read_and_cancelled_but_not_retried(client, tmp_path):
    job = MPIJob(name="later", command="echo ready; sleep 600")
    run = client.submit(job, key="k")
    until(lambda: run.status().checkpoints == () and run.status().phase == "Running", "the ranks")
    file = tmp_path / f"home/runs/{run.id}/record.json"
    file.with_suffix(".new").write_text(file.read_text().replace('"resources":{', '"resources":{"tpus":4,', 1))
    file.with_suffix(".new").replace(file)

    assert [status["run"] for status in mpiflow_json("list", "--local")] == [run.id]
    assert mpiflow_json("cancel", run.id)["phase"] == "Cancelled"
    assert "ready" in run.report_markdown()
    assert json.loads(file.read_text())["job"]["resources"]["tpus"] == 4
    assert "resources.tpus" in mpiflow("status", run.id, "-o", "yaml").stderr
    for again in (lambda: client.retry(run.id), lambda: client.submit(job, key="k")):
        with pytest.raises(MpiflowError, match=r"resources\.tpus\. Upgrade mpiflow to retry it"):
            again()
