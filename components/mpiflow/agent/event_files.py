"""Finds the TensorBoard event files of one start, and has the recovery process turn them into lines of the log.

Those in the checkpoints and the output are found by their names. A Python rank also reports each file that it opens,
wherever that is, and its worker copies those that lie elsewhere into the run's logs.
"""

import asyncio
import hashlib
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpiflow.agent.events import PREFIX
from mpiflow.agent.link import Link, Message
from mpiflow.agent.log import Log
from mpiflow.agent.recovery import Recovery
from mpiflow.agent.settings import Settings
from mpiflow.agent.tasks import essential

POLL_SECONDS = 3.0
COPIES = "logs/tensorboard"
_MAX_ENTRIES, _MAX_FILES = 20_000, 256
_ANSWER_SECONDS = 60


def is_event_file(name: str) -> bool:
    return ".tfevents." in name


def run_folder(settings: Settings) -> Path:
    return Path(settings.output).parent


class Copier:
    """A worker's side. Ranks list their files in `RANK.tensorboard`."""

    def __init__(self, settings: Settings, folder: Path, link: Link) -> None:
        self._run, self._folder, self._link = run_folder(settings), folder, link
        self._own = [Path(os.path.realpath(self._run / name)) for name in ("checkpoints", "output", "logs")]
        self._reported: dict[str, int] = {}
        self._lock = threading.Lock()
        self._polling = essential(self._poll())

    async def close(self) -> None:
        self._polling.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._report(), _ANSWER_SECONDS / 6)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS / 3)
            await self._report()

    async def _report(self) -> None:
        with suppress(OSError):  # A local run's folder may be deleted at any time.
            found = await asyncio.to_thread(self._copy) if any(self._folder.glob("*.tensorboard")) else {}
            if found != self._reported:
                self._reported = found
                self._link.send("event_files", files=found)

    def _copy(self) -> dict[str, int]:
        found: dict[str, int] = {}
        with self._lock:
            for listing in self._folder.glob("*.tensorboard"):
                with suppress(OSError, ValueError):
                    rank = int(listing.stem)
                    for line in listing.read_bytes().split(b"\0")[:-1][:_MAX_FILES]:
                        with suppress(OSError):
                            path = self._in_workspace(Path(os.fsdecode(line)), rank)
                            found[path] = min(rank, found.get(path, rank))
        return found

    def _in_workspace(self, source: Path, rank: int) -> str:
        for folder in self._own:
            if source.is_relative_to(folder):
                return str(folder.name / source.relative_to(folder))
        above = hashlib.sha256(os.fsencode(source.parent.parent)).hexdigest()[:6]
        path = Path(COPIES, f"rank-{rank}-{above}", source.parent.name, source.name)
        (self._run / path).parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as original, (self._run / path).open("ab") as copy:
            original.seek(copy.tell())
            shutil.copyfileobj(original, copy)
        return str(path)


class EventFiles:
    """The launcher's side. With no event file it starts no process."""

    def __init__(self, settings: Settings, log: Log, recovery: Recovery) -> None:
        self._settings, self._run, self._log, self._recovery = settings, run_folder(settings), log, recovery
        self._earlier: set[str] = set()
        self._reported: dict[str, int] = {}
        self._found: dict[str, int] = {}
        self._read: dict[str, int] = {}
        self._warned: set[str] = set()
        self._cursor: Message = {}
        self._polling: asyncio.Task[None] | None = None

    async def begin(self) -> None:
        """Before the ranks start. The files that are there belong to earlier starts, which have read them."""
        if not (log := self._settings.log_file):
            return
        self._earlier = set(await asyncio.to_thread(self._sizes, []))
        size = (await asyncio.to_thread(_sizes_of, Path(), [log])).get(log, 0)
        self._cursor = {"began": time.time(), "log": os.path.relpath(log, self._run), "log_offset": size}
        self._polling = essential(self._poll())

    def add(self, files: dict[str, int]) -> None:
        for path, rank in files.items():
            self._reported[path] = min(rank, self._reported.get(path, rank))

    def pause(self) -> None:
        """Locally the recovery process is about to be killed with the ranks."""
        if self._polling:
            self._polling.cancel()
        self._recovery.close()

    async def finish(self, seconds: float | None) -> None:
        """Once the ranks are gone."""
        with suppress(TimeoutError):
            if self._polling:
                await asyncio.wait_for(self._read_news(last=True), seconds)
        self._recovery.close()

    async def _poll(self) -> None:
        pause = POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            await self._read_news(last=False)
            pause = min(max(POLL_SECONDS, 10 * (time.monotonic() - began)), 60)

    async def _read_news(self, *, last: bool) -> None:
        """A file that no rank has reported waits for one poll, in case its rank is about to. It counts as rank 0's."""
        before, self._found = self._found, await asyncio.to_thread(self._sizes, list(self._reported))
        ready = [path for path in self._found if path in self._reported or path in before or last]
        ready.sort(key=lambda path: (self._reported.get(path, 0), path not in self._reported, path))
        changed = [path for path in ready[:_MAX_FILES] if last or self._found[path] != self._read.get(path)]
        files = [(path, self._reported.get(path, 0)) for path in changed]
        while files:
            try:
                question = self._recovery.ask("event_files", files=files, cursor=self._cursor, last=last)
                answer = await asyncio.wait_for(question, _ANSWER_SECONDS)
            except TimeoutError:
                self._recovery.close()
                answer = {}
            if "cursor" not in answer:
                self._warn("TensorBoard's event files could not be read, so their metrics may be missing.")
                return
            self._cursor = answer["cursor"]
            for rank, text in answer["lines"]:
                self._log.write(rank, text.encode() + b"\n", evidence=False)
            for warning in answer["warnings"]:
                self._warn(warning)
            await self._log.has_room()
            if not answer["more"]:
                break
        self._read |= {path: self._found[path] for path in changed}

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._log.say(f"{PREFIX}warning -- {' '.join(text.split())}")

    def _sizes(self, reported: list[str]) -> dict[str, int]:
        found = [path for name in ("checkpoints", "output") for path in _walk(self._run, name)]
        return _sizes_of(self._run, [path for path in (*reported, *found) if path not in self._earlier])


def _sizes_of(folder: Path, paths: list[str]) -> dict[str, int]:
    sizes = {}
    for path in paths:
        with suppress(OSError):
            sizes[path] = (folder / path).stat().st_size
    return sizes


def _walk(run: Path, top: str) -> Iterator[str]:
    """Breadth first, so that of a huge tree it misses only the deepest folders."""
    left, waiting = _MAX_ENTRIES, deque([top])
    while waiting and left > 0:
        with suppress(OSError), os.scandir(run / (folder := waiting.popleft())) as entries:
            for entry in entries:
                left -= 1
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{folder}/{entry.name}")
                elif is_event_file(entry.name) and entry.is_file():
                    yield f"{folder}/{entry.name}"
