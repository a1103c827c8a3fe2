"""Finds which of a rank's last lines describe its failure, and ignores errors that it recovered from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile

from mpiflow.diagnosis import error_patterns
from mpiflow.diagnosis.text import printable
from mpiflow.model.status import LogLine
from mpiflow_initializers.metric_lines import parse_metrics

_PREFIX = re.compile(r"^\[rank\d+\]: ?|^  [|+] ")  # From torch.distributed, and around an exception group.
_HEADER = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r'^\s+File "(?P<file>.+)", line (?P<line>\d+)(?:, in (?P<function>.+))?$')
_DUMPED_FRAME = re.compile(r'^\s+File "(?P<file>.+)", line (?P<line>\d+) in (?P<function>.+)$')  # By faulthandler.
_NATIVE_FRAME = re.compile(
    r"^\s+(?!what\(\))\S|^frame #\d|^\[\S+\] (?:\[ ?\d+\]|\*\*\* End of)|^Extension modules:|^[-=]{20}"
    r"|^\d+ .* \[0x[0-9a-f]+\]$"
)
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_SIGNAL_MESSAGE = re.compile(  # What the wrapper's shell prints when its child dies of a signal.
    r"^(?:\S+: line \d+: +\d+ )?(?:Killed|Terminated|Aborted|Segmentation fault|Bus error|Illegal instruction)"
    r"(?:$| +[(/])"
)
_NON_FATAL = re.compile(r"Exception ignored|Exception in thread|--- Logging error ---")
_CHAINED = re.compile(r"The above exception was the direct cause")
_ERROR = re.compile(r"(?i)error|fatal|panic|abort|fail|exception|cannot|can't|not found|no such|denied|invalid|assert")
_LIBRARY = re.compile(r"-packages/|/lib/python[\d.]+/|^<frozen |\.pyx$|\.pxi$")
_PROGRESS = re.compile(r"(?i)^\W*(?:epoch|step|iter(?:ation)?)[ :=]*\d(?!.*(?:error|fail|nan))")

_LAST_LINES = 8
_LAST_SECONDS = 30
_CLEANUP_LINES = 50
_COLLECTIVE_SECONDS = 900  # NCCL may warn of the cause a whole timeout before anything is raised.


@dataclass(frozen=True)
class Traceback:
    frames: tuple[str, ...]
    error: str
    origins: tuple[str, ...]
    """The exceptions that this one was raised from."""
    position: int
    time: float

    @property
    def location(self) -> str | None:
        return _location([match for text in reversed(self.frames) if (match := _FRAME.match(text))])


@dataclass(frozen=True)
class FailureOutput:
    traceback: Traceback | None
    relevant: tuple[str, ...]
    """The lines in which a match of an error pattern counts as a cause."""
    error: str | None
    """The line that best describes the error."""
    last_lines: tuple[str, ...]
    """The last lines, unfiltered."""

    @property
    def lost_peer(self) -> bool:
        context = (*self.relevant, *(self.traceback.frames if self.traceback else ()))
        return any(map(error_patterns.PEER_LOST.search, self.relevant)) and any(
            map(error_patterns.COLLECTIVE_LIBRARY.search, context)
        )

    @property
    def timeout_line(self) -> str | None:
        return next(filter(error_patterns.COLLECTIVE_TIMEOUT.search, self.relevant), None)


def failure_output(tail: Sequence[LogLine], code: int | None, ended: float | None = None) -> FailureOutput:
    """Parses the end of a rank's output. `code` and `ended` are its exit code and exit time, if it has exited."""
    lines = [line._replace(text=_PREFIX.sub("", printable(line.text).rstrip())) for line in tail]
    lines = [line for line in lines if line.text.strip()]
    if lines and _SIGNAL_MESSAGE.search(lines[-1].text):
        lines.pop()
    dump = next((n for n, line in enumerate(lines) if line.text.startswith("Fatal Python error")), None)
    lines = lines[:dump] if (code or 0) > 128 else lines
    last_lines = tuple(line.text for line in lines[-min(3, len(_since_progress(lines)) + 1) :])
    moment = ended or (lines[-1].time if lines else 0)
    lines = [line for line in _since_progress(lines) if moment - line.time <= _COLLECTIVE_SECONDS]
    warnings = [line.text for line in lines if error_patterns.LIBRARY_WARNING.search(line.text)]
    waits = [line.text for line in lines if error_patterns.COLLECTIVE_TIMEOUT.search(line.text)]

    traceback = _last_traceback(lines)
    lines = lines[traceback.position + 1 :] if traceback else lines
    if traceback and _was_fatal(traceback, lines, code, moment):
        own = [traceback.error, *traceback.origins, *_drop_harmless(line.text for line in lines[: _LAST_LINES - 1])]
        generic = bool(error_patterns.COLLECTIVE_LIBRARY.search(traceback.error))
        return FailureOutput(traceback, (*own, *(warnings + waits if generic else ())), traceback.error, last_lines)

    recent = [line.text for line in lines if moment - line.time <= _LAST_SECONDS and not _NATIVE_FRAME.match(line.text)]
    final = _drop_harmless(recent[-_LAST_LINES:])
    errors = [text for text in final if _ERROR.search(text)]
    generic = any(map(error_patterns.COLLECTIVE_LIBRARY.search, recent[-_LAST_LINES:]))
    error = errors[-1] if errors else final[-1] if final and final[-1] == recent[-1] else None
    return FailureOutput(None, (*final, *(warnings + waits if generic else ())), error, last_lines)


