"""Follows and cancels several runs as one."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from mpiflow.client import Client
from mpiflow.errors import MpiflowError, RunNotFound, Unavailable
from mpiflow.model import turns
from mpiflow.model.record import Record
from mpiflow.model.status import Diagnosis, Phase, RunStatus
from mpiflow.report.status import failure_text
from mpiflow.run import Run

SLOW_SECONDS = 10.0
"""How often the trials far back in the line are read."""

_DELETED = Diagnosis(kind="cancelled", summary="It was deleted.", next_step="The same sweep again runs it afresh.")


class Trials:
    """Reading renews each run's `lease`."""

    def __init__(self, client: Client, names: Sequence[str], lease: timedelta | None = None) -> None:
        self.names = tuple(names)
        self.pause = 5 * client.backend.poll_interval
        """Seconds between polls."""
        self._client, self._lease = client, lease
        self._runs: dict[str, Run] = {}
        self._statuses: dict[str, RunStatus] = {}
        self._all_due = 0.0
        self._outage = ""

    @property
    def over(self) -> bool:
        return len(self._statuses) == len(self.names) and all(each.phase.final for each in self._statuses.values())

    @property
    def seen(self) -> list[RunStatus]:
        """As they were last read. Every run must have been."""
        return [self._statuses[name] for name in self.names]

    def statuses(self) -> list[RunStatus]:
        return [self._read(name) for name in self.names]

    def poll(self) -> list[str]:
        """A line for each change of phase, and each new warning. An outage is a line, not an error."""
        lines: list[str] = []
        try:
            for name in self._worth_reading():
                lines += _news(self._statuses.get(name), self._read(name))
            for name in self.names if self.over else ():  # One that had ended may have been retried since.
                lines += _news(self._statuses[name], self._read(name))
        except Unavailable as error:
            lines += [f"Still waiting: {error}"] * (str(error) != self._outage)
            self._outage = str(error)
        else:
            self._outage = ""
        return lines

    def _worth_reading(self) -> list[str]:
        live = [name for name in self.names if name not in self._statuses or not self._statuses[name].phase.final]
        if time.monotonic() >= self._all_due or len(self._statuses) < len(self.names):
            often = self._lease.total_seconds() / 6 if self._lease else SLOW_SECONDS
            self._all_due = time.monotonic() + min(often, SLOW_SECONDS)
            return live
        far_back = [name for name in live if self._statuses[name].phase is Phase.QUEUED][4:]
        return [name for name in live if name not in far_back]

    def _read(self, name: str) -> RunStatus:
        try:
            if name not in self._runs:
                self._runs[name] = self._client.get(name, lease=self._lease)
            self._statuses[name] = self._runs[name].status()
        except RunNotFound:
            now, job = datetime.now(UTC), name.rpartition("-")[0]
            last = self._statuses.get(name) or RunStatus(
                run=name, name=job, phase=Phase.CANCELLED, since=now, created=now, attempt=1
            )
            gone = {"phase": Phase.CANCELLED, "detail": "", "diagnosis": _DELETED, "metrics": {}, "model": None}
            self._statuses[name] = last.model_copy(update=gone)
        return self._statuses[name]


def members(client: Client, sweep: str) -> list[Record]:
    return [record for record in client.backend.records() if record.trial and record.trial.sweep == sweep]


def cancel(client: Client, records: Iterable[Record], reason: str, owner: str | None, *, wait: bool) -> None:
    """Those that wait go first, so that none takes the turn of a cancelled one. One error does not spare the rest."""
    live = sorted((record for record in records if not record.phase.final), key=turns.is_waiting, reverse=True)
    errors = []
    for patient in (False, True) if wait else (False,):
        for record in live:
            try:
                with suppress(RunNotFound):
                    Run(client.backend, record).cancel(reason, owner=owner, wait=patient)
            except MpiflowError as error:
                errors.append(error)
                if patient:
                    break
        if errors:
            raise errors[0]


def _news(before: RunStatus | None, status: RunStatus) -> list[str]:
    lines = [f"{status.run}: warning: {text}" for text in status.warnings if not before or text not in before.warnings]
    if before and before.phase == status.phase and (status.phase is not Phase.QUEUED or before.detail == status.detail):
        return lines
    if status.diagnosis:
        return [*lines, failure_text(status)]
    return [*lines, f"{status.run}: {status.phase}{f': {status.detail}' if status.detail else ''}"]
