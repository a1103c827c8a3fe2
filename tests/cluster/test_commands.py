"""A command and its variables mean on a cluster what they mean locally."""

import pytest

from mpiflow import Phase
from support.cluster_runs import failure_of, shell_job, watch_until_printed

SAVER = """sh -c 'trap "sleep 1; echo saved; exit" TERM; echo ready; while :; do sleep 0.1; done'"""


@pytest.mark.thorough
def test_a_crash_in_a_pipeline_fails_with_the_images_path_extended(space):
    program = "import os; raise ValueError(os.environ['PATH'] + ' ' + os.environ['OUT'])"
    env = {"PATH": "/opt/mine:$PATH", "OUT": "$(MPIFLOW_OUTPUT)/a"}
    run = space.client().submit(shell_job(space, "piped", f'python -c "{program}" 2>&1 | tee /tmp/log; true', env=env))

    summary = failure_of(run).summary

    assert "ValueError: /opt/mine:/" in summary
    assert f"{run.id}/output/a" in summary


def test_a_program_behind_tee_gets_sigterm_and_its_time_to_save(space):
    job = shell_job(space, "saver", f"cd /tmp && {SAVER} 2>&1 | tee log; true", workers=2, grace_period="2m")
    run = space.client().submit(job)
    watch_until_printed(run, "ready", 2)

    assert run.cancel().phase == Phase.CANCELLED
    assert sorted(line.rank for line in run.logs() if line.text == "saved") == [0, 1]
