"""What retraining learns from a node about its image, and as whom its helper pods run."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mpiflow.workflows import retraining
from support.cluster_runs import shell_job
from support.side_by_side import side_by_side, started  # noqa: F401

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.timeout(1500),
    pytest.mark.skipif("MPIFLOW_TEST_DAEMONS" not in os.environ, reason="It needs the test cluster's own node."),
]
LOGIN = base64.b64encode(b"reader:password").decode()


def ctr(*arguments):
    return subprocess.run(["ctr", "--namespace=k8s.io", *arguments], capture_output=True, check=True).stdout


class Registry(BaseHTTPRequestHandler):
    """Serves one of the node's own images under any tag, to those who log in."""

    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {LOGIN}":
            return self.reply(401, {"WWW-Authenticate": 'Basic realm="test"'})
        _, kind, digest = ctr("images", "list", f"name=={self.server.image}").decode().splitlines()[1].split()[:3]
        wanted = self.path.partition("?")[0].rpartition("/")[2]
        digest = wanted if wanted.startswith("sha256:") else digest
        return self.reply(200, {"Content-Type": kind, "Docker-Content-Digest": digest}, ctr("content", "get", digest))

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def planner(space, name, **fields):
    root = f"s3://{space.bucket}/{name}"
    space.s3.put_object(Bucket=space.bucket, Key=f"{name}/data/holdout.txt", Body=name.encode())
    space.s3.put_object(Bucket=space.bucket, Key=f"{name}/data/train.txt", Body=b"rows")
    places = {"dataset": {"uri": f"{root}/data/"}, "checkpoints": {"to": f"{root}/store"}}
    fields |= {part: place | {"secret": space.secret} for part, place in places.items()}
    job = shell_job(space, name, 'echo 1 > "$MPIFLOW_OUTPUT/weights"', **fields)
    return lambda: retraining.plan(space.client(), job, f"{root}/current", score_command="score", metric="m")


def train(space, plan):
    run = space.client().submit(plan.job)
    run.wait()
    assert retraining.promote(space.client(), plan, run.id, 1.0).promoted
    return run


@side_by_side
@pytest.mark.thorough
def test_a_tag_that_moves_in_a_private_registry_is_noticed_although_the_node_has_the_old_image(space):
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        registry.image, host = space.cluster.images["openmpi4"], f"localhost:{registry.server_port}"
        login = json.dumps({"auths": {host: {"auth": LOGIN}}})
        secret = ("--type=kubernetes.io/dockerconfigjson", f"--from-literal=.dockerconfigjson={login}")
        space.kubectl("create", "secret", "generic", "registry", *secret)
        plan = planner(space, "moving", image=f"{host}/train:nightly", pull_secrets=["registry"])

        run = train(space, plan())
        unchanged = plan()
        registry.image = space.cluster.images["openmpi5"]
        moved = plan()
        registry.shutdown()

    assert (unchanged.train, unchanged.reason) == (
        False,
        f"Neither the inputs nor the job have changed since {run.id}.",
    )
    assert (moved.train, moved.reason) == (True, f"Changed since {run.id}: the image.")
    assert moved.job.pod_patch.worker["spec"]["containers"] == [{"name": "node", "imagePullPolicy": "Always"}]


@side_by_side
@pytest.mark.thorough
def test_with_no_registry_the_nodes_copy_counts_and_helpers_run_as_the_job_does(space):
    plan = planner(space, "preloaded", run_as_user=4321)

    first = plan()
    assert (space.volume / first.inputs["dataset"].path).stat().st_uid == 4321
    train(space, first)
    second = plan()

    assert not second.train
    assert "the copy that the node has counts" in second.reason


@side_by_side
def test_an_image_whose_digest_cannot_be_learnt_is_said_to_count_as_changed(space):
    plan = planner(space, "absent", image="localhost/absent:1")()

    assert plan.train
    assert "localhost/absent:1 could not be learnt" in plan.reason
