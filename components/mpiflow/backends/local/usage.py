"""Usage sheets as files: HOME/usage/NAME.json."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from mpiflow.backends import bookkeeping
from mpiflow.backends.bookkeeping import Filed
from mpiflow.backends.local.disk_reserve import Reserve
from mpiflow.backends.local.site import read_site
from mpiflow.backends.processes import locked
from mpiflow.errors import BadInput, MpiflowError
from mpiflow.model.metering import sheet_name, sheet_of
from mpiflow.model.record import Record
from mpiflow.model.usage import Book, Sheet

NAMESPACE = "local"


class LocalUsage:
    """A lock on the folder stands in for compare-and-swap."""

    def __init__(self, home: Path) -> None:
        self._home, self._folder = home, home / "usage"

    def keep(self, record: Record, *, deleting: bool = False) -> None:
        """A failure is only logged: a run must be able to end, and to be deleted from a full disk."""
        now = datetime.now(UTC)
        if not (sheet := sheet_of(record, now)).stretches:
            return
        try:
            Reserve(self._home).make_room()
            with self._locked():
                self.put(sheet_name(record), sheet.closed(now) if deleting else sheet, None)
                if self._is_compaction_due(now):
                    self._compact(now)
        except OSError as error:
            logging.getLogger("mpiflow").warning(
                "The GPU time of %s cannot be kept in %s: %s.", record.id, self._folder, error.strerror
            )

    def book(self, records: Iterable[Record], now: datetime) -> Book:
        book = Book(NAMESPACE)
        with self._locked() if os.access(self._folder, os.W_OK) else nullcontext():
            book.sheets = {name: filed.sheet for name, filed in self._all(book.warnings).items()}
        book.sheets |= {sheet_name(record): sheet_of(record, now) for record in records}
        try:
            book.prices = read_site(self._home).prices
        except BadInput as error:
            book.warnings.append(f"There are no prices. {error}")
        return book

    def get(self, name: str) -> Filed | None:
        path = self._folder / f"{name}.json"
        try:
            return Filed(Sheet.parse(path.read_bytes(), str(path)), "")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise MpiflowError(f"The usage sheet {path} cannot be read: {error.strerror}.") from error

    def put(self, name: str, sheet: Sheet, token: str | None) -> None:
        temporary = self._folder / "next.tmp"
        with temporary.open("w") as file:
            file.write(sheet.to_json())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(self._folder / f"{name}.json")

    def remove(self, name: str, token: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)

    def _all(self, problems: list[str]) -> dict[str, Filed]:
        found = {}
        for path in self._folder.glob("*.json"):
            try:
                if filed := self.get(path.stem):
                    found[path.stem] = filed
            except MpiflowError as error:
                problems.append(str(error))
        return found

    def _is_compaction_due(self, now: datetime) -> bool:
        with suppress(FileNotFoundError):
            return now.timestamp() - (self._folder / "compacted").stat().st_mtime > 3600
        return True

    def _compact(self, now: datetime) -> None:
        problems: list[str] = []
        for name, (sheet, _) in self._all(problems).items():
            if sheet.run and not sheet.deleted and not (self._home / "runs" / sheet.run).exists():
                self.put(name, sheet.closed(now), None)
        if not problems:  # A summary that cannot be read must not be replaced.
            bookkeeping.compact(self, self._all(problems), now)
        (self._folder / "compacted").touch()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder / "lock"):
            yield
