"""The process that runs one local attempt: it starts mpirun, keeps the log, and leaves no rank behind.

It works in the attempt's folder. It reads `plan.json`, stops when `stop` appears, and writes `outcome` last.
"""

import json
import os
import resource
import selectors
import shutil
import signal
import socket
import stat
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mpiflow.backends.local.disk_reserve import Reserve, is_full
from mpiflow.backends.local.limits import Limits
from mpiflow.backends.local.logfile import MAX_BUFFERED, Lines, LogWriter, read_log
from mpiflow.backends.local.orphans import MARKER, adopt_orphans, kill_orphans, reap_orphans
from mpiflow.launch.events import PREFIX, Event, read_event
from mpiflow_initializers import workspace
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.tasks.checkpoints import run_task
from mpiflow_initializers.tasks.spec import Task

TEARDOWN_SECONDS = 10.0
"""How long mpirun gets to end the other ranks after one has failed."""


@dataclass(frozen=True)
class Plan:
    run: str
    attempt: int
    incarnation: str
    mpirun: list[str]
    world_size: int
    grace_period: float
    workspace: str
    staged_code: str | None
    home: str
    record: str
    timeout: float | None
    stall_timeout: float | None


class Supervisor:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder = folder
        self._ranks = folder / "ranks"
        self._plan = plan
        self._log = LogWriter(folder)
        self._reserve = Reserve(Path(plan.home))
        self._selector = selectors.DefaultSelector()
        self._streams: dict[int | None, tuple[int, Lines]] = {}
        self._events = (self._ranks / "events").open("a+b", buffering=0), Lines()
        self._started: set[int | None] = set()
        self._exits: dict[int | None, int | None] = {}
        self._failed = False
        self._stopping = False
        self._give_up_at = float("inf")
        self._limits = Limits(Path(plan.record), plan.timeout, plan.stall_timeout)

    def run(self) -> None:
        disks = Path(self._plan.workspace), self._folder
        code = None
        try:
            code = self._watch(self._launch())
        except MpiflowError as error:
            self._note(f"fault kind=staging-failed -- {' '.join(str(error).split())}")
        except OSError as error:
            if not is_full(error) and not any(map(self._reserve.is_disk_full, disks)):
                raise
        finally:
            full_disk = next(filter(self._reserve.is_disk_full, disks), None)
            while not kill_orphans(self._folder, as_supervisor=True):
                time.sleep(0.05)
        self._reserve.make_room(MAX_BUFFERED)
        self._read_events()
        for rank in self._streams:
            self._drain(rank)
        self._write_outcome(code, full_disk)

    def _launch(self) -> "subprocess.Popen[bytes]":
        for rank in range(self._plan.world_size):
            os.mkfifo(self._ranks / f"{rank}.out")
            self._listen(rank, os.open(self._ranks / f"{rank}.out", os.O_RDWR))
        env = {**os.environ, **self._prepare_folders(), MARKER: str(self._folder), "MASTER_PORT": _free_port()}
        self._note("launch")
        readable, writable = os.pipe()
        self._listen(None, readable)
        command = [*self._plan.mpirun, "/bin/sh", str(self._ranks / "rank.sh")]
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=writable, stderr=writable)

    def _prepare_folders(self) -> dict[str, str]:
        plan, root = self._plan, Path(self._plan.workspace)
        checkpoints = root / workspace.checkpoints(plan.run)
        for folder in (checkpoints, root / workspace.output(plan.run)):
            folder.mkdir(parents=True, exist_ok=True)
        attempt = plan.run, plan.attempt, plan.incarnation
        run_task(Task("resume", *attempt, world_size=plan.world_size, workspace=plan.workspace))
        name, *skipped = (root / workspace.resume_file(*attempt)).read_text().splitlines()
        for reason in skipped:
            self._note(f"skipped -- {reason}")
        self._note(f"resume checkpoint={name}")
        env = {"MPIFLOW_RESUME_FROM": str(checkpoints / name) if name else ""}
        if plan.staged_code:
            env["MPIFLOW_CODE"] = str(_working_copy(Path(plan.staged_code), self._folder / "code"))
        return env

    def _listen(self, rank: int | None, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._streams[rank] = descriptor, Lines()
        self._selector.register(descriptor, selectors.EVENT_READ, rank)

    def _watch(self, mpirun: "subprocess.Popen[bytes]") -> int:
        while mpirun.poll() is None and time.monotonic() < self._give_up_at:
            ready = self._selector.select(0.05)
            self._read_events()
            for key, _ in ready:
                self._read(key.data)
            reap_orphans(mpirun.pid)
            if not self._failed and (limit := self._limits.exceeded()):
                self._note(f"fault kind={limit}")
                self._stop_ranks()
            if not self._stopping and ((self._folder / "stop").exists() or not self._ranks.exists()):
                self._stop_ranks()
            if self._stopping and self._started <= self._exits.keys():
                break
        if mpirun.poll() is None:
            (self._ranks / "stopping").unlink(missing_ok=True)
            mpirun.terminate()
            with suppress(subprocess.TimeoutExpired):
                mpirun.wait(3)
            mpirun.kill()
        return mpirun.wait()

    def _stop_ranks(self) -> None:
        """The ranks are signalled directly, since mpirun would kill them within a second."""
        self._stopping = self._failed = True
        self._note("stopping")
        self._give_up_at = time.monotonic()
        with suppress(OSError):
            (self._ranks / "stopping").touch()
        if self._ranks.exists():  # With its folder deleted, there is nothing left to save for.
            self._give_up_at += self._plan.grace_period
        for file in self._ranks.glob("*.pid"):
            with suppress(ValueError, OSError):
                if int(file.stem) not in self._exits:
                    os.killpg(os.getpgid(int(file.read_text())), signal.SIGTERM)

    def _read(self, rank: int | None) -> bool:
        descriptor, lines = self._streams[rank]
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return False
        self._log.write(rank, lines.feed(data))
        if rank is not None:
            self._limits.printed()
            with suppress(OSError):
                (self._folder / "printed").touch()
        return bool(data)

    def _drain(self, rank: int | None) -> None:
        for _ in range(16):  # More than a pipe holds; a process that the rank left behind may never fall silent.
            if not self._read(rank):
                break
        self._log.write(rank, self._streams[rank][1].flush())

    def _read_events(self) -> None:
        file, lines = self._events
        for line in lines.feed(file.read()):
            event = read_event(line.decode(errors="replace"))
            if event and event.name == "exit" and event.number("rank") in self._streams:
                self._drain(event.number("rank"))
            self._log.write(None, [line])
            if event:
                self._handle_event(event)

    def _handle_event(self, event: Event) -> None:
        rank, size = event.number("rank"), self._plan.world_size
        if event.name == "start":
            if event.number("size") != size or rank in self._started:
                told = f"rank {rank} of {event.number('size')}"
                self._note(f"fault kind=wrong-world-size -- {size} ranks were asked for, but mpirun started {told}")
            self._started.add(rank)
            self._limits.started()
            with suppress(OSError):
                (self._folder / "running").touch()
        elif event.name == "exit":
            self._exits[rank] = event.number("code")
        if (event.name == "fault" or (event.name == "exit" and event.number("code"))) and not self._failed:
            self._failed = True
            self._give_up_at = time.monotonic() + (0 if event.name == "fault" else TEARDOWN_SECONDS)

    def _note(self, text: str) -> None:
        self._log.write(None, [(PREFIX + text).encode(errors="replace")])
        if event := read_event(PREFIX + text):
            self._handle_event(event)

    def _write_outcome(self, code: int | None, full_disk: Path | None) -> None:
        plan, root = self._plan, Path(self._plan.workspace)
        succeeded = code == 0 and not self._failed and len(self._exits) == plan.world_size
        if full_disk and not (succeeded or self._stopping):
            first = next((f" rank={rank}" for rank, ended in self._exits.items() if ended), "")
            self._note(f"fault kind=disk-full{first} -- No space left on the device that holds {full_disk}")
        if code == 0 and not self._failed and len(self._exits) != plan.world_size:
            self._note(f"fault kind=wrong-world-size -- only {len(self._exits)} of {plan.world_size} ranks ran")
        if code is not None and code < 0 and not self._failed:
            self._note(f"fault kind=launcher-lost -- mpirun was killed by signal {-code}")
        outcome = "succeeded" if code == 0 and not self._failed else "failed"
        self._note(f"end outcome={outcome} code={1 if code is None else 128 - code if code < 0 else code}")
        with suppress(OSError):  # A full workspace must not hide how the ranks ended.
            self._export_log(root / workspace.logs(plan.run) / f"attempt-{plan.attempt}.log")
        self._reserve.make_room()
        with suppress(OSError):
            _write(root / workspace.outcome_file(plan.run, plan.attempt, plan.incarnation), outcome)
        _write(self._folder / "outcome", outcome)

    def _export_log(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        with path.open("w") as file:
            for _, rank, text, _, _ in read_log(self._folder, all_metrics=True):
                file.write(f"{text}\n" if rank is None else f"[rank {rank}] {text}\n")


def _working_copy(staged: Path, copy: Path) -> Path:
    """Nothing here can be mounted read-only, and a program that writes beside itself must not change a staged input."""
    shutil.copytree(staged, copy, symlinks=True, ignore=shutil.ignore_patterns(".mpiflow"))
    for path in (copy, *copy.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return copy


def _write(path: Path, text: str) -> None:
    temporary = path.with_suffix(".tmp")
    temporary.write_text(text)
    temporary.replace(path)


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def main() -> None:
    folder = Path.cwd()
    plan = Plan(**json.loads((folder / "plan.json").read_text()))
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: (folder / "stop").touch())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8 * plan.world_size + 256)), hard))
    adopt_orphans()
    Supervisor(folder, plan).run()


if __name__ == "__main__":
    main()
