"""Which lines of a log call for attention, and which one a diagnosis quotes."""

import re
from collections.abc import Iterable
from typing import Literal

from mpiflow.diagnosis.text import one_line, printable
from mpiflow.launch.events import parse_event
from mpiflow.model.status import Diagnosis, LogLine

Severity = Literal["info", "warning", "error"]

_ERROR = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL|PANIC|MPI_ABORT|MPI_ERR_\w+)\b(?![\"']?\s*=|[\"']:)|^(?:\[rank\d+\]: )?(?:"
    r'Traceback \(most recent|\s+File ".+", line \d|(?:[\w.]+\.)?(?:[A-Z]\w*)?(?:Error|Exception)(?::|$)|[EF]\d{4} '
    r"|(?:error|fatal): (?![\d.])|Fatal Python error|terminate called|Killed$)|Segmentation fault|out of memory"
)
_WARNING = re.compile(r"\bWARN(?:ING)?\b|[Ww]arning:|^W\d{4} ")


def severity(line: LogLine) -> Severity:
    """A metric named `error` is no error."""
    if event := parse_event(line):
        if event.name == "fault" or event.fields.get("outcome") == "failed":
            return "error"
        troubled = event.name in ("warning", "restart", "skipped") or event.fields.get("code", "0") != "0"
        return "warning" if troubled or event.message.startswith("warning") else "info"
    text = printable(line.text[:2000])
    return "warning" if _WARNING.search(text) else "error" if _ERROR.search(text) else "info"


def failing_line(diagnosis: Diagnosis, attempt: int, lines: Iterable[LogLine]) -> LogLine | None:
    """The blamed rank's last line that the evidence quotes; failing that its last error, or its last line."""
    evidence = [text.partition(" ... ")[0] for text in diagnosis.evidence]

    def weight(line: LogLine) -> int:
        text = one_line(line.text[:2000], 2000).removeprefix(f"[rank{line.rank}]: ")
        quoted = any(text.startswith(each) or (len(text) > 10 and text in each) for each in evidence if each)
        return 2 * quoted + (severity(line) == "error")

    own = (line for line in lines if line.attempt == attempt and diagnosis.rank in (None, line.rank))
    best, line = max(
        ((weight(line), line) for line in own), default=(0, None), key=lambda pair: (pair[0], pair[1].time)
    )
    return line if best or diagnosis.rank is not None else None
