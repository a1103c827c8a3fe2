"""Diagnoses a user manifest's job, whose log has no wrapper events and may not distinguish its ranks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from mpiflow.diagnosis import error_patterns, failure_kinds, ranks
from mpiflow.diagnosis.failure_kinds import Finding, recognise
from mpiflow.diagnosis.failure_output import FailureOutput, crash_report, failure_output
from mpiflow.diagnosis.log_scan import LogScan
from mpiflow.model.status import Fact, LogLine

_BANNER_EDGE = re.compile(r"-{60,}\s*")
_NOISE = re.compile(r"=|Warning: Permanently added|Failed to add the host to the list|\.\.\. lines may be missing")
_EXIT_CODE = re.compile(r"exited with code (\d+)")


def find_failure(facts: list[Fact], scan: LogScan) -> Finding | None:
    """In order of preference: the rank that mpirun blames, a launcher error, or the end of the log."""
    end = next(iter(ranks.rank_ends(scan)), None)
    printed = [line for rank, tail in scan.tails.items() if rank is not None for line in tail]
    printed = sorted([*printed, *_without_banners(scan.tails[None])], key=lambda line: line.time)
    if end:
        if not scan.tails[end.rank]:
            end = replace(end, output=_output_of(end, printed), crash=crash_report(printed))
        return ranks.explain(end)
    launch_error = recognise(error_patterns.LAUNCHER_PATTERNS, (line.text for line in printed[-5:]))
    if finding := launch_error or recognise(error_patterns.MPIRUN_REFUSALS, [scan.joined_tail(None)]):
        return finding
    exits = [(fact, int(match[1])) for fact in facts if (match := _EXIT_CODE.search(fact.message))]
    if not exits:
        return None
    fact, code = exits[0]
    if fact.worker:  # Only the launcher's log is read, or the first worker's.
        return Finding(
            failure_kinds.EXITED,
            (fact.message, f"see `kubectl logs {fact.subject}`"),
            {"code": str(code)},
            worker=fact.worker,
        )
    finding = ranks.explain(ranks.RankEnd(0, code, None, failure_output(printed, code), crash=crash_report(printed)))
    evidence = tuple(text for text in finding.evidence if not text.startswith("rank 0 ")) or (fact.message,)
    return replace(finding, rank=None, evidence=evidence, values={**finding.values, "who": "the program"})


def _output_of(end: ranks.RankEnd, printed: list[LogLine]) -> FailureOutput:
    """In a log that all ranks share, the blamed rank's traceback is followed by its peers' connection errors."""
    before = list(takewhile(lambda line: not error_patterns.PEER_LOST.search(line.text), printed))
    raised = failure_output(before, 1 if end.abort else end.code)  # mpi4py aborts where Python would exit 1.
    return raised if raised.traceback else failure_output(printed, end.code)


def _without_banners(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """Drops Open MPI's banners, which are between two lines of dashes, and Hydra's, whose lines start with `=`."""
    inside = False
    for line in lines:
        if _BANNER_EDGE.fullmatch(line.text):
            inside = not inside
        elif not inside and not _NOISE.match(line.text):
            yield line
