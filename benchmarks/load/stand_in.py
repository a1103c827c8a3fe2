"""A node whose pods only seem to run: it reports them as ready, serves each a quiet log, and confirms their deletion.

It lets one small machine hold hundreds of pods. The API server, the scheduler and every controller are real.
"""

import json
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
from pathlib import Path

from kubernetes import client, config, watch

NAME = "stand-in"
PLACEMENT = {"node_selector": {"test/stand-in": "yes"}, "tolerations": [{"key": "test/stand-in", "operator": "Exists"}]}
LAUNCHER_TOO = {"launcher": {"spec": {"nodeSelector": PLACEMENT["node_selector"]}}}
_PORT = 10350
_ENDED = set()


@contextmanager
def stand_in_node():
    process = subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True)
    try:
        assert process.stdout.readline() == "ready\n"
        yield
    finally:
        process.kill()


def pod_status(pod, *, ended=False):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    over = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now, "containerID": "none://"}}
    state = over if ended else {"running": {"startedAt": now}}
    about = {"state": state, "ready": not ended, "restartCount": 0, "imageID": ""}
    statuses = [about | {key: container[key] for key in ("name", "image")} for container in pod["spec"]["containers"]]
    conditions = [{"type": kind, "status": str(not ended)} for kind in ("Ready", "ContainersReady")]
    phase = "Succeeded" if ended else "Running"
    return {"status": {"phase": phase, "conditions": conditions, "containerStatuses": statuses}}


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"2026-01-01T00:00:00.000000000Z [rank 0] training\n")
        while "follow=true" in self.path and self.path.split("/")[3] not in _ENDED:
            time.sleep(0.2)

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
            api.patch_namespaced_pod_status(name, namespace, pod_status(pod), _preload_content=False).read()


def main():
    config.load_kube_config(kubeconfig := os.environ["MPIFLOW_TEST_KUBECONFIG"])
    api, tls = client.CoreV1Api(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*(Path(kubeconfig).parent / "pki" / name for name in ("tls.crt", "tls.key")))
    server = _Server(("10.244.0.1", _PORT), _Logs)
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
