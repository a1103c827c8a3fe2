"""Which rank failed first, and of what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mpiflow.diagnosis import error_patterns, failure_kinds
from mpiflow.diagnosis.failure_kinds import Finding, recognise
from mpiflow.diagnosis.failure_output import FailureOutput, Traceback, crash_report, failure_output, is_progress
from mpiflow.diagnosis.log_scan import Exit, LogScan
from mpiflow.diagnosis.text import count, duration, one_line

# Linux's numbers: the ranks' machine decides, not the one that reads their log.
_SIGNALS = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE",
    9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ", 31: "SIGSYS",
}  # fmt: skip
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")
_ABORTED = 2  # Stands for any code: what is given to MPI_Abort is never a signal.
_SECONDS_ALONE = 5
_UNREADABLE = re.compile(r"EOFError|UnpicklingError|BadZipFile|PytorchStreamReader|SafetensorError|JSONDecodeError")


@dataclass(frozen=True)
class Ending:
    """How one rank ended, by its wrapper's word or by mpirun's."""

    rank: int
    code: int
    time: float | None
    words: FailureOutput
    abort: Finding | None = None
    crash: tuple[str, ...] = ()

    @property
    def signal(self) -> str | None:
        return _SIGNALS.get(self.code - 128)


def first_failure(scan: LogScan, world_size: int) -> Finding | None:
    """The failure that the others followed from. A rank that only lost a peer, or was torn down, comes last."""
    endings = _endings(scan)
    findings = [(ending, explain(ending)) for ending in endings]
    if early := _left_early(scan):
        findings.append((Ending(early.rank or 0, 0, None, failure_output((), 0)), early))
    if not findings:
        return None
    _, finding = min(findings, key=lambda pair: _remoteness(*pair))
    if finding.cause is failure_kinds.COLLECTIVE_TIMEOUT:
        return _straggler(scan, world_size, finding)
    finished = [done.rank for done in scan.exits.values() if not done.code]
    if finding.cause is failure_kinds.PEER_LOST and finished:
        return Finding(
            failure_kinds.LEFT_ITS_PEERS, (f"[rank {finding.rank}] {finding.evidence[0]}",), rank=finished[0]
        )
    alike = [other for _, other in findings if (other.cause, other.values) == (finding.cause, finding.values)]
    if len(alike) > 1 and finding.cause is not failure_kinds.TERMINATED and finding.cause is not failure_kinds.KILLED:
        note = f"{count(len(alike) - 1, 'other rank')} failed in the same way"
        return replace(finding, evidence=(*finding.evidence, note))
    return finding


def blamed_by_mpirun(scan: LogScan) -> Ending | None:
    return next(iter(_endings(scan)), None)


def stuck_on_an_error(scan: LogScan) -> Finding | None:
    """A rank whose last output is a traceback, and that never exited: it hangs in its shutdown, or was ended there."""
    tails = {rank: tail for rank, tail in scan.tails.items() if rank is not None}
    progress = max((line.time for tail in tails.values() for line in tail if is_progress(line.text)), default=0)
    stuck = []
    for rank in tails.keys() - scan.exits.keys():
        words = failure_output(tails[rank], None)
        # The others cannot go on for long without it: if they did, it had got past the error.
        if words.traceback and progress - words.traceback.time < _SECONDS_ALONE:
            ending = Ending(rank, 1, words.traceback.time, words)
            stuck += [ending] if _remoteness(ending, explain(ending)) == 0 else []
    return explain(min(stuck, key=lambda ending: (ending.time, ending.rank))) if stuck else None


def silence(scan: LogScan) -> tuple[str, ...]:
    """What the ranks did last before a stall. Silence alone convicts no rank: most jobs print from one."""
    notes = [f"rank {done.rank} had already exited with code {done.code}" for done in scan.exits.values()][:2]
    last = sorted((tail[-1] for rank, tail in scan.tails.items() if rank is not None and tail), key=lambda x: x.time)
    if not last:
        return (*notes, "no rank ever printed anything")
    if len(last) > 1:
        gap = last[-1].time - last[0].time
        earlier = f", {duration(gap)} earlier" if gap >= 1 else ""
        return (*notes, f"last to print: {last[-1]}", f"first to go quiet{earlier}: {last[0]}")
    return (*notes, f"last to print: {last[-1]}")


def launcher_text(scan: LogScan) -> str:
    """As one line, since mpirun breaks its sentences in different places from version to version."""
    return " ".join(word for line in scan.tails[None] for word in line.text.split())


def _endings(scan: LogScan) -> list[Ending]:
    """In the order in which they happened, as far as that is known."""
    codes = {done.rank: done.code for done in _before_the_teardown(scan)}
    if scan.stopping and not codes:
        return []
    aborts = dict(_aborts(scan))
    codes |= dict.fromkeys(aborts, _ABORTED)
    for pattern, offset in ((error_patterns.DIED_OF_A_SIGNAL, 128), (error_patterns.EXITED_NON_ZERO, 0)):
        if (match := pattern.search(launcher_text(scan))) and int(match["rank"]) not in scan.exits:
            codes.setdefault(int(match["rank"]), offset + int(match["code"]))
    endings = []
    for rank, code in codes.items():
        time = scan.exits[rank].time if rank in scan.exits else None
        tail = scan.tails[rank]
        words = failure_output(tail, code, time)
        endings.append(Ending(rank, code, time, words, aborts.get(rank), crash_report(tail)))
    return endings


def _left_early(scan: LogScan) -> Finding | None:
    if banner := error_patterns.LEFT_EARLY.search(launcher_text(scan)):
        rank, evidence = int(banner["rank"]), f"mpirun: {banner[0]}"
        failed = rank in scan.exits and scan.exits[rank].code
        return None if failed else Finding(failure_kinds.EARLY_EXIT, (evidence,), rank=rank)
    # Open MPI 5 sometimes exits before its banner is out. Had the SIGTERM come from outside, it would have exited 143.
    codes = [done.code for done in scan.exits.values()]
    if scan.mpirun_code == 1 and not scan.stopping and codes[:1] == [0] and set(codes) == {0, 143}:
        rank = next(iter(scan.exits))
        return Finding(
            failure_kinds.EARLY_EXIT, (f"mpirun stopped the other ranks once rank {rank} had exited",), rank=rank
        )
    return None


def _aborts(scan: LogScan) -> Iterator[tuple[int, Finding]]:
    """Ranks that ended the job through MPI. Either mpirun says so, or the rank's own MPI library does."""
    for speaker, tail in list(scan.tails.items()):
        text = " ".join(word for line in tail for word in line.text.split())
        for pattern, cause in (
            (error_patterns.MPI_ABORT, failure_kinds.ABORTED),
            (error_patterns.MPICH_ABORT, failure_kinds.ABORTED),
            (error_patterns.MPI_ERROR, failure_kinds.MPI_ERROR),
            (error_patterns.MPICH_ERROR, failure_kinds.MPI_ERROR),
        ):
            if not (match := pattern.search(text)):
                continue
            # Until MPI_Init is through, MPICH calls every rank node 0.
            rank = speaker if speaker is not None and pattern is error_patterns.MPICH_ERROR else int(match["rank"])
            if speaker in (None, rank):
                values = {name: value.strip() for name, value in match.groupdict().items()}
                said = f"{values['call']}: {values['error']}" if "call" in values else match[0]
                yield rank, Finding(cause, (said,), values)


