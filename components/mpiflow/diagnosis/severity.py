"""Which lines of a log call for attention, and which one a diagnosis quotes."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from mpiflow.diagnosis.text import one_line, printable
from mpiflow.launch.events import parse_event
from mpiflow.model.status import Diagnosis, LogLine

Severity = Literal["info", "warning", "error"]

_ERROR = re.compile(
    r"\b(?:MPI_ABORT|MPI_ERR_\w+)\b|^(?:\[rank\d+\]: )?(?:"
    r'Traceback \(most recent|\s+File ".+", line \d|(?:[\w.]+\.)?(?:[A-Z]\w*)?(?:Error|Exception)(?::|$)|[EF]\d{4} '
    r"|(?:error|fatal): (?![\d.])|Fatal Python error|terminate called|Killed$)|Segmentation fault|out of memory"
)
_LEVEL = re.compile(r"\b(?:(?P<info>INFO|DEBUG)|(?P<warning>WARN|WARNING)|(?P<error>ERROR|FATAL|CRITICAL))\b")
_IN_TRACEBACK = re.compile(r"(?:\[rank\d+\]: )?\s")
_WARNING = re.compile(r"[Ww]arning:|^W\d{4} ")


def with_severity(lines: Iterable[LogLine]) -> Iterator[tuple[LogLine, Severity]]:
    """The indented lines that follow a rank's error, as in a traceback, belong to it."""
    after_error: dict[int | None, bool] = {}
    for line in lines:
        found = "error" if after_error.get(line.rank) and _IN_TRACEBACK.match(line.text) else severity(line)
        after_error[line.rank] = found == "error"
        yield line, found


def severity(line: LogLine) -> Severity:
    """A level that the line states wins. A metric named `error` is no error."""
    if event := parse_event(line):
        if (
            event.name == "fault"
            or event.fields.get("outcome") == "failed"
            or (event.name == "exit" and event.number("code"))
        ):
            return "error"
        troubled = event.name in ("warning", "restart", "skipped") or event.message.startswith("warning")
        return "warning" if troubled else "info"
    text = printable(line.text[:2000])
    if level := _LEVEL.search(text, 0, 200):
        return "error" if level["error"] else "warning" if level["warning"] else "info"
    return "warning" if _WARNING.search(text) else "error" if _ERROR.search(text) else "info"


def failing_line(diagnosis: Diagnosis, attempt: int, lines: Iterable[LogLine]) -> LogLine | None:
    """Of the last start: the blamed rank's last error that the evidence quotes, or else the event of its end."""
    evidence = [text.partition(" ... ")[0] for text in diagnosis.evidence if text]
    quoted = ended = None
    for line in (line for line in lines if line.attempt == attempt):
        if event := parse_event(line):
            if event.name == "launch":
                quoted = ended = None
            elif severity(line) == "error" and diagnosis.rank in (None, event.number("rank")):
                ended = ended or line
        elif diagnosis.rank in (None, line.rank) and severity(line) == "error":
            text = one_line(line.text, 2000).removeprefix(f"[rank{line.rank}]: ")
            quoted = line if any(text.startswith(each) or text in each for each in evidence) else quoted
    return quoted or ended
