"""A loopback proxy in front of a real API server, which counts requests and injects faults."""

import base64
import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}
"""The body of a watch that asks for a version which the server has forgotten."""


@dataclass
class Fault:
    """What to do to the next `times` requests whose `METHOD /path?query` matches, once `skip` of them have passed."""

    pattern: str
    times: float
    status: int | None = None
    message: str = "injected"
    lose_reply: bool = False
    """Only of a request that the server has carried out. Any other is no hit."""
    body: dict | None = None
    hang: bool = False
    """Say nothing until the client gives up."""
    before: Callable[[], object] | None = None
    """Called while the request waits."""
    after: Callable[[], object] | None = None
    """Called just before the reply is lost."""
    sending: str = ""
    """A pattern for the request's body."""
    skip: int = 0
    hits: int = 0


class ApiProxy:
    def __init__(self, kubeconfig, folder):
        self._config = yaml.safe_load(Path(kubeconfig).read_text())
        cluster = self._config["clusters"][0]["cluster"]
        self.upstream = urlsplit(cluster["server"])
        authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode() or None
        self.tls = ssl.create_default_context(cafile=cluster.get("certificate-authority"), cadata=authority)
        self.requests = []
        self.created = []
        self.faults = []
        self.streams = set()
        self.lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self._config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._server.server_port}"}
        self.kubeconfig = Path(folder) / "kubeconfig"
        self.kubeconfig.write_text(yaml.safe_dump(self._config))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.cut_streams()

    def inject(self, pattern, times=1, **what):
        self.faults.append(fault := Fault(pattern, times, **what))
        return fault

    def withdraw(self, fault):
        with self.lock:
            self.faults[:] = [other for other in self.faults if other is not fault]

    def cut_streams(self):
        """Break every open watch and log stream in mid-reply. Says how many there were."""
        streams = list(self.streams)
        for stream in streams:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)
        return len(streams)

    def fault_for(self, request, body=""):
        with self.lock:
            self.requests.append(request)
            for fault in self.faults:
                if fault.hits >= fault.times or not re.search(fault.pattern, request):
                    continue
                if not re.search(fault.sending, body):
                    continue
                if fault.skip:
                    fault.skip -= 1
                else:
                    fault.hits += 1
                    return fault
        return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        """A stream can be cut from the moment that it is among the requests."""
        if "watch=true" in self.path or "follow=true" in self.path:
            self.server.proxy.streams.add(self.connection)
        try:
            self.forward()
        finally:
            self.server.proxy.streams.discard(self.connection)

    def forward(self):
        proxy = self.server.proxy
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:
            raise ConnectionAbortedError
        fault = proxy.fault_for(f"{self.command} {unquote(self.path)}", body.decode())
        if self.command == "POST":
            proxy.created.append(json.loads(body))
        if fault and fault.before:
            fault.before()
        if fault and fault.hang:
            self.rfile.read()
            self.close_connection = True
            return
        if fault and fault.status:
            self.answer(fault)
            return
        upstream = http.client.HTTPSConnection(proxy.upstream.netloc, context=proxy.tls, timeout=120)
        headers = {key: value for key, value in self.headers.items() if key != "Host"}
        to_lose = fault and fault.lose_reply
        try:
            upstream.request(self.command, proxy.upstream.path.rstrip("/") + self.path, body or None, headers)
            reply = upstream.getresponse()
            if to_lose and reply.status < 300:
                self.close_connection, to_lose = True, False
                if fault.after:
                    fault.after()
            else:
                self.relay(reply)
        except (OSError, http.client.HTTPException):
            self.close_connection = True
        finally:
            if to_lose:
                with proxy.lock:
                    fault.hits -= 1
            upstream.close()

    do_GET = do_POST = do_PUT = do_DELETE = handle_request

    def answer(self, fault):
        status = {"kind": "Status", "code": fault.status, "message": fault.message}
        data = json.dumps(fault.body or status).encode() + b"\n"
        self.send_response(fault.status)
        self.send_header("Content-Length", str(len(data)))
        if fault.status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(data)

    def relay(self, reply):
        self.send_response(reply.status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while chunk := reply.read1(1 << 16):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass
