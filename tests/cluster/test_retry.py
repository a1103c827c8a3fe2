"""`mpiflow retry` on a cluster, where the stored job already has the site's defaults."""

import json

import pytest

from support.cluster_runs import failure_of, mpiflow, shell_job

FAILS_ONCE = 'cd "$MPIFLOW_CHECKPOINTS"; if [ -e tried ]; then echo second; else echo first; touch tried; exit 3; fi'


@pytest.mark.thorough
def test_a_failed_run_is_retried_by_name_with_more_memory(cluster):
    space = cluster.new_space()
    run = space.client().submit(shell_job(space, "again", FAILS_ONCE))
    assert failure_of(run).kind == "application-error"

    done = mpiflow(space, "retry", run.id, "--set", "resources.memory=300Mi", "-o", "json")
    result = json.loads(done.stdout)

    assert (result["run"], result["phase"], result["attempt"]) == (run.id, "Succeeded", 2)
    assert "[rank 0] second" in done.stderr
    assert "[rank 0] first" not in done.stderr
    assert run.record().job.resources.memory == "300Mi"
