"""A command in a pod, with the faults and the proxies that the test cluster does not have."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kubernetes.client import ApiClient, Configuration

from mpiflow.backends.debugging import Streams
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.api.exec import run_in_pod
from mpiflow.errors import BadInput, MpiflowError, Unavailable


def frame(data, first_byte=0x82):
    return bytes([first_byte, len(data)]) + data


CLOSE = frame(b"", 0x88)
SUCCESS = frame(b'\x03{"status": "Success"}') + CLOSE


class Handler(BaseHTTPRequestHandler):
    """Gives the server's `refusals` in turn, and then opens a websocket and sends its `frames`."""

    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.answer(200, {})

    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        if self.server.refusals:
            status, message = self.server.refusals.pop(0)
            body = json.dumps({"message": message}).encode()
            self.answer(status, {"Content-Length": len(body)}, body)
            return
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        headers = {
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Accept": base64.b64encode(hashlib.sha1(key.encode()).digest()).decode(),
            "Sec-WebSocket-Protocol": self.server.protocol,
        }
        self.answer(101, headers, self.server.frames)
        if self.server.lingers:
            self.rfile.read()
        self.close_connection = True

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.tokens, server.tunnels, server.refusals = [], [], []
        server.frames, server.protocol, server.lingers = SUCCESS, "v5.channel.k8s.io", True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(server, tmp_path):
    """Gives the exit code and the output. Each new client has a new token."""
    tokens = iter(range(9))

    def run(*, stdin=False, timeout=120, headers=(), **settings):
        def make_client():
            configuration = Configuration(host=server.url)
            for name, value in settings.items():
                setattr(configuration, name, value)
            client = ApiClient(configuration)
            client.default_headers.update(headers, Authorization=f"Bearer {next(tokens)}")
            return client

        with (tmp_path / "in").open("w+b") as empty, (tmp_path / "out").open("wb") as output:
            streams = Streams(empty.fileno() if stdin else None, output.fileno(), output.fileno())
            code = run_in_pod(Api(connect("team", api_client=make_client)), "pod", "node", ["ls"], streams, timeout)
        return code, (tmp_path / "out").read_bytes()

    return run


def test_a_message_in_fragments_with_a_ping_between_is_whole(server, run):
    server.frames = frame(b"\x01first ", 0x02) + frame(b"ping", 0x89) + frame(b"second", 0x80) + SUCCESS

    assert run() == (0, b"first second")


@pytest.mark.parametrize("last", [b"", CLOSE, frame(b'\x03{"status": "Succ')[:9]])
def test_a_connection_that_ends_with_no_status_is_never_a_success(server, run, last):
    server.frames, server.lingers = frame(b"\x01half") + last, False

    with pytest.raises(Unavailable, match="broke before the command ended"):
        run()


def test_a_runtime_that_cannot_start_the_command_is_quoted(server, run):
    server.frames = frame(b'\x03{"status": "Failure", "message": "container is not running"}') + CLOSE

    with pytest.raises(MpiflowError, match="container is not running"):
        run()


def test_a_silent_pod_is_given_up_on(server, run):
    server.frames = b""

    with pytest.raises(Unavailable, match="did not answer within"):
        run(timeout=0.01)


def test_an_old_cluster_that_cannot_end_the_input_gets_a_warning(server, run, caplog):
    server.protocol = "v4.channel.k8s.io"

    run(stdin=True)

    assert "its input has ended" in caplog.text


def test_expired_credentials_are_renewed_and_nothing_else_is_tried_again(server, run):
    server.refusals = [(401, "Unauthorized"), (500, "error dialing backend")]

    with pytest.raises(Unavailable, match="500: error dialing backend"):
        run()

    assert server.tokens == ["Bearer 0", "Bearer 1"]


def test_a_policys_refusal_is_not_blamed_on_the_role(server, run):
    server.refusals = [(403, "admission webhook denied the request")]

    with pytest.raises(BadInput, match="admission webhook denied") as raised:
        run()

    assert "mpiflow-debugger" not in str(raised.value)


def test_a_client_that_impersonates_does_not_act_as_itself(server, run):
    with pytest.raises(BadInput, match="impersonate"):
        run(headers={"Impersonate-User": "vera"})

    assert server.tokens == []


def test_it_uses_a_proxy_exactly_when_the_clients_other_requests_do(server, run, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")

    assert (run(proxy=None), server.tunnels) == ((0, b""), [])
    assert (run(proxy=server.url), server.tunnels) == ((0, b""), [server.url.removeprefix("http://")])
