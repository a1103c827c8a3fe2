"""Processes on this machine that outlive whoever started them, each identified by its folder."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from mpiflow.backends.base import TaskState
from mpiflow_initializers.credentials import Credentials, preferred
from mpiflow_initializers.tasks.spec import Task, TaskResult


@contextmanager
def locked(path: Path) -> Iterator[int]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


@dataclass
class Detached:
    """The process inherits a lock on a file, so it is alive exactly as long as that lock is held."""

    folder: Path

    @property
    def alive(self) -> bool:
        try:
            with (self.folder / "alive").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @property
    def started(self) -> bool:
        return (self.folder / "group").exists()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Held while deciding whether to `start`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / "starting"):
            yield

    def start(self, python: str, module: str, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        """Run `python -m module`. The shell in between exits at once, so the caller is left with no child."""
        with locked(self.folder / "alive") as lock, (self.folder / "output").open("ab") as output:
            subprocess.run(
                ["/bin/sh", "-c", 'echo $$ >group; "$@" &', "sh", python, "-m", module, *arguments],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],
                start_new_session=True,
                check=True,
            )

    def kill(self) -> bool:
        """True once it is gone."""
        for _ in range(100):
            if not self.alive:
                return True
            with suppress(ProcessLookupError, FileNotFoundError, ValueError):
                os.killpg(int((self.folder / "group").read_text()), signal.SIGKILL)
            time.sleep(0.01)
        return False

    def last_line(self) -> str:
        with suppress(FileNotFoundError), (self.folder / "output").open("rb") as output:
            output.seek(max(os.fstat(output.fileno()).st_size - 4000, 0))
            return output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return ""


@dataclass
class ProcessTasks:
    """Tasks as local processes, one folder each."""

    folder: Path
    env: Mapping[str, str]
    make_room: Callable[[int], object] = lambda _: None
    """Is told how many bytes a task is about to need in `folder`."""

    def task(self, name: str, task: Task) -> TaskState:
        process = Detached(self.folder / name)
        result = process.folder / "result.json"
        text = "" if process.started else json.dumps(asdict(task))
        try:
            if text:
                self.make_room(len(text))
            with process.starting():
                if text and not process.started:
                    (file := process.folder / "task.json").write_text(text)
                    arguments = ["task", f"@{file}", "--result", str(result)]
                    process.start(sys.executable, "mpiflow_initializers", arguments, self._environment())
        except FileNotFoundError:  # Dropped by another process just now.
            return TaskState()
        if process.alive:
            return TaskState.running(process.last_line())
        with suppress(FileNotFoundError, ValueError):
            return TaskState(TaskResult(**json.loads(result.read_text())))
        if not process.started:
            return TaskState()
        line = TaskState.running(process.last_line()).detail
        error = f"Its process was killed{f'. Its last line was: {line}' if line else '.'}"
        return TaskState(TaskResult(error=error), lost=True)

    def drop(self, name: str) -> bool:
        process = Detached(self.folder / name)
        if not process.kill():
            return False
        # Renamed first, so that nobody sees a started task with no result.
        with suppress(FileNotFoundError):
            shutil.rmtree(process.folder.rename(self.folder / f".{name}.{time.time_ns()}"), ignore_errors=True)
        return True

    def _environment(self) -> dict[str, str]:
        """The task runs in a folder of its own, so settings that name files must not be relative."""
        env = {**os.environ, **preferred(self.env)}
        for name in ("MPIFLOW_MIRRORS", "MPIFLOW_CA_BUNDLE", "AWS_CA_BUNDLE", "SSL_CERT_FILE"):
            if env.get(name) and os.path.exists(env[name]):
                env[name] = os.path.abspath(env[name])
        return env


def credentials_here(env: Mapping[str, str], secret: Path | None = None) -> Credentials:
    """What a task's process would have, for work that is done in this one."""
    return Credentials(Credentials.from_secret(secret).secret, {**os.environ, **preferred(env)})