def crash_report(tail: Sequence[LogLine]) -> tuple[str, ...]:
    """faulthandler's message for a fatal signal, and the location of the crashing thread."""
    texts = [printable(line.text) for line in tail]
    report = next((texts[n:] for n in reversed(range(len(texts))) if texts[n].startswith("Fatal Python error")), None)
    if report is None:
        return ()
    thread = dropwhile(lambda text: not text.startswith("Current thread"), report)
    frames = [match for text in takewhile(bool, thread) if (match := _DUMPED_FRAME.match(text))]
    return (report[0], _location(frames) or "")


def _location(innermost_first: list[re.Match[str]]) -> str | None:
    """The innermost frame in the user's own code, if there is one."""
    own = [frame for frame in innermost_first if not _LIBRARY.search(frame["file"])] or innermost_first
    if not own:
        return None
    file = re.sub(r".*/(?:inputs/sha256-\w+|attempts/[^/]+/code)/", "", own[0]["file"])
    return f"at {file}:{own[0]['line']}" + (f", in {own[0]['function']}" if own[0]["function"] else "")


def is_progress(text: str) -> bool:
    return bool(parse_metrics(text) or _PROGRESS.match(text))


def _drop_harmless(texts: Iterable[str]) -> list[str]:
    return [text for text in texts if not error_patterns.HARMLESS.search(text)]


def _since_progress(lines: list[LogLine]) -> list[LogLine]:
    """A rank that reported progress has recovered from any earlier error."""
    for index in range(len(lines) - 1, -1, -1):
        if is_progress(lines[index].text):
            return lines[index + 1 :]
    return lines


def _was_fatal(traceback: Traceback, later_lines: list[LogLine], code: int | None, ended: float) -> bool:
    """Python exits 1 on an uncaught exception. With any other ending, the traceback must be the very last thing."""
    after = [line for line in later_lines if not _NATIVE_FRAME.match(line.text)]
    if code == 1:
        return len(after) <= _CLEANUP_LINES and (not after or after[0].time - traceback.time <= _LAST_SECONDS)
    if (code or 0) > 128 or ended - traceback.time > _LAST_SECONDS:
        return False
    return all(line.time - traceback.time < 1 for line in after) and len(after) <= (_LAST_LINES if code else 0)


def _last_traceback(lines: list[LogLine]) -> Traceback | None:
    """The last one that could end the process; a destructor's or another thread's cannot."""
    texts = [line.text for line in lines]
    last = None
    start = None
    for index, text in enumerate(texts):
        if _HEADER.search(text) or (start is None and _FRAME.match(text)):
            start = index
        elif start is not None and _EXCEPTION.match(text):
            before = texts[start - 1] if start else ""
            if not _NON_FATAL.search(before):
                origins = (last.error, *last.origins) if last and _CHAINED.match(before) else ()
                last = Traceback(tuple(texts[start:index]), text, origins, index, lines[index].time)
            start = None
    return last