def _before_the_teardown(scan: LogScan) -> Iterator[Exit]:
    """After a failure mpirun sends SIGTERM and then SIGKILL, so a SIGKILL that comes that late is no cause."""
    failures = [done for done in scan.exits.values() if done.code]
    terminated = False
    for done in failures:
        if not (done.code == 137 and (terminated or done.time - failures[0].time > 1)):
            yield done
        terminated |= done.code == 143


def _remoteness(ending: Ending, finding: Finding) -> int:
    if ending.signal == "SIGTERM":
        return 4
    if finding.cause is failure_kinds.PEER_LOST:
        return 3
    if finding.cause is failure_kinds.COLLECTIVE_TIMEOUT:
        return 2
    return 1 if finding.cause is failure_kinds.FABRIC_FAULT else 0  # A dead peer looks like a broken link.


def explain(ending: Ending) -> Finding:
    return replace(_cause_of(ending), rank=ending.rank, time=ending.time)


def _cause_of(ending: Ending) -> Finding:
    words, signal = ending.words, ending.signal
    if signal in _FROM_OUTSIDE:
        cause = failure_kinds.KILLED if signal == "SIGKILL" else failure_kinds.TERMINATED
        last = [f"its last line: {text}" for text in words.closing[-1:]]
        return Finding(
            cause, (f"rank {ending.rank} ended with code {ending.code} ({signal})", *last), {"signal": signal or ""}
        )
    place = (words.traceback.place or "",) if words.traceback else ()
    if known := recognise(error_patterns.IN_A_RANK, words.telling):
        return replace(known, evidence=(*known.evidence, *place))
    if complaint := words.complaint_of_waiting:
        return Finding(failure_kinds.COLLECTIVE_TIMEOUT, (f"[rank {ending.rank}] {complaint}",))
    if words.blame_a_peer:
        return Finding(failure_kinds.PEER_LOST, tuple(filter(error_patterns.LOST_A_PEER.search, words.telling))[:1])
    if words.traceback:
        return _exception(words.traceback)
    if signal:
        evidence = (*ending.crash, *words.closing[-2:]) or (f"rank {ending.rank} ended with code {ending.code}",)
        return Finding(failure_kinds.CRASHED, evidence, {"signal": signal})
    if ending.code in (126, 127) and (missing := error_patterns.NOT_FOUND.search(words.error or "")):
        return Finding(failure_kinds.COMMAND_MISSING, (missing.string,), missing.groupdict())
    error = f": {one_line(words.error, 160)}" if words.error else ""
    if abort := ending.abort:
        return Finding(abort.cause, (*words.closing[-2:], *abort.evidence), {"error": error, **abort.values})
    evidence = words.closing or (f"rank {ending.rank} printed nothing",)
    return Finding(failure_kinds.EXITED, evidence, {"code": str(ending.code), "error": error})


