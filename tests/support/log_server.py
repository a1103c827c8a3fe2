"""The part of an API server that logs need, on loopback, so that a pod can go at a chosen line."""

import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from kubernetes import client

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.render.common import LAUNCHER, ROLE_LABEL


class Launcher:
    def __init__(self, name, created):
        self.name, self.created, self.phase = name, created, "Running"
        self.lines, self.reads = [], []
        self.streamed = None
        """If set, open streams break before this line."""

    def print(self, *texts):
        for text in texts:
            self.lines.append((self.created + timedelta(milliseconds=len(self.lines) + 1), text))

    @property
    def pod(self):
        running, ended = {"startedAt": self.created.isoformat()}, {"containerID": "c", "exitCode": 0}
        state = {"running": running} if self.phase == "Running" else {"terminated": ended}
        return {
            "metadata": {
                "name": self.name,
                "creationTimestamp": self.created.isoformat(),
                "labels": {ROLE_LABEL: LAUNCHER},
            },
            "spec": {"containers": [{"name": "node"}]},
            "status": {"phase": self.phase, "containerStatuses": [{"name": "node", "state": state}]},
        }


class LogServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.launchers, self.saved, self.closing = {}, {}, threading.Event()
        self._created = datetime.now(UTC).replace(microsecond=0)

    def launch(self):
        self._created += timedelta(seconds=1000)
        launcher = Launcher(f"launcher-{self._created.timestamp():.0f}", self._created)
        self.launchers[launcher.name] = launcher
        return launcher

    def delete(self, launcher):
        del self.launchers[launcher.name]

    def pods(self):
        return [launcher.pod for launcher in self.launchers.values()]

    def api(self):
        configuration = client.Configuration(host=f"http://127.0.0.1:{self.server_port}")
        return Api(connect("team", api_client=client.ApiClient(configuration)))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        *_, owner, name = url.path.split("/")
        if name == "log" and owner in self.server.launchers:
            with suppress(OSError):
                self._log(self.server.launchers[owner], parse_qs(url.query))
        elif name == "pods":
            self._reply(200, {"metadata": {}, "items": self.server.pods()})
        else:
            self._reply(200 if name in self.server.saved else 404, self.server.saved.get(name, {}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        metadata = body["metadata"]
        revision = self.server.saved.get(metadata["name"], {}).get("metadata", {}).get("resourceVersion")
        if metadata.get("resourceVersion") != revision:
            return self._reply(409, {})
        metadata["resourceVersion"] = str(int(revision or 0) + 1)
        self.server.saved[metadata["name"]] = body
        return self._reply(200, body)

    do_PUT = do_POST

    def _reply(self, status, document):
        data = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _log(self, launcher, query):
        launcher.reads.append(query)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        since, sent = datetime.fromisoformat(query.get("sinceTime", ["2000-01-01T00:00:00Z"])[0]), 0
        while True:
            last = query["follow"] == ["false"] or launcher.phase != "Running"
            last = last or launcher.name not in self.server.launchers or self.server.closing.is_set()
            lines = launcher.lines[sent : launcher.streamed if query["follow"] == ["true"] else None]
            sent += len(lines)
            if data := "".join(f"{at:%FT%T.%fZ} {text}\n" for at, text in lines if at >= since).encode():
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            if last:
                self.wfile.write(b"0\r\n\r\n")
                return
            self.server.closing.wait(0.02)

    def log_message(self, *_):
        pass


@contextmanager
def log_server():
    with LogServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
