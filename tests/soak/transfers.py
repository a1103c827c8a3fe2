"""Staging, collecting and restoring under a set of faults: real processes, a proxy before MinIO, and a small disk."""

import http.client
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing, suppress
from urllib.parse import urlsplit

from cluster.harness.host import run
from soak.published import Store, verified_inputs
from support.cluster_runs import PATIENCE
from support.fault_servers import Server, forwarding_to
from support.folders import MIB, contents, write
from support.minio import Minio

KEEP = 2
SIZES = {"config.json": 600, "tokens/a": 40_000, "tokens/b": 300_000, "shard": 2 * MIB, "weights": 17 * MIB}
"""Some of each way to be sent: in a batch, whole, and in parts."""
WEIGHTS = {"kill-stager": 11, "kill-collector": 11, "cut-download": 10, "cut-upload": 8, "fill-disk": 10}


def choose_hand(pile):
    return pile[:10]


class TransferTrial:
    """Each fault meets what the one before left behind. At the end, each transfer must finish with no help."""

    def __init__(self, space, name, folder, chance):
        self.space, self.folder, self.chance = space, folder, chance
        self.disk, self.saves = folder / "disk", folder / "checkpoints"
        self.data, self.results = Store(space, f"{name}/data"), Store(space, f"{name}/results")
        self.datasets, self.meant = [], {}
        self.finished = {self._stage: True, self._collect: True}
        self.endpoint = space.s3_env["AWS_ENDPOINT_URL"]
        self.process = None

    def play(self, hand):
        """Gives the faults that struck."""
        self.disk.mkdir()
        run("mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", self.disk)
        try:
            struck = [fault for fault in hand if self._strike(fault.kind)]
            for transfer in [transfer for transfer, finished in self.finished.items() if not finished]:
                code, said = transfer(None)
                assert code == 0, said
            self._check_the_end()
        finally:
            run("umount", self.disk)
        shutil.rmtree(self.folder)
        self.data.clear()
        self.results.clear()
        return struck

    def _strike(self, kind):
        chance, hit = self.chance, threading.Event()
        transfer = self._collect if kind in ("kill-collector", "cut-upload") else self._stage
        if kind in ("cut-download", "fill-disk") and self.results.verified(self.meant) and chance.random() < 0.4:
            transfer = self._restore
        upload = kind == "cut-upload"
        moment, seen = chance.randrange(30 if kind == "kill-collector" else 4), itertools.count()
        share, stored = chance.uniform(0.05, 0.95), chance.random() < 0.5

        def fault(request, answer):
            carries_a_file = request.method == ("PUT" if upload else "GET") and request.path.endswith(tuple(SIZES))
            if not (carries_a_file or kind == "kill-collector") or next(seen) != moment:
                return answer(request)
            hit.set()
            if upload:
                self._send_a_part(request, share)
            if kind == "fill-disk":
                self._fill_the_disk()
            reply = answer(request) if stored or kind != "kill-collector" else None
            if kind.startswith("kill"):
                self.process.kill()
            if kind == "cut-download":
                reply.cut_at = int(len(reply.body) * share)
            if reply is None:
                raise ConnectionAbortedError
            return reply

        code, said = transfer(fault)
        (self.disk / "ballast").unlink(missing_ok=True)
        if kind == "fill-disk" and hit.is_set():
            assert code == 1, said
            assert "space" in said
        elif not kind.startswith("kill") or not hit.is_set():
            assert code == 0, said
        verified_inputs(self.disk, self.datasets)
        self.results.verified(self.meant)
        for restored in self.disk.glob("restored/step-*"):
            assert contents(restored) == self.meant[restored.name], f"{restored} is not whole"
        return hit.is_set()

    def _check_the_end(self):
        inputs = [contents(folder) for folder in verified_inputs(self.disk, self.datasets)]
        assert all(newest in inputs for newest in self.datasets[-1:])
        assert [path for path in self.disk.glob("inputs/.staging/*/work/**/*") if path.is_file()] == []
        assert set(self.results.verified(self.meant)) == set(list(self.meant)[-KEEP:])
        assert self.results.strays() == []

    def _files(self):
        return {name: self.chance.randbytes(size) for name, size in SIZES.items()}

    def _stage(self, fault):
        if self.finished[self._stage]:
            self.datasets.append(self._files())
            self.data.put(self.datasets[-1])
        task = json.dumps({"kind": "stage", "uri": f"{self.data.uri}/", "workspace": str(self.disk)})
        return self._run(self._stage, fault, "mpiflow_initializers", "task", task)

    def _collect(self, fault):
        """Training may have saved again while no collector was alive."""
        if self.finished[self._collect] or self.chance.random() < 0.5:
            self.meant[name := f"step-{len(self.meant) + 1}"] = self._files() | {"_SUCCESS": b""}
            write(self.saves / name, self.meant[name])
        arguments = ("checkpoints", "collect", self.saves, self.results.uri, "--keep", KEEP)
        return self._run(self._collect, fault, "mpiflow", *arguments)

    def _restore(self, fault):
        for restored in self.disk.glob("restored/step-*"):
            shutil.rmtree(restored)
        arguments = ("checkpoints", "restore", self.results.uri, self.disk / "restored")
        code, said = self._run(self._restore, fault, "mpiflow", *arguments)
        assert code or any(self.disk.glob("restored/step-*")), said
        return code, said

    def _run(self, transfer, fault, *arguments):
        with closing(Server(forwarding_to(self.endpoint))) as proxy:
            proxy.fault = fault
            keys = (self.space.s3_env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
            env = Minio(proxy.url, *keys).env | {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
            command = [sys.executable, "-m", *map(str, arguments)]
            self.process = subprocess.Popen(
                command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            try:
                said = self.process.communicate(timeout=PATIENCE)[0]
            finally:
                self.process.kill()
        assert "Traceback" not in said, said
        self.finished[transfer] = self.process.returncode == 0
        return self.process.returncode, said

    def _send_a_part(self, request, share):
        """The store gets the start of the body, and both sides see the connection break."""
        with closing(http.client.HTTPConnection(urlsplit(self.endpoint).netloc)) as connection:
            part = request.body[: int(len(request.body) * share)]
            connection.request(request.method, request.target, part, request.headers)
        raise ConnectionAbortedError

    def _fill_the_disk(self):
        with (self.disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
            while True:
                ballast.write(bytes(MIB))
