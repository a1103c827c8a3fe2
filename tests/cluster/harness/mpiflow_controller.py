"""mpiflow's own controller, as the Deployment that runtimes/ installs."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from cluster.harness.host import REPOSITORY, run
from support.waiting import until

NAMESPACE = "mpiflow-system"
NAME = "mpiflow-controller"
PATIENCE = 180
_SOURCES = ("components", "initializers")


class Controller:
    def __init__(self, cluster):
        self._cluster = cluster

    def kubectl(self, *arguments):
        return self._cluster.kubectl(f"--namespace={NAMESPACE}", *arguments)

    def patches(self, replicas):
        """What the test cluster changes in the shipped manifests."""
        # There is no kube-proxy, so the API server's cluster IP leads nowhere.
        server = urlsplit(self._cluster.server["server"])
        env = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port or 443)}
        container, others = {"name": "controller"}, []
        template = {"spec": {"containers": [container]}}
        if os.environ.get("MPIFLOW_TEST_LIVE_SOURCE"):
            env["PYTHONPATH"] = ":".join(f"/source/{name}" for name in _SOURCES)
            container["volumeMounts"] = [{"name": n, "mountPath": f"/source/{n}", "readOnly": True} for n in _SOURCES]
            template["spec"]["volumes"] = [{"name": n, "hostPath": {"path": str(REPOSITORY / n)}} for n in _SOURCES]
            template["metadata"] = {"annotations": {"mpiflow.dev/restart": f"at-{secrets.token_hex(4)}"}}
            labels = {"pod-security.kubernetes.io/enforce": "privileged"}
            others.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
        container["env"] = [{"name": name, "value": value} for name, value in env.items()]
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": NAME, "namespace": NAMESPACE}}
        return [deployment | {"spec": {"replicas": replicas, "template": template}}, *others]

    def pods(self):
        """All of them, with those that are starting or being deleted."""
        return json.loads(self.kubectl("get", "pods", f"--selector=app.kubernetes.io/name={NAME}", "-ojson"))["items"]

    def leader(self):
        """The name in the Lease, which may be that of a pod that has died."""
        return self.kubectl("get", "lease", NAME, "--ignore-not-found", "-ojsonpath={.spec.holderIdentity}")

    def log(self, tail=-1):
        """Of each pod, and of its last container if that has crashed."""
        parts = []
        for name in self._names():
            for previous in ("true", "false"):
                with suppress(RuntimeError):
                    parts.append(self.kubectl("logs", name, "--prefix", f"--tail={tail}", f"--previous={previous}"))
        return "".join(parts)

    def wait(self):
        """Until the Deployment has only its newest pods, all ready, and one of them leads."""
        wanted = self._replicas()

        def settled():
            self.kubectl("rollout", "status", f"deployment/{NAME}", f"--timeout={PATIENCE}s")
            time.sleep(0.4)  # Each round costs three kubectl, which would slow the controller's start.
            names = self._names()
            return len(names) == wanted and (not wanted or self.leader() in names)

        until(settled, f"{wanted} pods of {NAME}, with a leader", PATIENCE)

    def scale(self, replicas):
        """Returns once one of them leads, or with 0 once no pod is left."""
        self.kubectl("scale", f"deployment/{NAME}", f"--replicas={replicas}")
        self.wait()

    def kill(self, *names):
        """Kills these pods, or all, with no chance to give up the Lease. `wait` waits for their successors."""
        for pod in self.pods():
            if names and pod["metadata"]["name"] not in names:
                continue
            for container in pod["status"].get("containerStatuses", ()):
                # Even a forced deletion sends SIGTERM first. Only our own node's runtime can be told otherwise.
                if "running" in container["state"] and os.environ.get("MPIFLOW_TEST_DAEMONS"):
                    task = container["containerID"].partition("://")[2]
                    with suppress(RuntimeError):  # It has just ended.
                        run("ctr", "--namespace=k8s.io", "task", "kill", "--signal=KILL", task)
            self.kubectl("delete", "pod", pod["metadata"]["name"], "--force", "--grace-period=0", "--ignore-not-found")

    @contextmanager
    def stopped(self):
        replicas = self._replicas()
        try:
            self.scale(0)
            yield
        finally:
            self.scale(replicas)

    @contextmanager
    def as_process(self, kubeconfig, *arguments):
        """In place of the Deployment, which must be stopped. It leads by the time that the block begins."""
        identity = f"process-{secrets.token_hex(3)}"
        command = [sys.executable, "-m", "mpiflow", "controller", "--port=0", *arguments]
        with subprocess.Popen(
            command, env=os.environ | {"KUBECONFIG": str(kubeconfig), "POD_NAME": identity}
        ) as process:
            try:
                until(lambda: self.leader() == identity or process.poll() is not None, "it to lead", PATIENCE)
                assert process.poll() is None
                yield process
            finally:
                process.terminate()

    @cached_property
    def kubeconfig(self):
        """The controller's own service account, for `mpiflow controller` as a process."""
        self._folder = tempfile.TemporaryDirectory(prefix="mpiflow-test-")
        return self._cluster.log_in(NAMESPACE, NAME, Path(self._folder.name, "kubeconfig"))

    def _replicas(self):
        return int(self.kubectl("get", "deployment", NAME, "-ojsonpath={.spec.replicas}"))

    def _names(self):
        return [pod["metadata"]["name"] for pod in self.pods()]
