"""A node whose pods only seem to run: it reports them as ready, serves their logs, and confirms their deletion.

It lets one small machine hold hundreds of pods. The API server, the scheduler and every controller are real.
A task succeeds at once with an empty result, except the uploader, which stays. A launcher prints one line of metrics,
or if its job is named `PRINTING`, a backlog of them and then one each second.
"""

import json
import math
import os
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from kubernetes import client, config, watch

NAME = "stand-in"
PLACEMENT = {"node_selector": {"test/stand-in": "yes"}, "tolerations": [{"key": "test/stand-in", "operator": "Exists"}]}
LAUNCHER_TOO = {"launcher": {"spec": {"nodeSelector": PLACEMENT["node_selector"]}}}
PRINTING = "printing"
_PORT = 10350
_STARTED = {}
_ENDED = set()


@contextmanager
def stand_in_node(backlog):
    process = subprocess.Popen([sys.executable, __file__, str(backlog)], stdout=subprocess.PIPE, text=True)
    try:
        assert process.stdout.readline() == "ready\n"
        yield
    finally:
        process.kill()


def pod_status(pod, *, ended=False):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    over = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now, "containerID": "none://"}}
    over["terminated"]["message"] = json.dumps({"value": {}, "error": None, "bad_input": False}) if _task(pod) else ""
    state = over if ended else {"running": {"startedAt": now}}
    about = {"state": state, "ready": not ended, "restartCount": 0, "imageID": ""}
    statuses = [about | {key: container[key] for key in ("name", "image")} for container in pod["spec"]["containers"]]
    conditions = [{"type": kind, "status": str(not ended)} for kind in ("Ready", "ContainersReady")]
    phase = "Succeeded" if ended else "Running"
    return {"status": {"phase": phase, "conditions": conditions, "containerStatuses": statuses}}


def _task(pod):
    return pod["metadata"].get("labels", {}).get("mpiflow.dev/task")


def _line(first, number):
    """The same line has the same time in every reply, as a kubelet's has."""
    metrics = {"step": number, "loss": 10 / (number + 1) ** 0.5, "grad_norm": number * 7919 % 1000 / 997, "lr": 3e-4}
    stamp = f"{datetime.fromtimestamp(first + number, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z"
    return f"{stamp} [rank 0] {json.dumps(metrics)}\n".encode()


class _Logs(BaseHTTPRequestHandler):
    wbufsize = 1 << 16

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        name, query = self.path.split("/")[3], parse_qs(urlsplit(self.path).query)
        if "-launcher-" not in name:
            return
        printing, follow = name.startswith(PRINTING), query.get("follow") == ["true"]
        first = _STARTED[name] - (self.server.backlog if printing else 0)
        since = datetime.fromisoformat(query["sinceTime"][0]).timestamp() if "sinceTime" in query else 0
        for number in count(max(0, math.ceil(since - first))):
            while first + number > time.time() or (number and not printing):
                self.wfile.flush()
                if not follow or name in _ENDED:
                    return
                time.sleep(min(1, max(0, first + number - time.time())) if printing else 0.2)
            self.wfile.write(_line(first, number))

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass


def _register(api):
    capacity = {"cpu": "10000", "memory": "100Ti", "pods": "2000", "nvidia.com/gpu": "10000"}
    status = {
        "capacity": capacity,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "10.244.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": _PORT}},
    }
    taints = [{"key": "test/stand-in", "effect": "NoSchedule"}]
    with suppress(client.ApiException):
        api.create_node({"metadata": {"name": NAME, "labels": PLACEMENT["node_selector"]}, "spec": {"taints": taints}})
    while True:
        status["conditions"][0]["lastHeartbeatTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        api.patch_node_status(NAME, {"status": status})
        time.sleep(30)


def _tend(api, pod):
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    with suppress(client.ApiException):
        if "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Succeeded":
            _ENDED.add(name)
        if pod["metadata"].get("deletionGracePeriodSeconds"):
            api.delete_namespaced_pod(name, namespace, grace_period_seconds=0, _preload_content=False).read()
        elif pod["status"]["phase"] == "Pending":
            _STARTED.setdefault(name, time.time())
            status = pod_status(pod, ended=bool(_task(pod)) and not _task(pod).endswith("-follow"))
            api.patch_namespaced_pod_status(name, namespace, status, _preload_content=False).read()


def main():
    config.load_kube_config(kubeconfig := os.environ["MPIFLOW_TEST_KUBECONFIG"])
    api, tls = client.CoreV1Api(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*(Path(kubeconfig).parent / "pki" / name for name in ("tls.crt", "tls.key")))
    server = _Server(("10.244.0.1", _PORT), _Logs)
    server.backlog = int(sys.argv[1])
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    for target in (server.serve_forever, lambda: _register(api)):
        threading.Thread(target=target, daemon=True).start()
    print("ready", flush=True)
    pool = ThreadPoolExecutor(4)
    while True:
        reply = api.list_pod_for_all_namespaces(
            field_selector=f"spec.nodeName={NAME}", watch=True, _preload_content=False
        )
        for line in filter(None, watch.watch.iter_resp_lines(reply)):
            if (event := json.loads(line))["type"] in ("ADDED", "MODIFIED"):
                pool.submit(_tend, api, event["object"])


if __name__ == "__main__":
    main()
