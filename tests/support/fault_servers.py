"""Loopback servers that inject faults, such as a proxy in front of MinIO."""

import http.client
import re
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return {name: values[0] for name, values in parse_qs(urlsplit(self.target).query, True).items()}


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    """Send only this many bytes of the body, and close the connection."""
    hold: bool = False
    """With `cut_at`: keep the connection open and silent instead."""


class Server(ThreadingHTTPServer):
    """Answers with `answer(request)`. A test may set `fault(request, answer)` to intercept requests."""

    request_queue_size = 256

    def __init__(self, answer, certs=None, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        if certs:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certs / "public.crt", certs / "private.key")
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if certs else 'http'}://{host}:{self.server_port}"
        self.answer, self.fault = answer, None
        self.requests, self.closing = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        """Clients are killed on purpose."""

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        server, headers = self.server, {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        server.requests.append(request)
        reply = server.fault(request, server.answer) if server.fault else server.answer(request)
        self.send_response_only(reply.status)
        for name, value in ({"content-length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: reply.cut_at])
        if reply.hold:
            server.closing.wait()
        self.close_connection |= reply.cut_at is not None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


def forwarding_to(endpoint):
    """The Host header goes through unchanged, so signatures stay valid."""

    def answer(request):
        connection = http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=120)
        try:
            target = re.sub(r"^http://[^/]*", "", request.target)
            connection.request(request.method, target, request.body, request.headers)
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            return Reply(response.status, response.read(), headers)
        finally:
            connection.close()

    return answer


def s3_error(status, code, message="injected"):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


def ignoring_conditions(request, answer):
    """A store that ignores conditional writes."""
    if request.method in ("PUT", "POST"):
        request.headers.pop("if-match", None)
        request.headers.pop("if-none-match", None)
    return answer(request)


def refusing_conditions(request, answer):
    if request.method in ("PUT", "POST") and {"if-match", "if-none-match"} & request.headers.keys():
        return s3_error(501, "NotImplemented")
    return answer(request)


def like_ceph(request, answer):
    """A write's If-Match is compared with the bare ETag, a missing key is denied to a user of one prefix, and the
    answer to a completed upload has an empty ETag."""
    if request.method in ("PUT", "POST") and '"' in request.headers.get("if-match", ""):
        return s3_error(412, "PreconditionFailed")
    reply = answer(request)
    if request.method == "POST":
        reply.body = re.sub(rb"<ETag>.*</ETag>", b"<ETag></ETag>", reply.body)
        reply.headers.pop("content-length", None)
    return s3_error(403, "AccessDenied") if reply.status == 404 and not request.query else reply


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def file_reply(request, data, headers=None):
    if span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
        start, last = int(span[1]), min(int(span[2]), len(data) - 1)
        return Reply(
            206, data[start : last + 1], {"content-range": f"bytes {start}-{last}/{len(data)}", **(headers or {})}
        )
    return Reply(200, data, dict(headers or {}))
