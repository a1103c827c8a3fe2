"""A tracked run on the cluster, with a real MLflow server, its real client and tensorboardX."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest

from cluster.harness.host import NODE_IP
from mpiflow import MPIJob
from support.cluster_runs import PATIENCE, pods_of
from support.fault_servers import Reply
from support.needs import missing
from support.tracking import Tracker
from support.waiting import until

TRAINING = """
import json, os, time
from pathlib import Path
import mlflow
from tensorboardX import SummaryWriter

rank, saves = int(os.environ["RANK"]), Path(os.environ["MPIFLOW_CHECKPOINTS"])
done = 2 if os.environ["MPIFLOW_RESUME_FROM"] else 0
mlflow.set_experiment("the script's own")
mlflow.start_run()
with SummaryWriter() as in_the_code, SummaryWriter("/tmp/tb") as in_the_pod:
    for step in range(done + 1, done + 5):
        print(json.dumps({"step": step, "printed": step + rank}))
        mlflow.log_metric("logged", step + rank, step)
        in_the_code.add_scalar("in_the_code", step + rank, step)
        in_the_pod.add_scalar("in_the_pod", step + rank, step)
if rank == 0 and not done:
    mlflow.log_text("words", "notes.txt")
    (saves / "step-2").mkdir()
    for name in ("weights", "_SUCCESS"):
        (saves / "step-2" / name).write_text("2")
    while not Path("/shared/restart").exists():
        time.sleep(0.2)
    os.kill(os.getpid(), 9)
Path(os.environ["MPIFLOW_OUTPUT"], "model.bin").write_text("x")
"""
KEYS = ("printed", "logged", "in_the_code", "in_the_pod")


@pytest.mark.thorough
def test_a_run_is_tracked_through_a_lost_task_a_restart_and_an_outage_at_its_end(cluster, mlflow_server, tmp_path):
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("our own test cluster, whose pods can reach this process")
    pages = {"dashboard_url": "https://ui.example", "kfp_run_url": "https://kfp.example/#/runs/details/{id}"}
    space, server = cluster.new_space(config=pages), Tracker(mlflow_server, NODE_IP)
    space.kubectl("create", "secret", "generic", "mlflow", "--from-literal=token=hunter2")
    server.fault = lambda request, answer: (
        answer(request) if request.headers.get("authorization") == "Bearer hunter2" else Reply(401)
    )
    shared = space.volume.parent / "shared"
    for name in ("tensorboardX", "numpy", "numpy.libs"):  # The helper image has MLflow's client and protobuf.
        shutil.copytree(Path(sysconfig.get_path("purelib"), name), shared / name)
    (tmp_path / "train.py").write_text(TRAINING)
    fields = {
        "image": cluster.images["initializer"],
        "command": "python train.py",
        "code": str(tmp_path),
        "env": {"PYTHONPATH": "/shared"},
        "volumes": {"pvc": "training", "sub_path": "shared", "mount": "/shared"},
        "checkpoints": {"to": f"s3://{space.bucket}/out", "secret": space.secret},
        "tracking": server.setting(secret="mlflow"),
    }
    job = MPIJob.from_dict({"name": "tracked", "workers": 2, **fields})
    run = space.client().submit(job, origin={"pipeline_run": "abc"})

    def has_points(last):
        assert not run.status().diagnosis, "\n".join(map(str, run.logs()))
        return all(server.points(key) == [(step, step) for step in range(1, last + 1)] for key in KEYS)

    try:
        until(lambda: has_points(4), "the points of the live run", PATIENCE)
        assert "hunter2" not in str([pods_of(space, run), space.get("trainingrun", run.id)])
        space.kubectl("delete", "pod", "--selector", f"mpiflow.dev/task={run.id}-1-track", "--wait=false")
        server.go_down()
        (shared / "restart").touch()
        status = run.wait()
        assert [text for text in status.warnings if "HTTP 503" in text]
        server.come_back()
        until(lambda: space.get("trainingrun", run.id)["status"].get("settled"), "the next try", PATIENCE)
    finally:
        server.close()

    kept = server.only_run()
    assert has_points(6)
    assert (kept.info.status, status.restarts, status.metrics["in_the_pod"]) == ("FINISHED", 1, 6)
    assert kept.data.tags["mpiflow.dashboard"] == f"https://ui.example/ns/{space.namespace}/runs/{run.id}"
    assert kept.data.tags["mpiflow.pipeline"] == "https://kfp.example/#/runs/details/abc"
    assert kept.data.tags["mpiflow.model"] == status.model
    assert [each.path for each in server.client.list_artifacts(kept.info.run_id)] == ["notes.txt"]
    assert space.get("trainingrun", run.id)["status"]["trackingUrl"].endswith(kept.info.run_id)
    assert not [text for text in run.status().warnings if "MLflow" in text]
    assert space.get("jobs", selector=f"mpiflow.dev/run={run.id},!mpiflow.dev/attempt") == []
    stored = space.s3.list_objects_v2(Bucket=space.bucket, Prefix=f"out/{run.id}/logs/tensorboard/rank-0")["Contents"]
    assert len(stored) == 4
