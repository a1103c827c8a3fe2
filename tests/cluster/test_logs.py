"""What clients make of a launcher's log, and what they keep of it."""

import gc
import os
import time
from pathlib import Path

import pytest

from mpiflow import Phase
from mpiflow.backends.kubernetes.logs.attempt_log import AttemptLog
from support.cluster_runs import (
    FOR_EVER,
    NO_WORKSPACE,
    drive_until,
    drive_until_printed,
    failure_of,
    pods_of,
    shell_job,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until


@pytest.mark.thorough
@side_by_side
def test_a_new_client_does_not_take_a_rotated_log_for_a_stall(bare):
    script = "until [ -e /tmp/quiet ]; do echo busy; sleep 1; done; echo quiet; sleep 600"
    run = bare.client().submit(shell_job(bare, "rotated", script, stall_timeout="15s", max_restarts=0))
    drive_until_printed(run, "busy", times=18)
    bare.kubectl("exec", pods_of(bare, run, "node")[0]["metadata"]["name"], "-c", "node", "--", "touch", "/tmp/quiet")
    drive_until_printed(run, "quiet")
    uid = pods_of(bare, run, "launcher")[0]["metadata"]["uid"]
    files = list(Path("/var/log/pods").glob(f"*_{uid}/*/*.log"))
    assert files
    for file in files:
        os.truncate(file, 0)

    successor, began = bare.client().get(run.id), time.monotonic()
    drive_until(successor, lambda _: time.monotonic() - began > 2, "two seconds")

    assert successor.record().attempt.outcome is None
    assert failure_of(successor).kind == "stall"


@side_by_side
def test_listing_leaves_a_followed_runs_streams_open_and_a_finished_runs_log_is_not_kept(cluster):
    bare = cluster.new_space(config=NO_WORKSPACE)  # Listing reconciles every run of the namespace.

    def logs_in_memory():
        gc.collect()
        return [each for each in gc.get_objects() if type(each) is AttemptLog and each._record.id == run.id]

    client = bare.client()
    run = client.submit(shell_job(bare, "followed", FOR_EVER))
    updates = run.follow()
    next(update for update in updates if "[rank 0] ready" in update.lines)
    [log] = logs_in_memory()

    assert run.id in [status.run for status in client.list()]
    next(updates)
    assert logs_in_memory() == [log]

    del log
    run.cancel()
    updates.close()
    assert "ready" in [line.text for line in run.logs()]
    assert "followed" in run.report_html()
    assert run.poll().status.phase == Phase.CANCELLED
    until(lambda: not logs_in_memory(), "the log to be released")
