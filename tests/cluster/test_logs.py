"""What the controller and clients make of a launcher's log, and what they keep of it."""

import gc
import os
from pathlib import Path

import pytest

from mpiflow import Phase
from mpiflow.backends.kubernetes.logs.attempt_log import AttemptLog
from support.cluster_runs import (
    FOR_EVER,
    PATIENCE,
    as_viewer,
    assert_pods_have_ended_and_go,
    failure_of,
    pods_of,
    shell_job,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until


@pytest.mark.thorough
def test_a_new_controller_does_not_take_a_rotated_log_for_a_stall(cluster, bare):
    script = "until [ -e /tmp/quiet ]; do echo busy; sleep 1; done; echo quiet; sleep 600"
    run = bare.client().submit(shell_job(bare, "rotated", script, stall_timeout="20s", max_restarts=0))
    watch_until_printed(run, "busy", times=22)
    bare.kubectl("exec", pods_of(bare, run, "node")[0]["metadata"]["name"], "-c", "node", "--", "touch", "/tmp/quiet")
    watch_until_printed(run, "quiet")
    [quiet] = (line.time for line in run.logs() if line.text == "quiet")
    uid = pods_of(bare, run, "launcher")[0]["metadata"]["uid"]
    files = list(Path("/var/log/pods").glob(f"*_{uid}/*/*.log"))
    assert files
    for file in files:
        os.truncate(file, 0)

    cluster.controller.kill()
    cluster.controller.wait()

    assert failure_of(run).kind == "stall"
    assert as_viewer(run).record().attempt.ended.timestamp() > quiet + 19


@pytest.mark.thorough
@side_by_side
def test_listing_leaves_a_followed_runs_streams_open_and_a_finished_runs_log_is_not_kept(bare):
    def logs_in_memory():
        gc.collect()
        return [each for each in gc.get_objects() if type(each) is AttemptLog and each._record.id == run.id]

    submitted = bare.client().submit(shell_job(bare, "followed", FOR_EVER))
    client = bare.viewer()
    run = client.get(submitted.id)
    updates = run.follow()
    next(update for update in updates if "[rank 0] ready" in update.lines)
    [log] = logs_in_memory()

    assert run.id in [status.run for status in client.list()]
    next(updates)
    assert logs_in_memory() == [log]

    del log
    submitted.cancel()
    updates.close()
    assert "ready" in [line.text for line in run.logs()]
    assert "followed" in run.report_html()
    assert run.poll().status.phase == Phase.CANCELLED
    until(lambda: not logs_in_memory(), "the log to be released")


@side_by_side
def test_a_viewer_reads_the_series_of_a_live_run_and_of_one_whose_pods_are_gone(bare):
    points = """seq -f '{"step": %g, "loss": 1}' 20000 | sed '777s/1}/99}/'"""
    script = f"""trap 'echo "{{\\"step\\": 20001, \\"loss\\": 0.5}}"; exit' TERM; {points}; {FOR_EVER}"""
    run = bare.client().submit(shell_job(bare, "series", script))
    viewed = as_viewer(run)
    next(line for line in viewed.logs(follow=True) if line.text == "ready")

    live = viewed.series("loss")
    assert (live.printed, live.points[0], live.points[-1]) == (20_000, (1, 1), (20_000, 1))
    assert (777, 99) in live.points

    run.cancel(wait=False)
    until(lambda: viewed.status().phase.final, "the end", PATIENCE)
    assert_pods_have_ended_and_go(bare, run)

    ended = viewed.series("loss")
    assert (ended.printed, ended.points[0], ended.points[-1]) == (20_001, (1, 1), (20_001, 0.5))
    assert (777, 99) in ended.points
    assert len(ended.points) <= 1000
    assert viewed.status().metrics == {"step": 20_001, "loss": 0.5}
