"""Run records as files: HOME/runs/RUN/record.json."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpiflow.backends.local.disk_reserve import Reserve, is_full
from mpiflow.backends.processes import locked
from mpiflow.errors import Conflict, MpiflowError, RunNotFound
from mpiflow.model.record import Record


class Records:
    def __init__(self, home: Path) -> None:
        self._runs = home / "runs"
        self._reserve = Reserve(home)
        self._parsed: dict[str, Record] = {}

    def folder(self, run: str) -> Path:
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", run):
            raise self._not_found(run)
        return self._runs / run

    def create(self, record: Record) -> Record:
        folder = self.folder(record.id)
        with self.writing():
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder / "lock"):
                if (folder / "record.json").exists():
                    raise Conflict(f"Run {record.id} exists.")
                return self._write(record)

    def load(self, run: str) -> Record:
        path = self.folder(run) / "record.json"
        try:
            text = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise self._not_found(run) from None
        known = self._parsed.get(run)
        if known is None or known.revision != _revision(text):
            remedy = f"Remove the folder {path.parent}; what is in its checkpoint store stays."
            known = self._parsed[run] = _with_revision(Record.parse(text, run, remedy), text)
        return known

    def save(self, record: Record) -> Record:
        with self.writing(), suppress(FileNotFoundError), locked(self.folder(record.id) / "lock"):
            if self.load(record.id).revision != record.revision:
                raise Conflict(f"The record of {record.id} has changed.")
            try:
                return self._write(record)
            except OSError as error:
                if not is_full(error):
                    raise
            with self._reserve.lent():
                return self._write(record)
        raise self._not_found(record.id)  # Its folder is gone.

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a failed write under HOME/runs into an error with advice."""
        try:
            yield
        except OSError as error:
            advice = (
                "Its disk is full (disk-full): free space with `mpiflow prune --local` or `mpiflow delete`."
                if is_full(error)
                else "Set MPIFLOW_HOME to a folder that you can write."
            )
            raise MpiflowError(f"Cannot keep runs in {self._runs}: {error.strerror}. {advice}") from error

    def all(self, job: str | None = None) -> list[Record]:
        """One damaged record does not hide the others."""
        records = []
        for path in self._runs.glob(f"{job}-*/record.json" if job else "*/record.json"):
            with suppress(MpiflowError):
                records.append(self.load(path.parent.name))
        return records

    def delete(self, run: str, first: Callable[[Record], None]) -> None:
        """`first` is called while nobody can change the record."""
        self.load(run)
        with suppress(FileNotFoundError), locked(self.folder(run) / "lock"):
            first(self.load(run))
            shutil.rmtree(self.folder(run).rename(self._runs / f".{run}.{time.time_ns()}"), ignore_errors=True)

    def _write(self, record: Record) -> Record:
        text = record.to_json().encode()
        temporary = self.folder(record.id) / "record.tmp"
        try:
            with temporary.open("wb") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(temporary.with_suffix(".json"))
        finally:
            temporary.unlink(missing_ok=True)
        return _with_revision(record, text)

    def _not_found(self, run: str) -> RunNotFound:
        return RunNotFound(f"No run is named {run!r} in {self._runs.parent}. `mpiflow list --local` shows the runs.")


def _revision(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def _with_revision(record: Record, text: bytes) -> Record:
    return record.changed(revision=_revision(text), uid=record.created.isoformat())
