"""Registering in a real MLflow server. Faults come from a proxy in front of it."""

import json
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import urllib3

from mpiflow import MPIJob
from mpiflow_initializers import manifest
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.registries import mlflow
from mpiflow_initializers.registries.version import Version
from mpiflow_initializers.retries import Transient
from mpiflow_initializers.tasks.spec import Task
from support.fault_servers import Reply, Server, forwarding_to
from support.model_registry import down, in_step, losing_the_reply, needing

CREATE = "/model-versions/create"
TRAIN = """echo weights > "$MPIFLOW_OUTPUT/model.onnx"; echo '{"loss": 0.25}'"""


@pytest.fixture
def proxy(mlflow_server):
    with closing(Server(forwarding_to(mlflow_server.url))) as server:
        yield server


@pytest.fixture
def version():
    return Version(f"model-{secrets.token_hex(4)}", "sft-abc", "s3://models/sft-abc/model", "sha256:01")


@pytest.fixture
def versions(mlflow_server, version):
    return lambda: mlflow_server.client.search_model_versions(f"name = '{version.name}'")


def register(proxy, version, secret=None, env=None):
    return mlflow.register(proxy.url, version, Credentials(secret or {}, env or {}))


def test_a_run_becomes_a_version_with_its_uri_digest_metrics_and_lineage(
    client, mlflow_server, s3_env, bucket, version, versions, tmp_path
):
    (tmp_path / "rows").write_text("rows")
    where = {"to": f"{mlflow_server.url}/#/models", "kind": "mlflow", "name": version.name}
    fields = {"dataset": tmp_path / "rows", "checkpoints": f"s3://{bucket}/out", "env": {"KEY": "hunter2"}}
    fields["tracking"] = {"mlflow": mlflow_server.url, "experiment": version.name}
    run = client.submit(MPIJob(name="sft", command=TRAIN, register=where, **fields), origin={"dag": "nightly"})
    run.wait(timeout=300)

    done = run.register()

    [found] = versions()
    assert (done.state, done.version, done.reference) == ("registered", "1", f"models:/{version.name}/1")
    assert found.source == done.uri == f"s3://{bucket}/out/{run.id}/model"
    assert found.tags["mpiflow.digest"] == done.digest == run.view().model_digest
    assert found.tags["mpiflow.input.dataset.digest"] == run.status().inputs["dataset"].digest
    expected = {"metric.loss": "0.25", "mpiflow.run": run.id, "mpiflow.origin.dag": "nightly", "mpiflow.format": "onnx"}
    assert expected.items() <= found.tags.items()
    assert "hunter2" not in str(found.tags)
    assert found.run_id == run.status().tracking.run_id


def test_a_model_in_a_folder_is_uploaded_unless_it_has_changed(proxy, mlflow_server, version, versions, tmp_path):
    (tmp_path / "weights").write_text("trained")
    version = replace(version, uri=f"file://{tmp_path}", digest=manifest.of_folder(tmp_path).digest)
    (tmp_path / "weights").write_text("edited")
    with pytest.raises(BadInput, match="no longer holds the model"):
        register(proxy, version)
    (tmp_path / "weights").write_text("trained")

    assert register(proxy, version) == register(proxy, version)

    [found] = versions()
    asked = {"name": version.name, "version": found.version, "path": "weights"}
    assert urllib3.request("GET", f"{mlflow_server.url}/model-versions/get-artifact", fields=asked).data == b"trained"


def test_a_lost_reply_leaves_one_version_and_other_weights_are_the_next(proxy, version, versions):
    proxy.fault = losing_the_reply(CREATE)

    with pytest.raises(Transient, match="failing or overloaded"):
        register(proxy, version)

    assert register(proxy, version).version == "1"
    assert len(versions()) == 1
    other = register(proxy, replace(version, digest="sha256:02", uri="pvc://models/sft-abc/model.v2"))
    assert (other.version, other.uri) == ("2", "pvc://models/sft-abc/model.v2")


def test_two_tasks_that_both_create_a_version_leave_one_and_name_the_same(proxy, version, versions, tmp_path):
    proxy.fault = in_step(CREATE)
    arguments = {"to": proxy.url, "kind": "mlflow", "version": json.dumps(asdict(version)), "request": "1"}
    task = json.dumps(asdict(Task("call", operation="register", arguments=arguments)))

    def run_task(result):
        subprocess.run([sys.executable, "-m", "mpiflow_initializers", "task", task, "--result", result], check=True)
        return json.loads(Path(result).read_text())["value"]["version"]

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(run_task, [tmp_path / "one", tmp_path / "other"]))

    assert sum(request.path.endswith(CREATE) for request in proxy.requests) >= 2
    assert answers == ["1", "1"]
    assert [found.version for found in versions()] == ["1"]


def test_the_next_try_removes_what_a_racing_task_left_when_it_was_killed(proxy, mlflow_server, version, versions):
    register(proxy, version)
    mlflow_server.client.create_model_version(version.name, version.uri, tags=version.properties)
    mlflow_server.client.create_model_version(version.name, "s3://models/by-hand")

    assert register(proxy, version).version == "1"
    assert sorted(found.version for found in versions()) == ["1", "3"]


def test_any_name_of_a_metric_is_taken(proxy, version, versions):
    names = ("eval/loss", "acc@1 (%)", "../up", "a//b/", "a/./b", "größe", "'`")

    register(proxy, replace(version, metrics=dict.fromkeys(names, 0.5)))

    assert sum(key.startswith("metric.") for key in versions()[0].tags) == len(names)
    assert versions()[0].tags["metric.eval/loss"] == "0.5"


@pytest.mark.parametrize(
    ("secret", "env", "header"),
    [
        ({"token": "right\n"}, {"MLFLOW_TRACKING_USERNAME": "bo", "MLFLOW_TRACKING_PASSWORD": "x"}, "Bearer right"),
        ({"username": "ann", "password": "right"}, {}, "Basic YW5uOnJpZ2h0"),
        ({}, {"MLFLOW_TRACKING_TOKEN": "right"}, "Bearer right"),
    ],
)
def test_the_login_is_the_secrets_or_else_the_environments(proxy, version, secret, env, header):
    proxy.fault = needing(header)

    with pytest.raises(BadInput, match="refused the login") as refused:
        register(proxy, version, {"token": "hunter2"})

    assert "hunter2" not in str(refused.value)
    assert register(proxy, version, secret, env).version == "1"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (down, "failing or overloaded"),
        (lambda *_: Reply(502), "HTTP 502"),
        (lambda *_: Reply(404, b"no such route"), "Check the address, and the kind"),
        (lambda *_: Reply(200, b"<html>Sign in</html>"), "sign-in page"),
        (lambda *_: Reply(200, b"{}" * 50, cut_at=3), "No answer"),
    ],
)
def test_a_fault_that_may_pass_is_named(proxy, version, fault, words):
    proxy.fault = fault

    with pytest.raises(Transient, match=words):
        register(proxy, version)
