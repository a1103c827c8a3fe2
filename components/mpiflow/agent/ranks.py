"""One start of a worker's ranks: their pipes, their events and their signals. launch/command.py describes the files."""

import asyncio
import os
import shlex
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from mpiflow.agent import processes
from mpiflow.agent.events import PREFIX, read_event
from mpiflow.agent.link import Link
from mpiflow.agent.pipes import Pipe

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")


class Ranks:
    def __init__(
        self, folder: Path, numbers: range, env: Mapping[str, str], link: Link, oom_kills: Callable[[], int]
    ) -> None:
        self._folder, self._numbers, self._link = folder, numbers, link
        self._oom_kills, self._earlier_oom_kills = oom_kills, oom_kills()
        self._exited: set[int] = set()
        self._muted = False
        for stale in (*folder.glob("[0-9]*"), folder / "events", folder / "stopping"):
            stale.unlink(missing_ok=True)
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        (folder / "start.env").write_bytes(os.fsencode("".join(exports)))
        self._events = self._listen("events", self._on_events)
        self._pipes = {rank: self._listen(f"{rank}.out", partial(link.send_lines, rank)) for rank in numbers}

    def run(self, world_size: int) -> None:
        """Start the ranks with no mpirun."""
        for local, rank in enumerate(self._numbers):
            place = map(str, (rank, world_size, local, len(self._numbers)))
            wrapper = processes.spawn(["/bin/sh", str(self._folder / "rank.sh"), *place], process_group=0)
            wrapper.ended.add_done_callback(partial(self._on_wrapper_end, rank))

    def pids(self) -> dict[int, int]:
        """Of the commands that are running."""
        found = {}
        for rank in self._numbers:
            with suppress(OSError, ValueError):
                if rank not in self._exited:
                    os.kill(pid := int((self._folder / f"{rank}.pid").read_text()), 0)
                    found[rank] = pid
        return found

    def stop(self) -> None:
        """Ranks get SIGTERM once, and directly, since mpirun would kill them within a second."""
        if (self._folder / "stopping").exists():
            return
        with suppress(OSError):
            (self._folder / "stopping").touch()
        for pid in self.pids().values():
            # A shell forwards no signal, so its group gets it. Another program's children may be needed for its save.
            name = (processes.stat(pid) or _SHELLS)[0]
            with suppress(OSError):
                os.kill(-os.getpgid(pid) if name in _SHELLS or self._is_script else pid, signal.SIGTERM)

    def mute(self) -> None:
        """Report the exits so far, and no later one, which would be the agent's own doing."""
        self._events.mute()
        self._muted = True

    def close(self) -> None:
        for pipe in (self._events, *self._pipes.values()):
            pipe.close()

    @property
    def _is_script(self) -> bool:
        return (self._folder / "shell.sh").exists()

    def _listen(self, name: str, deliver: Callable[[bytes], None]) -> Pipe:
        os.mkfifo(self._folder / name)
        return Pipe(os.open(self._folder / name, os.O_RDWR), deliver, self._link.drain)

    def _on_events(self, lines: bytes) -> None:
        for text in lines.decode(errors="replace").splitlines():
            event = read_event(text)
            if event and event.name == "exit" and (rank := event.number("rank")) in self._pipes and rank is not None:
                self._exited.add(rank)
                self._pipes[rank].drain()
                # The kernel may kill only the rank, and Kubernetes does not report that while the container runs.
                if event.number("code") == 137 and self._oom_kills() > self._earlier_oom_kills:
                    oom = "the kernel killed a process of its worker for lack of memory"
                    self._link.send("say", text=f"{PREFIX}fault kind=host-oom rank={rank} -- {oom}")
            self._link.send("say", text=text)

    def _on_wrapper_end(self, rank: int, ended: "asyncio.Future[int]") -> None:
        if not self._muted:
            self._events.drain()
            if rank not in self._exited:
                code = ended.result()
                self._on_events(f"{PREFIX}exit rank={rank} code={128 - code if code < 0 else code or 1}".encode())
