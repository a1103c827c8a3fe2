"""The process that runs one local attempt: the launcher's agent, and one worker's agent for all the ranks.

It works in the attempt's folder. It reads `plan.json`, stops when `stop` appears, and writes `outcome` last.
"""

import asyncio
import json
import os
import shutil
import signal
import socket
import stat
import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from mpiflow.agent import control, processes
from mpiflow.agent.launcher import Launcher, Outcome
from mpiflow.agent.link import Link, Message
from mpiflow.agent.log import Batch, Log
from mpiflow.agent.recovery import Recovery, Streams
from mpiflow.agent.settings import Settings
from mpiflow.agent.tasks import essential
from mpiflow.agent.worker import KILL_SECONDS, Worker
from mpiflow.backends.local.disk_reserve import Reserve, is_full
from mpiflow.backends.local.logfile import MAX_BUFFERED, LogWriter
from mpiflow.backends.local.orphans import MARKER, kill_orphans
from mpiflow.backends.local.plan import SLACK_SECONDS, Plan


class LocalWorker(Worker):
    mpirun: processes.Child | None = None

    async def clear(self) -> bool:
        """Where no /proc shows descendants, the marker and the session do."""
        clean = await processes.kill_descendants(KILL_SECONDS, spare=self.mpirun.pid if self.mpirun else None)
        while sys.platform != "linux" and not kill_orphans(self.folder.parent, as_supervisor=True):
            await asyncio.sleep(0.05)
        return clean


class Supervisor:
    """This machine, as the launcher's `Host`."""

    agents = 1
    fence_seconds = 0

    def __init__(self, folder: Path, plan: Plan, settings: Settings) -> None:
        self.has_mpirun = bool(plan.mpirun)
        self._folder, self._ranks, self._plan, self._settings = folder, folder / "ranks", plan, settings
        self._view = LogWriter(folder)
        self._reserve = Reserve(Path(plan.home))
        py_spy = shutil.which("py-spy")
        self._worker = LocalWorker(settings, self._ranks, range(settings.world_size), [py_spy] if py_spy else [])
        log = Log(self._show, settings.log_file, settings.world_size)
        self._launcher = Launcher(settings, self._ranks, self, log, Recovery(self._start_recovery))
        self._env: dict[str, str] = {}
        self._session = ""

    async def run(self) -> None:
        launcher, disks = self._launcher, (Path(self._settings.checkpoints).parent, self._folder)
        await control.serve(self._ranks, {"stacks": launcher.stacks})
        watching = essential(self._watch())
        outcome: Outcome = "failed"
        try:
            self._prepare_folders()
            outcome = await launcher.run()
        except OSError as error:
            if not is_full(error) and not any(map(self._reserve.is_disk_full, disks)):
                raise
        finally:
            watching.cancel()
            await self.end_mpirun()
        full_disk = next(filter(self._reserve.is_disk_full, disks), None) if outcome == "failed" else None
        self._reserve.make_room(MAX_BUFFERED)
        if full_disk and not launcher.start.stopping:
            first = next((f" rank={rank}" for rank, code in launcher.start.exits.items() if code), "")
            launcher.note(f"fault kind=disk-full{first} -- No space left on the device that holds {full_disk}")
        await launcher.end(outcome := "succeeded" if outcome == "succeeded" else "failed")
        self._reserve.make_room()
        (self._folder / "outcome.tmp").write_text(outcome)
        (self._folder / "outcome.tmp").replace(self._folder / "outcome")

    async def connect(self, index: int) -> Link:
        near, far = [Link(*await asyncio.open_connection(sock=end, limit=1 << 18)) for end in socket.socketpair()]
        essential(self._worker.serve(far))
        return near

    def prepare(self, moved: dict[int, str]) -> Message:
        return {"env": self._env | {"MASTER_PORT": _free_port()}}

    def start_mpirun(self, arguments: list[str], output: int) -> processes.Child:
        """Open MPI 5 names its session folder by its PID, and does not start where a killed mpirun has left one."""
        with suppress(OSError):  # With no room for it, mpirun says so.
            self._session = tempfile.mkdtemp(prefix="mpiflow-mpi-")
        env = {"PRTE_MCA_prte_tmpdir_base": self._session, **os.environ} if self._session else None
        self._worker.mpirun = processes.spawn([*self._plan.mpirun, *arguments], stdout=output, stderr=output, env=env)
        return self._worker.mpirun

    async def end_mpirun(self) -> None:
        """It gets a moment to remove its files in /dev/shm."""
        if mpirun := self._worker.mpirun:
            mpirun.send(signal.SIGTERM)
            await asyncio.wait([mpirun.ended], timeout=3)
        self._worker.mpirun = None
        await self._worker.clear()
        shutil.rmtree(self._session, ignore_errors=True)

    def _prepare_folders(self) -> None:
        settings = self._settings
        parents = map(os.path.dirname, (settings.outcome_file, settings.log_file or ""))
        for folder in (settings.checkpoints, settings.output, *parents):
            os.makedirs(folder, exist_ok=True)
        if self._plan.staged_code:
            self._env["MPIFLOW_CODE"] = str(_working_copy(Path(self._plan.staged_code), self._folder / "code"))
        if (self._ranks / "sagemaker.json").exists():
            from mpiflow.launch.sagemaker.folder import lay_out_locally  # Slow to import.

            lay_out_locally(self._ranks, self._folder / "sagemaker", {**os.environ, **self._env})

    async def _start_recovery(self) -> Streams:
        near, far = socket.socketpair()
        with far:
            command = [sys.executable, "-m", "mpiflow.backends.recovery", self._plan.resume_task]
            processes.spawn(command, stdin=far, stdout=far)
        return await asyncio.open_connection(sock=near, limit=1 << 20)

    def _show(self, batch: Batch) -> None:
        for rank, lines in batch:
            self._view.write(rank, lines.split(b"\n")[:-1])
        if any(rank is not None for rank, _ in batch):
            (self._folder / "printed").touch()
        if any(rank is None and lines.startswith(b"[mpiflow] start ") for rank, lines in batch):
            (self._folder / "running").touch()

    async def _watch(self) -> None:
        lease_read = time.monotonic()
        while self._ranks.exists():
            if (self._folder / "stop").exists():
                self._launcher.terminate()
            if time.monotonic() - lease_read > SLACK_SECONDS:
                lease_read = time.monotonic()
                if _lease_has_run_out(Path(self._plan.record)):
                    self._launcher.give_up("abandoned", "nothing has renewed the run's lease")
            await asyncio.sleep(0.1)
        self._launcher.terminate(grace_period=0)  # With its folder deleted, there is nothing left to save for.


def _lease_has_run_out(record: Path) -> bool:
    with suppress(OSError, ValueError):
        lease = json.loads(record.read_bytes()).get("lease_until")
        return bool(lease) and time.time() > datetime.fromisoformat(lease).timestamp() + SLACK_SECONDS
    return False


def _working_copy(staged: Path, copy: Path) -> Path:
    """Nothing here can be mounted read-only, and a program that writes beside itself must not change a staged input."""
    shutil.copytree(staged, copy, symlinks=True, ignore=shutil.ignore_patterns(".mpiflow"))
    for path in (copy, *copy.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return copy


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


async def main() -> None:
    folder = Path.cwd()
    plan, settings = Plan(**json.loads((folder / "plan.json").read_text())), Settings.read(folder)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, (folder / "stop").touch)
    os.environ[MARKER] = str(folder)
    processes.allow_files(settings.world_size)
    processes.adopt_orphans()
    await Supervisor(folder, plan, settings).run()


if __name__ == "__main__":
    asyncio.run(main())
