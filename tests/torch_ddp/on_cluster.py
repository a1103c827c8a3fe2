"""A DDP script on the test cluster, in an image with no MPI and no OpenSSH."""

import json
from functools import partial

import pytest

from cluster.conftest import cluster, space  # noqa: F401
from cluster.harness.node import load
from support.cluster_runs import mpiflow
from torch_ddp import image
from torch_ddp.faults import PATIENCE, PYTHON, assert_restarted_in_place, strike, training, weights


@pytest.mark.timeout(1800)
def test_faults_leave_the_weights_as_they_are_with_none(space, tmp_path):  # noqa: F811
    load([image.build(PYTHON)])
    fields = {"image": image.NAME, "checkpoints": {"to": f"s3://{space.bucket}", "secret": space.secret}}
    undisturbed = space.client().submit(training("undisturbed", "python", 0, **fields))
    run = space.client().submit(training("disturbed", "python", 0.1, **fields))

    def send(signal, rank):
        script = f"! which mpirun ssh sshd | grep . && kill -{signal} $(cat /run/mpiflow/{rank}.pid)"
        space.kubectl("exec", pod(rank), "-c", "node", "--", "sh", "-c", script)

    def delete(worker):
        space.kubectl("delete", pod(worker), "--wait=false")

    def pod(worker):
        selector = f"batch.kubernetes.io/job-name={run.id}-1-node-0,batch.kubernetes.io/job-completion-index={worker}"
        return space.kubectl("get", "pods", f"-l{selector}", "--field-selector=status.phase=Running", "-oname").strip()

    def final_weights(run):
        key = run.wait(timeout=PATIENCE).model.removeprefix(f"s3://{space.bucket}/").rstrip("/")
        space.s3.download_file(space.bucket, f"{key}/model.pt", str(tmp_path / run.id))
        return weights(tmp_path / run.id)

    strike(run, [partial(send, "KILL", 1), partial(delete, 0), partial(send, "STOP", 0), partial(delete, 1)])

    assert final_weights(run) == final_weights(undisturbed)
    assert_restarted_in_place(run, [("killed", 1), ("worker-lost", 0), ("hang", 0), ("worker-lost", 1)])


@pytest.mark.timeout(900)
def test_the_acceptance_suite_measures_scaling(space, tmp_path):  # noqa: F811
    load([image.build(PYTHON)])
    store = {"to": f"s3://{space.bucket}", "secret": space.secret}
    (job := tmp_path / "job.yaml").write_text(
        training("any", "python", 0, image=image.NAME, checkpoints=store).to_yaml()
    )

    result = json.loads(mpiflow(space, "acceptance", job, "--to", tmp_path / "report.md", "-o", "json").stdout)

    print((tmp_path / "report.md").read_text())
    one, two = result["scaling"]
    assert (one["ranks"], two["ranks"], two["device"]) == (1, 2, "cpu")
    assert two["efficiency"] == pytest.approx(two["tokens_per_s"] / one["tokens_per_s"] / 2)
    assert two["bus_mb_s"] > 0
    passed = {check["name"] for check in result["checks"] if check["state"] == "ok"}
    assert {"restart", "hang", "checkpoint"} <= passed
    assert not [status.run for status in space.client().list() if status.name.startswith("mpiflow-")]
