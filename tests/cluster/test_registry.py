"""Registering from helper pods, with the clients of the helper image."""

import json
import os
from contextlib import closing

import pytest

from cluster.harness.host import NODE_IP
from support.cluster_runs import PATIENCE, live_pods, mpiflow, shell_job
from support.fault_servers import Server, forwarding_to
from support.model_registry import down, needing, running_registry
from support.needs import missing
from support.waiting import until

TRAINING = """echo weights > "$MPIFLOW_OUTPUT/model.onnx"; echo '{"loss": 0.5}'"""


@pytest.mark.thorough
def test_the_controller_registers_after_an_outage_and_a_client_asks_for_another_registry(space, mlflow_server):
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("our own test cluster, whose pods can reach this process")
    space.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"token": "right"}})
    store = {"to": f"s3://{space.bucket}/registered", "secret": space.secret}

    def status(has):
        return until(lambda: has(found := space.get("trainingrun", run.id).get("status", {})) and found, "it", PATIENCE)

    with running_registry(host=NODE_IP) as registry:
        registry.fault = down
        fields = {"checkpoints": store, "register": registry.field | {"secret": "login"}, "resources": {"gpus": 1}}
        run = space.client().submit(shell_job(space, "registered", TRAINING, **fields))

        waiting = status(lambda found: found.get("finished") and "HTTP 503" in str(found.get("warnings")))
        assert (waiting["phase"], waiting["registration"]["state"]) == ("Succeeded", "pending")
        assert all("mpiflow.dev/task" in pod["metadata"]["labels"] for pod in live_pods(space, run))
        registry.fault = needing("Bearer right")
        settled = status(lambda found: found.get("settled"))

        [version] = registry.versions()
    [artifact] = version["artifacts"]
    assert settled["registration"]["reference"] == f"model-registry://{registry.name}/{run.id}"
    assert (artifact["uri"], artifact["storageKey"]) == (settled["model"], space.secret)
    assert version["customProperties"]["mpiflow.namespace"]["string_value"] == space.namespace
    assert "HTTP 503" not in str(settled.get("warnings"))

    with closing(Server(forwarding_to(mlflow_server.url), host=NODE_IP)) as proxy:
        proxy.fault = needing("Bearer right")
        options = ("--to", proxy.url, "--kind", "mlflow", "--name", run.id, "--secret", "login")
        first = json.loads(mpiflow(space, "register", run.id, *options, "-o", "json").stdout)
        again = space.client().get(run.id).register()

    [found] = mlflow_server.client.search_model_versions(f"name = '{run.id}'")
    assert (first["version"], again.version, again.error, found.source) == ("1", "1", None, settled["model"])
    status(lambda found: found.get("settled"))
    assert space.get("jobs", selector=f"mpiflow.dev/run={run.id},!mpiflow.dev/attempt") == []
