"""Starts, enters and ends a cluster's namespaces."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from cluster.harness.host import CACHE, REPOSITORY
from support.waiting import until

_BOOT_SECONDS = 600


def restart(daemon):
    """From inside a cluster: kills one of its daemons, and returns once the node has started it again."""
    file = Path(os.environ["MPIFLOW_TEST_DAEMONS"], daemon)
    pid = file.read_text()
    os.kill(int(pid), signal.SIGKILL)
    until(lambda: file.read_text() != pid, f"a new {daemon}")


class Machine:
    def __init__(self, name):
        self.state = CACHE / "clusters" / name

    def up(self, trainer, archives, *, detached):
        """Unless it is `detached`, the cluster ends with this process, however that ends."""
        if self._first_process():
            raise SystemExit(f"The cluster {self.state.name} is running already. End it with `down`.")
        self.down()
        self.state.mkdir(parents=True)
        command = [
            *([] if detached else ["setpriv", "--pdeathsig=KILL"]),
            *["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"],
            *[sys.executable, "-m", "cluster.harness.control_plane", self.state, trainer, *archives],
        ]
        environment = os.environ | {
            "KUBECONFIG": str(self.state / "kubeconfig"),
            "PYTHONPATH": str(REPOSITORY / "tests"),
            "GOGC": "400",  # The control plane has more memory to spare than processor time.
        }
        log = self.state / "boot.log"
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, env=environment, cwd=self.state, start_new_session=True, **streams)
        (self.state / "pid").write_text(str(process.pid))
        deadline = time.monotonic() + _BOOT_SECONDS
        while not (self.state / "ready").exists():
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise SystemExit(f"{log.read_text()[-4000:]}\nThe cluster did not start. See {self.state / 'log'}.")
            time.sleep(0.2)

    def run(self, *command):
        """Runs a command inside, where the cluster can be reached and nothing else can. Gives its exit code."""
        pid = self._first_process()
        if not pid:
            raise SystemExit(f"The cluster {self.state.name} is not running. Start it with `up`.")
        environment = os.environ | json.loads((self.state / "environment.json").read_text())
        environment["KUBECONFIG"] = environment["MPIFLOW_TEST_KUBECONFIG"]
        enter = ["nsenter", f"--target={pid}", "--net", "--mount", "--pid", "--uts", f"--wdns={os.getcwd()}"]
        return subprocess.run([*enter, *command], env=environment).returncode

    def down(self, *, keep_logs=False):
        if pid := self._first_process():
            os.kill(pid, signal.SIGKILL)
            while self._first_process():
                time.sleep(0.1)
        self._remove_cgroups()
        for path in self.state.glob("*") if keep_logs else [self.state]:
            if path.is_dir() and path.name != "log":
                shutil.rmtree(path)

    def _first_process(self):
        """The child of our `unshare`. Its command line shows that the number has not passed to another process."""
        with suppress(OSError, ValueError):
            pid = int((self.state / "pid").read_text())
            if bytes(self.state) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        return None

    def _remove_cgroups(self):
        """Those of the containers that were running at the end."""
        tasks = "containerd/io.containerd.runtime.v2.task/k8s.io/*"
        for container in (*self.state.glob(tasks), *self.state.glob(f"nodes/*/{tasks}")):
            for pattern in (f"k8s.io/{container.name}", f"*/k8s.io/{container.name}"):
                for cgroup in Path("/sys/fs/cgroup").glob(pattern):
                    with suppress(OSError):
                        cgroup.rmdir()
