"""The peer's way to the API server: plain JSON over the Kubernetes client's connections, with no mpiflow in it."""

import _thread
import json
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlencode

from kubernetes import client, config, watch

PODS = "/api/v1/namespaces/{}/pods"
JOBS = "/apis/batch/v1/namespaces/{}/jobs"
TRAIN_JOBS = "/apis/trainer.kubeflow.org/v1alpha1/namespaces/{}/trainjobs"
RUNS = "/apis/mpiflow.dev/v1alpha1/namespaces/{}/trainingruns"


class BareApi:
    def __init__(self, kubeconfig, namespace):
        self._settings, self._namespace = client.Configuration(), namespace
        self._settings.connection_pool_maxsize = 100
        config.load_kube_config(str(kubeconfig), client_configuration=self._settings)
        self._pool = client.ApiClient(self._settings).rest_client.pool_manager

    def open(self, method, path, body=None, **query):
        headers = {each["key"]: each["value"] for each in self._settings.auth_settings().values()}
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url = f"{self._settings.host}{path.format(self._namespace)}?{urlencode(query)}"
        reply = self._pool.request(method, url, body=body and json.dumps(body), headers=headers, preload_content=False)
        if reply.status >= 300:
            raise RuntimeError(f"{method} {url} gave {reply.status}: {reply.data.decode()}")
        return reply

    def call(self, method, path, body=None, **query):
        return json.loads(self.open(method, path, body, **query).data)

    def list(self, path):
        """In pages of 500, as kubectl does."""
        items, token = [], ""
        while True:
            page = self.call("GET", path, **{"limit": 500, "continue": token})
            items += page["items"]
            if not (token := page["metadata"].get("continue")):
                return items

    @contextmanager
    def first_seen(self, path, key, **selectors):
        """Watches, and gives a dict of when each `key(object)` was first seen. A false key is left out."""
        reply, times = self.open("GET", path, watch="true", resourceVersion=0, timeoutSeconds=3600, **selectors), {}

        def read():
            try:
                for line in filter(None, watch.watch.iter_resp_lines(reply)):
                    if name := key(json.loads(line)["object"]):
                        times.setdefault(name, time.time())
            except Exception:
                if not closed.is_set():
                    _thread.interrupt_main()  # Or it would wait for times that never come.
                    raise

        closed = threading.Event()
        threading.Thread(target=read, daemon=True).start()
        try:
            yield times
        finally:
            closed.set()
            reply.shutdown()


def run_of(item):
    return item["metadata"]["labels"].get("mpiflow.dev/run")
