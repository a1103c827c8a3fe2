"""The failure of a user's own manifest, whose log has none of the wrappers' events and may not tell its ranks apart."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from mpiflow.diagnosis import error_patterns, failure_kinds, ranks
from mpiflow.diagnosis.failure_kinds import Finding, recognise
from mpiflow.diagnosis.failure_output import FailureOutput, crash_report, failure_output
from mpiflow.diagnosis.log_scan import LogScan
from mpiflow.model.status import Fact, LogLine

_RULE = re.compile(r"-{60,}\s*")
_ASIDE = re.compile(r"=|Warning: Permanently added|Failed to add the host to the list|\.\.\. lines may be missing")
_EXIT_CODE = re.compile(r"exited with code (\d+)")


def failure(facts: list[Fact], scan: LogScan) -> Finding | None:
    """The rank that mpirun blames, with its last words; else what the launcher could not do; else any last words."""
    ending = ranks.blamed_by_mpirun(scan)
    said = [line for rank, tail in scan.tails.items() if rank is not None for line in tail]
    said = sorted([*said, *_own_words(scan.tails[None])], key=lambda line: line.time)
    if ending:
        if not scan.tails[ending.rank]:
            ending = replace(ending, words=_words_of(ending, said), crash=crash_report(said))
        return ranks.explain(ending)
    if finding := recognise(error_patterns.IN_THE_LAUNCHER, (line.text for line in said[-5:])) or recognise(
        error_patterns.IN_THE_LAUNCHER[:2], [ranks.launcher_text(scan)]
    ):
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
    finding = ranks.explain(ranks.Ending(0, code, None, failure_output(said, code), crash=crash_report(said)))
    evidence = tuple(text for text in finding.evidence if not text.startswith("rank 0 ")) or (fact.message,)
    return replace(finding, rank=None, evidence=evidence, values={**finding.values, "who": "the program"})


def _words_of(ending: ranks.Ending, said: list[LogLine]) -> FailureOutput:
    """In a log that all ranks share, the blamed rank's traceback is followed by its peers' complaints of losing it."""
    before = list(takewhile(lambda line: not error_patterns.LOST_A_PEER.search(line.text), said))
    raised = failure_output(before, 1 if ending.abort else ending.code)  # mpi4py aborts where Python would exit 1.
    return raised if raised.traceback else failure_output(said, ending.code)


def _own_words(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """Without Open MPI's banners, which lie between two rules, and Hydra's, whose lines start with `=`."""
    inside = False
    for line in lines:
        if _RULE.fullmatch(line.text):
            inside = not inside
        elif not inside and not _ASIDE.match(line.text):
            yield line