def _exception(traceback: Traceback) -> Finding:
    evidence = (traceback.error, *(f"raised from {origin}" for origin in traceback.origins[-1:]), traceback.place or "")
    source = " ".join(traceback.frames[-6:])
    if (key := re.fullmatch(r"KeyError: '(\w+)'", traceback.error)) and re.search(r"environ\b|<frozen os>", source):
        return Finding(failure_kinds.VARIABLE_MISSING, evidence, {"name": key[1]})
    if _UNREADABLE.search(traceback.error) and re.search(r"(?i)resume|checkpoint|ckpt", " ".join(traceback.frames)):
        return Finding(failure_kinds.BAD_CHECKPOINT, evidence)
    return Finding(failure_kinds.EXCEPTION, evidence, {"error": one_line(traceback.error, 200)})


def _straggler(scan: LogScan, world_size: int, complaint: Finding) -> Finding:
    """The rank that a collective waited for is the one that did not complain."""
    heard = (failure_output(scan.tails[rank], 1) for rank in range(world_size))
    quiet = [rank for rank, words in enumerate(heard) if not (words.complaint_of_waiting or words.blame_a_peer)]
    if len(quiet) != 1:
        return replace(complaint, rank=None, values={"who": "a rank that is stuck or out of step"})
    return replace(complaint, rank=quiet[0], evidence=(*complaint.evidence, f"only rank {quiet[0]} did not complain"))
