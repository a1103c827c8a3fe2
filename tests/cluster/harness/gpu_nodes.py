"""The tainted nodes beside the first, as a test uses and breaks them. Their volumes stay within reach throughout."""

import json
import secrets
import threading
from contextlib import contextmanager
from dataclasses import dataclass

from cluster.harness.host import GPU_NODES, run
from cluster.harness.machine import restart
from cluster.harness.spaces import RACK
from support.needs import missing


@dataclass
class Pool:
    nodes: list[str]
    selector: dict[str, str]


class GpuNodes:
    def __init__(self, cluster, needed):
        if needed > GPU_NODES:
            missing(f"a cluster with MPIFLOW_TEST_GPU_NODES={needed}: run `make test-nodes`")
        self._cluster, self._changed, self._cut = cluster, threading.Condition(), set()
        self._free = [f"node{number}" for number in range(1, GPU_NODES + 1)]

    @contextmanager
    def pool(self, racks, gpus=1):
        """One node for each letter of `racks`, which nobody else has meanwhile. They are mended afterwards."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._free) >= len(racks))
            nodes, self._free = self._free[: len(racks)], self._free[len(racks) :]
        name = secrets.token_hex(3)
        try:
            for node, rack in zip(nodes, racks, strict=True):
                self._cluster.kubectl("label", "node", node, f"pool={name}", f"{RACK}={name}-{rack}", "--overwrite")
                self.count_gpus(node, gpus)
            yield Pool(nodes, {"pool": name})
        finally:
            for node in nodes:
                self.mend(node)
            with self._changed:
                self._free += nodes
                self._changed.notify_all()

    def count_gpus(self, node, gpus):
        """As its device plugin would. A node that has started again has none."""
        counted = {key: {"nvidia.com/gpu": str(gpus)} for key in ("capacity", "allocatable")}
        patch = json.dumps({"status": counted})
        self._cluster.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "--patch", patch)

    def cut_off(self, node):
        """Its processes go on, and its packets are lost with no reply."""
        self._cut.add(node)
        self._filter("--insert", node)

    def kill(self, node):
        """As by a loss of power: its connections are not closed. It starts again, and stays cut off."""
        self.cut_off(node)
        restart(node)

    def mend(self, node):
        if node in self._cut:
            self._cut.remove(node)
            self._filter("--delete", node)
        self._cluster.kubectl("wait", f"node/{node}", "--for=condition=Ready", "--timeout=300s")

    def _filter(self, action, node):
        for rule in ("INPUT -i", "FORWARD -i", "FORWARD -o", "OUTPUT -o"):
            run("iptables", action, *rule.split(), node, "-j", "DROP")
