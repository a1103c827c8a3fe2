"""The timeouts and the lease, which the supervisor enforces with no driver."""

import json
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

SLACK_SECONDS = 3.0
"""A driver that is alive gets this long to end the attempt first."""


class Limits:
    def __init__(self, record: Path, timeout: float | None, stall_timeout: float | None) -> None:
        self._record, self._timeout, self._stall_timeout = record, timeout, stall_timeout
        self._started: float | None = None
        self._printed = self._lease_read = time.monotonic()

    def started(self) -> None:
        if self._started is None:
            self._started = self._printed = time.monotonic()

    def printed(self) -> None:
        self._printed = time.monotonic()

    def exceeded(self) -> str | None:
        """The kind of fault and its message, once a limit has run out."""
        now = time.monotonic()
        if self._started is not None:
            if self._timeout is not None and now - self._started > self._timeout + SLACK_SECONDS:
                return "timeout -- the job's timeout ran out"
            if self._stall_timeout and now - self._printed > self._stall_timeout + SLACK_SECONDS:
                return f"stall -- no rank printed anything for {self._stall_timeout:g} s"
        if now - self._lease_read > SLACK_SECONDS:
            self._lease_read = now
            with suppress(OSError, ValueError):
                lease = json.loads(self._record.read_bytes()).get("lease_until")
                if lease and time.time() > datetime.fromisoformat(lease).timestamp() + SLACK_SECONDS:
                    return "abandoned -- nothing has renewed the run's lease"
        return None
