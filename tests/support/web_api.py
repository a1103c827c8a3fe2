"""The dashboard's server as a process, and requests to it."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import urllib3
import yaml

from support.local_runs import MPIFLOW
from support.waiting import until

PUBLIC_HOST = "mpiflow.example"
_HTTP = urllib3.PoolManager(maxsize=64, retries=False, timeout=120)


@dataclass(frozen=True)
class WebApi:
    """A path that does not start with a slash is below /api/v1/."""

    url: str
    log: Path
    token: str
    headers: dict

    def with_headers(self, headers):
        return replace(self, headers=headers)

    def through_the_proxy(self, token):
        """As the OAuth proxy passes on a request of the app."""
        return self.with_headers(
            {"Host": PUBLIC_HOST, "X-Forwarded-Access-Token": token, "X-Requested-With": "mpiflow"}
        )

    def request(self, method, path, **options):
        path = path if path.startswith("/") else f"/api/v1/{path}"
        return _HTTP.request(method, self.url + path, headers=self.headers, redirect=False, **options)

    def call(self, method, path, status, **options):
        reply = self.request(method, path, **options)
        assert reply.status == status, reply.data
        return reply.json() if reply.data else None

    def get(self, path, **query):
        return self.call("GET", path, 200, fields=query)

    def post(self, path, body=None, status=200):
        return self.call("POST", path, status, json=body)

    def error(self, method, path, status, body=None):
        return self.call(method, path, status, json=body)["error"]


def token_of(kubeconfig):
    return yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]["token"]


@contextmanager
def served(folder, *arguments, env=None):
    """`mpiflow ui` or `mpiflow dashboard`, working in the folder."""
    log = folder / "server.log"
    with log.open("w") as output:
        command = [MPIFLOW, *map(str, arguments), "--port=0"]
        process = subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stdout=output, stderr=output)

    def printed():
        assert process.poll() is None, log.read_text()
        return re.search(r"(http://127\.0\.0\.1:\d+)(?:/\?token=(\S+))?\n", log.read_text())

    try:
        url, token = until(printed, "the server's address").groups()
        yield WebApi(url, log, token, {"Authorization": f"Bearer {token}"} if token else {})
    finally:
        process.terminate()
        process.wait(30)
