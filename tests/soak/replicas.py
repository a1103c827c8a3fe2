"""Two replicas of the controller, as processes with its service account, behind a proxy that injects faults."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

from support.api_proxy import ApiProxy
from support.cluster_runs import PATIENCE
from support.waiting import until

LEASE_SECONDS = 3


class _Replica:
    def __init__(self, name, namespace, kubeconfig, folder):
        self.log, self.killed, self.frozen = folder / f"{name}.log", False, False
        options = [f"--namespace={namespace}", "--port=0", f"--lease-seconds={LEASE_SECONDS}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mpiflow", "controller", *options],
                env=os.environ | {"KUBECONFIG": str(kubeconfig), "POD_NAME": name},
                stdout=log,
                stderr=log,
            )

    @property
    def role(self):
        if self.killed or self.frozen or self.process.poll() is not None:
            return None
        said = self.log.read_text()
        if " has taken over." in said:
            return None
        return "leader" if " leads." in said else "standby" if "Waiting to lead" in said else None

    def kill(self):
        self.killed = True
        self.process.kill()
        self.process.wait()


class Replicas:
    """One that ends is replaced under a new name, as by a Deployment."""

    def __init__(self, space, folder):
        folder.mkdir()
        self.proxy = ApiProxy(space.cluster.controller.kubeconfig, folder)
        self.freezes = []
        """When each began and ended."""
        self._new = (
            _Replica(f"replica-{n}", space.namespace, self.proxy.kubeconfig, folder) for n in itertools.count()
        )
        self._live, self._unchecked, self._wanted = [], [], 2
        self._lock, self._freezing, self._over = threading.Lock(), threading.Lock(), threading.Event()
        self._supervisor = threading.Thread(target=self._supervise)

    def __enter__(self):
        self.proxy.__enter__()
        self._supervisor.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._supervisor.join()
        for replica in self._live:
            replica.kill()
        self.proxy.__exit__()
        self.proxy.kubeconfig.with_name("requests").write_text("\n".join(self.proxy.requests))

    def having(self, role):
        return [replica for replica in self._live if replica.role == role]

    def kill(self, *roles):
        """False, with none killed, unless there is one in each of these roles."""
        with self._lock:
            chosen = [self.having(role) for role in roles]
            for replica in itertools.chain(*chosen) if all(chosen) else ():
                replica.kill()
        return all(chosen)

    def freeze_leader(self, seconds):
        """Thaws it this long after another has taken over. False if there was no leader to freeze."""
        with self._freezing:
            with self._lock:
                if not (leaders := self.having("leader")):
                    return False
                (leader := leaders[0]).frozen = True
                leader.process.send_signal(signal.SIGSTOP)
            self.freezes.append(span := [time.time(), float("inf")])
            try:
                until(lambda: self._over.is_set() or self.having("leader"), "the standby to take over", PATIENCE)
                time.sleep(seconds)
            finally:
                span[1], leader.frozen = time.time(), False
                leader.process.send_signal(signal.SIGCONT)
        return True

    @contextmanager
    def down(self):
        """Kills both, and starts no other until the block ends."""
        with self._freezing:
            with self._lock:
                self._wanted = 0
                for replica in self._live:
                    replica.kill()
            try:
                yield
            finally:
                self._wanted = 2

    def check(self):
        for replica in list(self._unchecked):
            code, said = replica.process.poll(), replica.log.read_text()
            assert "Traceback" not in said, f"{replica.log}:\n{said[said.index('Traceback') :][:4000]}"
            if code is not None:
                gave_way = code == 0 and " has taken over." in said
                assert replica.killed or gave_way, f"{replica.log} ends with the exit code {code}:\n{said[-2000:]}"
                with suppress(ValueError):
                    self._unchecked.remove(replica)

    def _supervise(self):
        while not self._over.wait(0.1):
            with self._lock:
                live = [replica for replica in self._live if replica.process.poll() is None]
                new = list(itertools.islice(self._new, self._wanted - len(live)))
                self._live = live + new
            self._unchecked += new
