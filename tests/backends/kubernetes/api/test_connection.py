"""What a user is told when there is no cluster to talk to, or it will not talk."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from mpiflow import Client, MPIJob
from mpiflow.backends.kubernetes.api.secrets import read_secret
from mpiflow.errors import BadInput, Unavailable

JOB = MPIJob(name="hello", image="registry.example/train:1", command=["true"])


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def write_kubeconfig(path, server, token="first-token"):
    contexts = [
        {"name": "work", "context": {"cluster": "c", "user": "u", "namespace": "research"}},
        {"name": "bare", "context": {"cluster": "c", "user": "u"}},
    ]
    document = {
        "current-context": "work",
        "contexts": contexts,
        "clusters": [{"name": "c", "cluster": {"server": server} if server else {}}],
        "users": [{"name": "u", "user": {"token": token}}],
    }
    path.write_text(yaml.safe_dump(document))
    return path


@pytest.fixture
def refusing_server():
    """Answers every request with `server.status`, and notes what it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.body)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.status, server.body = [], 404, b""
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_with_no_kubeconfig_the_error_offers_a_local_run():
    with pytest.raises(BadInput, match=r"no kubeconfig at ~/.kube/config.*--local"):
        Client.kubernetes()


def test_a_kubeconfig_that_was_named_is_never_swapped_for_another(tmp_path, monkeypatch, refusing_server):
    (tmp_path / ".kube").mkdir()
    write_kubeconfig(tmp_path / ".kube/config", refusing_server.url)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "mistyped"))

    with pytest.raises(BadInput, match="mistyped"):
        Client.kubernetes()


def test_a_cluster_with_no_server_is_an_error_and_no_default_address(tmp_path):
    with pytest.raises(BadInput, match="names no API server"):
        Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", None))


def test_a_broken_kubeconfig_is_reported_without_quoting_its_token(tmp_path):
    (tmp_path / "config").write_text("users:\n- user: {token: hunter2\n")

    with pytest.raises(BadInput, match="not a valid kubeconfig") as raised:
        Client.kubernetes(kubeconfig=tmp_path / "config")
    assert "hunter2" not in str(raised.value)


def test_an_unknown_context_is_named(tmp_path, refusing_server):
    with pytest.raises(BadInput, match="staging"):
        Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", refusing_server.url), context="staging")


@pytest.mark.parametrize(
    ("arguments", "namespace"), [({}, "research"), ({"context": "bare"}, "default"), ({"namespace": "ml"}, "ml")]
)
def test_the_namespace_is_the_callers_or_else_the_contexts(tmp_path, refusing_server, arguments, namespace):
    client = Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", refusing_server.url), **arguments)

    with pytest.raises(BadInput, match=f"no run named some-run in the namespace {namespace}"):
        client.get("some-run").status()
    assert refusing_server.seen[0][0] == f"/apis/mpiflow.dev/v1alpha1/namespaces/{namespace}/trainingruns/some-run"


def test_a_cluster_without_trainer_says_so(tmp_path, refusing_server):
    client = Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", refusing_server.url))

    with pytest.raises(BadInput, match="Trainer v2 is not installed"):
        client.submit(JOB)


def test_a_server_that_is_down_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unused.getsockname()[1]}"
        client = Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", server))

        with pytest.raises(Unavailable, match=f"{server} did not answer: Connection refused"):
            client.list()


def test_a_server_that_never_answers_does_not_hang_the_caller(tmp_path, monkeypatch):
    monkeypatch.setattr("mpiflow.backends.kubernetes.api.client.READ_SECONDS", 0.2)
    monkeypatch.setattr("mpiflow.backends.kubernetes.api.client.RETRY_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"http://127.0.0.1:{silent.getsockname()[1]}"
        client = Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", server))

        with pytest.raises(Unavailable, match="timed out"):
            client.list()


def test_a_login_page_is_not_taken_for_the_api(tmp_path, refusing_server):
    refusing_server.status, refusing_server.body = 200, b"<html>Sign in</html>"
    client = Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", refusing_server.url))

    with pytest.raises(Unavailable, match="not from a Kubernetes API server"):
        client.list()


def test_after_a_401_the_kubeconfig_is_read_again_and_the_error_keeps_the_status(tmp_path, refusing_server):
    refusing_server.status, refusing_server.body = 401, json.dumps({"reason": "Unauthorized"}).encode()
    client = Client.kubernetes(kubeconfig=write_kubeconfig(tmp_path / "config", refusing_server.url))
    write_kubeconfig(tmp_path / "config", refusing_server.url, token="renewed-token")

    with pytest.raises(Unavailable, match="Log in") as raised:
        client.list()

    assert [token for _, token in refusing_server.seen[:2]] == ["Bearer first-token", "Bearer renewed-token"]
    assert (raised.value.status, raised.value.reason) == (401, "Unauthorized")


def test_a_secret_is_read_as_utf_8_and_never_altered(tmp_path, monkeypatch, refusing_server):
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", refusing_server.url)))

    def read(value):
        secret = {"data": {"password": base64.b64encode(value).decode(), "keystore": "/w=="}}
        refusing_server.status, refusing_server.body = 200, json.dumps(secret).encode()
        return read_secret("store", "research")["password"]

    assert read("café".encode("utf-8-sig")) == "café"
    with pytest.raises(BadInput, match="The key password of the secret 'store' is not UTF-8"):
        read("café".encode("cp1252"))
