"""Runs that end with no client alive. Tests look on with kubectl, or as a viewer once it is over."""

import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from cluster.harness.host import NODE_IP
from cluster.harness.ranks import wait_for_line
from mpiflow import BadInput, Phase
from support.api_proxy import ApiProxy
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    PATIENCE,
    as_viewer,
    assert_pods_have_ended_and_go,
    failure_of,
    mpiflow,
    objects_of,
    pods_of,
    shell_job,
)
from support.needs import missing
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until
from support.webhooks import receiver

TRAINING = """
cmp "$MPIFLOW_INPUT_A_NAME_THAT_IS_TOO_LONG_TO_BE_PART_OF_THE_NAME_OF_A_JOB/number" "$MPIFLOW_INPUT_MODEL/number"
cd "$MPIFLOW_CHECKPOINTS"
if [ -z "$MPIFLOW_RESUME_FROM" ]; then
  [ "$RANK" != 0 ] || { mkdir step-1; cp "$MPIFLOW_DATASET/number" step-1/weights; touch step-1/_SUCCESS; }
  echo "saved by $RANK"
  sleep 600
fi
[ "$RANK" != 0 ] || echo $(($(cat "$MPIFLOW_RESUME_FROM/weights") + 1)) > "$MPIFLOW_OUTPUT/model"
echo '{"loss": 0.5}'
"""


def wait_for_end(space, name):
    def status():
        return (found := space.get("trainingrun", name).get("status", {})).get("settled") and found

    return until(status, f"the end of {name}", PATIENCE)


@side_by_side
def test_a_detached_job_is_staged_loses_a_rank_resumes_is_collected_and_posts_its_webhook(space, tmp_path):
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("our own test cluster, whose pods can reach this process")
    space.s3.put_object(Bucket=space.bucket, Key="detached/data/number", Body=b"41")
    dataset, store = (f"s3://{space.bucket}/detached/{name}/" for name in ("data", "results"))
    inputs = {"A_name-that-is-too-long-to-be-part-of-the-name-of-a-job": dataset, "model": dataset}
    places = {"dataset": dataset, "inputs": inputs, "checkpoints": store, "secret": space.secret}
    with receiver(NODE_IP) as hook:
        job = shell_job(space, "detached", TRAINING, workers=2, webhook=hook.url, **places)
        (tmp_path / "job.yaml").write_text(job.to_yaml())
        name = json.loads(mpiflow(space, "run", tmp_path / "job.yaml", "--detach", "-o", "json").stdout)["run"]
        run = space.viewer().get(name)
        for rank in (0, 1):
            wait_for_line(space, run, f"saved by {rank}")
        victim = max(pod["metadata"]["name"] for pod in pods_of(space, run, "node"))
        space.kubectl("exec", victim, "-c", "node", "--", "sh", "-c", "kill -9 $(cat /run/mpiflow/1.pid)")

        status = wait_for_end(space, name)

    assert (status["phase"], status["attempt"], status["restarts"]) == ("Succeeded", 1, 1)
    assert status["submittedBy"] == f"system:serviceaccount:{space.namespace}:mpiflow"
    [(_, _, posted)] = hook.posts
    assert (posted["phase"], posted["model"], posted["metrics"]) == ("Succeeded", status["model"], {"loss": 0.5})
    for key, content in {"model/model": b"42\n", "checkpoints/step-1/weights": b"41"}.items():
        assert space.s3.get_object(Bucket=space.bucket, Key=f"detached/results/{name}/{key}")["Body"].read() == content
    assert space.get("jobs,networkpolicies", selector=f"mpiflow.dev/run={name},!mpiflow.dev/attempt") == []
    assert [restart.kind for restart in run.status().recent_restarts] == ["killed"]

    copy = space.client().get(name).collect(f"s3://{space.bucket}/detached/copy")
    assert copy.model == run.status().model == f"s3://{space.bucket}/detached/copy/{name}/model"
    with pytest.raises(BadInput, match="a path, which pods cannot see"):
        space.client().get(name).collect(str(tmp_path))


@side_by_side
def test_a_cancel_that_nobody_waits_for_ends_the_run_and_its_uploader(space):
    store = {"to": f"s3://{space.bucket}/unwaited", "secret": space.secret}
    script = f"""trap 'echo last > "$MPIFLOW_CHECKPOINTS/step-1.txt"; exit 143' TERM; {FOR_EVER}"""
    run = space.client().submit(shell_job(space, "unwaited", script, checkpoints=store, resources={"gpus": 1}))
    wait_for_line(space, run, "ready")
    colleague = space.account("mpiflow-user")

    space.client(colleague).get(run.id).cancel("No longer needed.", wait=False)

    status = wait_for_end(space, run.id)
    assert (status["phase"], status["cancelledBy"].rpartition(":")[2]) == ("Cancelled", colleague.name)
    assert status["checkpoint"].startswith(f"{store['to']}/{run.id}/checkpoints/step-1")
    assert_pods_have_ended_and_go(space, run)


@side_by_side
def test_a_lease_that_nobody_renews_frees_the_quota_and_one_that_is_renewed_does_not(bare):
    job = shell_job(bare, "leased", "true", scheduling=NO_NODE)
    kept = bare.client().submit(job, lease=timedelta(seconds=20))
    dropped = bare.client().submit(job, lease=timedelta(seconds=25))

    for _ in kept.follow():
        if as_viewer(dropped).status().phase.final:
            break

    assert failure_of(dropped).kind == "abandoned"
    assert not bare.get("trainjobs", selector=f"mpiflow.dev/run={dropped.id}")
    assert kept.cancel().phase == Phase.CANCELLED


@side_by_side
def test_reading_writes_nothing_even_with_a_clock_that_is_a_day_fast(bare, tmp_path):
    job = shell_job(bare, "read", "true", timeout="1h", scheduling=NO_NODE | {"start_timeout": "1h"})
    run = bare.client().submit(job, lease=timedelta(minutes=10))
    until(lambda: pods_of(bare, run), "its pods")
    program = f"""
import datetime
class Fast(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return super().now(tz) + datetime.timedelta(days=1)
datetime.datetime = Fast
from mpiflow import Client
client = Client.kubernetes()
run = client.get({run.id!r})
client.list(), run.poll(), list(run.logs()), run.report_html()
print(run.status().phase, run.status().warnings)
"""
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        env = os.environ | {"KUBECONFIG": str(proxy.kubeconfig)}
        printed = subprocess.run([sys.executable, "-c", program], env=env, text=True, capture_output=True)

    assert printed.stdout == "Starting ()\n", printed.stderr
    assert {request.partition(" ")[0] for request in proxy.requests} == {"GET"}
    run.delete()
    until(lambda: not objects_of(bare, run.id), "its objects to go")
