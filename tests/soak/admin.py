"""What the cluster's admin sees of a namespace, through one `kubectl proxy`: a kubectl for each look costs too much."""

import http.client
import json
import subprocess
import threading
from collections import defaultdict
from contextlib import closing, suppress

from support.cluster_runs import PATIENCE
from support.waiting import until

RUN = "mpiflow.dev/run"
GROUPS = {
    "api/v1": ("pods", "services", "secrets", "configmaps"),
    "apis/batch/v1": ("jobs",),
    "apis/jobset.x-k8s.io/v1alpha2": ("jobsets",),
    "apis/kueue.x-k8s.io/v1beta2": ("workloads",),
    "apis/mpiflow.dev/v1alpha1": ("trainingruns", "trainingrunlogs"),
    "apis/networking.k8s.io/v1": ("networkpolicies",),
    "apis/trainer.kubeflow.org/v1alpha1": ("trainjobs", "trainingruntimes"),
}
KINDS = {kind: group for group, kinds in GROUPS.items() for kind in kinds}
_OUTAGE = (OSError, http.client.HTTPException, ValueError)


def is_live(pod):
    """A pod's phase trails the end of its containers."""
    states = [container["state"] for container in pod["status"].get("containerStatuses", ())]
    ended = states and all("terminated" in state for state in states)
    return not ended and pod["status"]["phase"] not in ("Succeeded", "Failed")


def trainjob_of(pod):
    labels = pod["metadata"]["labels"]
    name = labels.get("jobset.sigs.k8s.io/jobset-name")
    return name and (name, labels.get("jobset.sigs.k8s.io/jobset-uid"))


class Admin:
    def __init__(self, space):
        self._space, self._over = space, threading.Event()
        self.duplicates = {}
        """The TrainJobs of a run that had live pods at once. Every change of a pod is looked at."""
        self._placed = defaultdict(set)

    def __enter__(self):
        command = ["kubectl", f"--kubeconfig={self._space.cluster.admin_kubeconfig}", "proxy", "--port=0"]
        self._kubectl = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        self._address = self._kubectl.stdout.readline().split()[-1]
        threading.Thread(target=self._watch_pods, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._kubectl.kill()
        self._kubectl.communicate()

    def objects(self, kind, run):
        """Those that bear the run's name."""
        return [item for item in self._ask("GET", kind)["items"] if run in item["metadata"]["name"]]

    def spread_runs(self):
        return sum(len(nodes) > 1 for nodes in list(self._placed.values()))

    def delete(self, kind, name, force=False):
        self._ask("DELETE", kind, f"/{name}" + "?gracePeriodSeconds=0" * force)

    def _ask(self, method, kind, rest=""):
        """Sits out a restart of the API server."""

        def answer():
            with suppress(*_OUTAGE), closing(self._open(method, kind, rest)) as reply:
                document = json.load(reply)
                return (reply.status < 300 or (reply.status, method) == (404, "DELETE")) and document

        return until(answer, f"the API server to {method} {kind}{rest}", PATIENCE)

    def _open(self, method, kind, rest):
        connection = http.client.HTTPConnection(self._address, timeout=90)
        path = f"/{KINDS[kind]}/namespaces/{self._space.namespace}/{kind}{rest}"
        connection.request(method, path, headers={"Connection": "close"})
        return connection.getresponse()

    def _watch_pods(self):
        while not self._over.wait(0.2):
            with suppress(*_OUTAGE, KeyError):  # The last is from an error's document.
                with closing(self._open("GET", "pods", "")) as reply:
                    listed = json.load(reply)
                self._judge(pods := {pod["metadata"]["uid"]: pod for pod in listed["items"]})
                query = f"?watch=true&timeoutSeconds=60&resourceVersion={listed['metadata']['resourceVersion']}"
                with closing(self._open("GET", "pods", query)) as changes:
                    for change in map(json.loads, changes):
                        pods[uid := change["object"]["metadata"]["uid"]] = change["object"]
                        if change["type"] == "DELETED":
                            del pods[uid]
                        self._judge(pods)

    def _judge(self, pods):
        live = defaultdict(set)
        for pod in pods.values():
            if trainjob_of(pod) and is_live(pod):
                live[pod["metadata"]["labels"][RUN]].add(trainjob_of(pod))
                if "-node-" in pod["metadata"]["name"] and (node := pod["spec"].get("nodeName")):
                    self._placed[pod["metadata"]["labels"][RUN]].add(node)
        self.duplicates |= {run: trainjobs for run, trainjobs in live.items() if len(trainjobs) > 1}
