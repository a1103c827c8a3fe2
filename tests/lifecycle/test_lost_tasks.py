"""A task that is killed is no verdict on the job."""

import os
import signal
import threading
from contextlib import closing

from mpiflow import Phase
from support.fault_servers import Reply, Server
from support.local_runs import printed, python_job
from support.waiting import until


def test_a_run_whose_stager_is_killed_is_restarted(client, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    asked = threading.Event()

    def silent_at_first(request):
        if not asked.is_set():
            asked.set()
            server.closing.wait()
        return Reply(body=b"examples")

    with closing(Server(silent_at_first)) as server:
        program = "import os; print(open(os.environ['MPIFLOW_DATASET'] + '/data').read())"
        run = client.submit(python_job(program, workers=1, dataset=f"{server.url}/data"))
        until(asked.is_set, "the stager's request")
        group = client.backend.home / "runs" / run.id / "tasks" / f"{run.id}-1-dataset/group"
        os.killpg(int(group.read_text()), signal.SIGKILL)

        status = run.wait()

    assert (status.phase, status.restarts, printed(run)) == (Phase.SUCCEEDED, 1, ["examples"])
    assert run.record().attempts[0].diagnosis.summary == "staging was killed before it ended"
