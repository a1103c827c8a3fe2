"""Kubeflow's Model Registry, through its own client."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import urllib3

from mpiflow_initializers.checkpoints.collect import model_format
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.registries import kubeflow
from mpiflow_initializers.registries.version import Version
from mpiflow_initializers.retries import Transient, retrying
from support.fault_servers import Reply
from support.minio import free_port
from support.model_registry import down, in_step, losing_the_reply, needing, running_registry

WRITES = ("/registered_models", "/model_versions", "/artifacts")


def version_for(registry):
    facts = {"format": "huggingface", "storage_secret": "store", "author": "ann", "namespace": "team"}
    facts |= {"metrics": {"eval/loss": 0.25, "step": 10.0}, "lineage": {"input.dataset.source": "s3://corpus/ünï"}}
    return Version(registry.name, "sft-abc", "s3://models/runs/sft-abc/model", "sha256:01", **facts)


def register(registry, secret=None, **changes):
    return kubeflow.register(registry.url, replace(version_for(registry), **changes), Credentials(secret or {}, {}))


def test_a_version_is_found_as_kserve_looks_for_it_and_a_repeat_writes_nothing(registry):
    done = register(registry)

    name, version_name = done.reference.removeprefix("model-registry://").split("/")
    model = registry.get("registered_model", name=name)
    version = registry.get("model_version", name=version_name, parentResourceId=model["id"])
    [artifact] = registry.get(f"model_versions/{version['id']}/artifacts")["items"]
    assert (artifact["artifactType"], artifact["uri"]) == ("model-artifact", "s3://models/runs/sft-abc/model")
    assert (artifact["storageKey"], artifact["storagePath"]) == ("store", "runs/sft-abc/model")
    assert (artifact["modelFormatName"], version["author"]) == ("huggingface", "ann")
    properties = version["customProperties"]
    assert properties["metric.eval/loss"]["double_value"] == 0.25
    assert properties["mpiflow.digest"]["string_value"] == "sha256:01"
    assert properties["mpiflow.input.dataset.source"]["string_value"] == "s3://corpus/ünï"

    registry.requests.clear()
    assert register(registry) == done
    assert {request.method for request in registry.requests} == {"GET"}


def test_a_server_with_the_later_version_of_the_api_is_served_too():
    with running_registry(api="v1") as registry:
        register(registry)

        assert len(registry.versions()) == 1
        assert all(request.path.startswith("/api/model_registry/v1/") for request in registry.requests)


def test_the_stand_in_refuses_what_the_description_lacks(registry):
    for wrong in ({"name": registry.name, "colour": "red"}, {"name": registry.name, "state": "ASLEEP"}):
        assert urllib3.request("POST", f"{registry.url}{registry.root}/registered_models", json=wrong).status == 400


@pytest.mark.parametrize("write", WRITES)
def test_a_lost_reply_leaves_one_whole_version(registry, write):
    registry.fault = losing_the_reply(write)

    with pytest.raises(Transient, match="HTTP 504"):
        register(registry)
    register(registry)

    assert [len(version["artifacts"]) for version in registry.versions()] == [1]


@pytest.mark.parametrize("write", WRITES)
def test_two_at_once_leave_one_whole_version(registry, write):
    registry.fault = in_step(write)

    with ThreadPoolExecutor() as pool:
        one, other = pool.map(lambda _: retrying(lambda: register(registry)), range(2))

    assert one == other
    assert [len(version["artifacts"]) for version in registry.versions()] == [1]


def test_other_weights_from_a_run_of_the_same_name_are_another_version(registry):
    first, second = register(registry), register(registry, digest="sha256:02", uri="pvc://models/sft-abc/model.v2")

    assert register(registry, digest="sha256:02") == second
    found = {version["name"]: version["artifacts"][0]["uri"] for version in registry.versions()}
    assert found == {first.version: first.uri, second.version: "pvc://models/sft-abc/model.v2"}


def test_a_token_and_a_private_ca_come_from_the_secret_and_no_error_holds_the_token(tmp_path):
    files = ["-keyout", tmp_path / "private.key", "-out", tmp_path / "public.crt"]
    subject = ["-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, *files], check=True, capture_output=True)
    trust = {"ca.crt": (tmp_path / "public.crt").read_text()}
    with running_registry(certs=tmp_path) as registry:
        registry.fault = needing("Bearer right")

        with pytest.raises(BadInput, match=r"certificate .* is not trusted"):
            register(registry, {"token": "right"})
        with pytest.raises(BadInput, match="holds no PEM certificate"):
            register(registry, {"ca.crt": "-----BEGIN CERTIFICATE-----\nnonsense"})
        with pytest.raises(BadInput, match=r"refused the login \(HTTP 401: Bearer \*\*\* is not valid"):
            register(registry, trust | {"token": "hunter2"})
        register(registry, trust | {"token": "right\r\n"})

        assert len(registry.versions()) == 1


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (down, r"failing or overloaded \(HTTP 503\)"),
        (lambda *_: Reply(404, b"no such route"), "Check the address, and the kind"),
        (lambda *_: Reply(200, b"<html>Sign in</html>", {"content-type": "text/html"}), "sign-in page"),
        (lambda *_: Reply(200, b"{}" * 50, cut_at=3), "No answer"),
    ],
)
def test_a_fault_that_may_pass_is_named(registry, fault, words):
    registry.fault = fault

    with pytest.raises(Transient, match=words):
        register(registry)


def test_a_closed_port_may_pass_too():
    with pytest.raises(Transient, match=r"No answer from http://127.0.0.1"):
        kubeflow.reach(f"http://127.0.0.1:{free_port()}", Credentials({}, {}))


@pytest.mark.parametrize(
    ("paths", "name"),
    [
        (["config.json", "model-00001-of-00002.safetensors"], "huggingface"),
        (["model.onnx", "config.json"], "onnx"),
        (["1/saved_model.pb"], "tensorflow"),
        (["model.pt", "config.json"], None),
    ],
)
def test_a_format_is_named_only_if_a_runtime_loads_the_files(paths, name):
    assert model_format.of(paths) == name
