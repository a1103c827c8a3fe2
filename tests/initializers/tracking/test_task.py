"""The `track` task against a real MLflow server."""

import json
import logging
import math
import shutil
from contextlib import suppress

import pytest

from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.retries import Transient
from mpiflow_initializers.tasks import track
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.tracking.plan import Plan
from support.fault_servers import Reply
from support.tracking import tracker  # noqa: F401


class Workspace:
    def __init__(self, root, server):
        self.root, self.server, self.folder = root, server, root / "runs" / "job-a"

    def do(self, mode, secret=None, attempt=1, **fields):
        fields = {"identity": "local/job-a/1", "created": 1e9, "status": "FINISHED", "ended": 2e9} | fields
        plan = Plan(mode, self.server.url, self.server.experiment, params={"env.LR": "0.1"}, **fields)
        places = {"workspace": str(self.root), "secrets": str(self.root), "secret": secret}
        return track.run_task(Task("call", "job-a", attempt, arguments={"plan": plan.to_json()}, **places))

    def start(self, steps, attempt=1, loss=lambda step: 1 / step):
        lines = [f"[rank {rank}] {json.dumps({'step': n, 'loss': loss(n) + rank})}" for n in steps for rank in (1, 0)]
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        with (self.folder / "logs" / f"attempt-{attempt}.log").open("a") as log:
            log.write("\n".join(["[mpiflow] launch restarts=0", *lines, ""]))


@pytest.fixture
def run(tmp_path, tracker):  # noqa: F811
    yield Workspace(tmp_path, tracker)
    logging.disable(logging.NOTSET)


def test_lost_replies_make_no_second_run_and_no_second_point(run):
    run.start(range(1, 1201), loss=lambda step: math.nan if step == 7 else 1 / step)
    run.start(range(1100, 1301))
    run.start(range(1250, 1401), attempt=2)
    run.server.lose_replies("experiments/create", "runs/create", "metrics", "runs/update")

    for _ in range(5):  # As the lifecycle does.
        with suppress(Transient):
            found = run.do("end", attempt=2, metrics={"loss": 1 / 1400, "accuracy": 0.9, "step": 1400})
            break

    kept, points = run.server.only_run(), run.server.points("loss")
    assert not run.server.replies_to_lose
    assert (kept.info.run_id, kept.info.status, kept.data.params) == (found["run_id"], "FINISHED", {"env.LR": "0.1"})
    assert [step for step, _ in points] == list(range(1, 1401))
    assert math.isnan(points[6][1])
    assert kept.data.metrics == {"loss": 1 / 1400, "accuracy": 0.9}


def test_a_run_that_lost_its_workspace_goes_on_in_the_same_mlflow_run(run):
    run.start([1, 2, 3])
    run.do("end")
    shutil.rmtree(run.folder)
    run.start([3, 4], attempt=2)

    run.do("end", attempt=2)

    assert [step for step, _ in run.server.points("loss")] == [1, 2, 3, 4]


def test_a_run_takes_nothing_from_a_deleted_one_with_its_name(run):
    run.start([1, 2])
    old = run.do("end")

    new = run.do("open", identity="local/job-a/2")
    run.start([1], loss=lambda _: 7)
    run.start([3], attempt=2)  # As the store gives it back.
    run.do("end", identity="local/job-a/2")

    assert new["run_id"] != old["run_id"]
    assert [each.value for each in run.server.client.get_metric_history(new["run_id"], "loss")] == [7]


def test_a_description_that_somebody_wrote_stays(run):
    run_id = run.do("open", description="first")["run_id"]
    run.do("open", description="second")
    assert run.server.only_run().data.tags["mlflow.note.content"] == "second"
    run.server.client.set_tag(run_id, "mlflow.note.content", "mine")

    run.do("end", description="third")

    assert run.server.only_run().data.tags["mlflow.note.content"] == "mine"


def test_a_deleted_mlflow_run_is_reported_and_not_made_again(run):
    run.server.client.delete_run(run.do("open")["run_id"])

    with pytest.raises(BadInput, match="was deleted"):
        run.do("end")

    assert run.server.runs() == []


def test_it_logs_in_with_its_secret(run):
    (run.root / "login").mkdir()
    (run.root / "login" / "token").write_text("hunter2\r\n")
    run.server.fault = lambda request, answer: (
        answer(request) if request.headers.get("authorization") == "Bearer hunter2" else Reply(401)
    )

    with pytest.raises(BadInput, match="refused the login"):
        run.do("open")
    assert run.do("open", secret="login")["run_id"] == run.server.only_run().info.run_id


def test_the_first_formats_still_open(run, request):
    shutil.copytree(request.path.with_name("samples") / "v1", run.folder / "tracking")

    run.do("end")

    assert run.server.points("saved") == [(1, 0.5)]
    assert run.server.points("logged") == [(3, 0.25)]
    assert run.server.only_run().data.params["optimizer"] == "adamw"
