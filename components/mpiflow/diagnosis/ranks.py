"""Finds the rank that failed first, and its cause."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mpiflow.diagnosis import error_patterns, failure_kinds
from mpiflow.diagnosis.failure_kinds import Finding, recognise
from mpiflow.diagnosis.failure_output import FailureOutput, Traceback, crash_report, failure_output, is_progress
from mpiflow.diagnosis.log_scan import Exit, LogScan
from mpiflow.diagnosis.text import count, duration, one_line

# Linux's numbers. The `signal` module would give those of the machine that reads the log, which may differ.
_SIGNALS = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE",
    9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ", 31: "SIGSYS",
}  # fmt: skip
_EXTERNAL_SIGNALS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")
_ABORTED = 2  # Replaces the code given to MPI_Abort, which must not be read as a signal.
_SECONDS_ALONE = 5
_UNREADABLE = re.compile(r"EOFError|UnpicklingError|BadZipFile|PytorchStreamReader|SafetensorError|JSONDecodeError")

SECONDARY_CAUSES = (
    failure_kinds.FABRIC_FAULT,  # A dead peer looks like a broken link.
    failure_kinds.COLLECTIVE_TIMEOUT,
    failure_kinds.PEER_LOST,
    failure_kinds.TERMINATED,
)
"""These may only follow from another rank's failure, and the later ones more likely do."""


@dataclass(frozen=True)
class RankEnd:
    """How one rank ended, as its wrapper or mpirun reported it."""

    rank: int
    code: int
    time: float | None
    output: FailureOutput
    abort: Finding | None = None
    crash: tuple[str, ...] = ()

    @property
    def signal(self) -> str | None:
        return _SIGNALS.get(self.code - 128)


def first_failure(scan: LogScan, world_size: int) -> Finding | None:
    """The failure that caused the others. A rank that only lost a peer, or was torn down, comes last."""
    findings = [explain(end) for end in rank_ends(scan)]
    if early := _early_exit(scan):
        findings.append(early)
    if not findings:
        return None
    finding = min(findings, key=_indirectness)
    if finding.cause is failure_kinds.COLLECTIVE_TIMEOUT:
        return _straggler(scan, world_size, finding)
    finished = [done.rank for done in scan.exits.values() if not done.code]
    if finding.cause is failure_kinds.PEER_LOST and finished:
        return Finding(
            failure_kinds.EXITED_BEFORE_PEERS, (f"[rank {finding.rank}] {finding.evidence[0]}",), rank=finished[0]
        )
    alike = [other for other in findings if (other.cause, other.values) == (finding.cause, finding.values)]
    if len(alike) > 1 and finding.cause not in (failure_kinds.TERMINATED, failure_kinds.KILLED):
        note = f"{count(len(alike) - 1, 'other rank')} failed in the same way"
        return replace(finding, evidence=(*finding.evidence, note))
    return finding


def hung_after_error(scan: LogScan) -> Finding | None:
    """A rank whose last output is a traceback, and that never exited: it hung, or was killed, in shutdown."""
    tails = {rank: tail for rank, tail in scan.tails.items() if rank is not None}
    progress = max((line.time for tail in tails.values() for line in tail if is_progress(line.text)), default=0)
    stuck = []
    for rank in tails.keys() - scan.exits.keys():
        output = failure_output(tails[rank], None)
        # The other ranks cannot progress for long without it. If they did, it recovered from the error.
        if output.traceback and progress - output.traceback.time < _SECONDS_ALONE:
            stuck.append(explain(RankEnd(rank, 1, output.traceback.time, output)))
    own = [finding for finding in stuck if not _indirectness(finding)]
    return min(own, key=lambda finding: (finding.time, finding.rank), default=None)


def seen_by_agent(scan: LogScan) -> Finding | None:
    """A hang, a stall or an early exit. The fault's message has a clause for each group of ranks, the odd one first."""
    if scan.first_fault is None:
        return None
    event, time = scan.first_fault
    clauses, rank = tuple(event.message.split("; ")), event.number("rank")
    match event.fields.get("kind"):
        case "hang":
            doing = re.search(r" (?:is|are) (.+)", clauses[0])
            values = {"place": f": {doing[1]}" if doing else ""}
            if rank is None:
                values = {"who": "the ranks", "place": f": {'; '.join(clauses[:2])}" if clauses[0] else ""}
            return Finding(failure_kinds.HANG, clauses, values, rank=rank, time=time)
        case "early-exit":
            return Finding(failure_kinds.EXITED_BEFORE_PEERS, clauses, rank=rank, time=time)
        case "stall":
            return Finding(failure_kinds.STALL, (*last_activity(scan), *clauses[1:]), time=time)
    return None


def last_activity(scan: LogScan) -> tuple[str, ...]:
    """What the ranks did last before a stall. No rank is blamed for silence, because most jobs print from only one."""
    notes = [f"rank {done.rank} had already exited with code {done.code}" for done in scan.exits.values()][:2]
    last = sorted((tail[-1] for rank, tail in scan.tails.items() if rank is not None and tail), key=lambda x: x.time)
    if not last:
        return (*notes, "no rank ever printed anything")
    notes.append(f"last to print: {last[-1]}")
    if len(last) > 1:
        gap = last[-1].time - last[0].time
        earlier = f", {duration(gap)} earlier" if gap >= 1 else ""
        notes.append(f"first to go quiet{earlier}: {last[0]}")
    return tuple(notes)


def rank_ends(scan: LogScan) -> list[RankEnd]:
    """In the order in which they happened, as far as that is known."""
    codes = {done.rank: done.code for done in _exits_before_teardown(scan)}
    if scan.stopping and not codes:
        return []
    aborts = dict(_aborts(scan))
    codes |= dict.fromkeys(aborts, _ABORTED)
    for pattern, offset in ((error_patterns.EXITED_ON_SIGNAL, 128), (error_patterns.EXITED_NON_ZERO, 0)):
        if (match := pattern.search(scan.joined_tail(None))) and int(match["rank"]) not in scan.exits:
            codes.setdefault(int(match["rank"]), offset + int(match["code"]))
    ends = []
    for rank, code in codes.items():
        time = scan.exits[rank].time if rank in scan.exits else None
        tail = scan.tails[rank]
        output = failure_output(tail, code, time)
        ends.append(RankEnd(rank, code, time, output, aborts.get(rank), crash_report(tail)))
    return ends


def _early_exit(scan: LogScan) -> Finding | None:
    if banner := error_patterns.EXITED_IMPROPERLY.search(scan.joined_tail(None)):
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
    """Ranks that ended the job through MPI. Either mpirun or the rank's own MPI library reports it."""
    for source in scan.tails:
        text = scan.joined_tail(source)
        for pattern, cause in (
            (error_patterns.MPI_ABORT, failure_kinds.ABORTED),
            (error_patterns.MPICH_ABORT, failure_kinds.ABORTED),
            (error_patterns.MPI_ERROR, failure_kinds.MPI_ERROR),
            (error_patterns.MPICH_ERROR, failure_kinds.MPI_ERROR),
        ):
            if not (match := pattern.search(text)):
                continue
            # Until MPI_Init completes, MPICH calls every rank node 0.
            rank = source if source is not None and pattern is error_patterns.MPICH_ERROR else int(match["rank"])
            if source in (None, rank):
                values = {name: value.strip() for name, value in match.groupdict().items()}
                printed = f"{values['call']}: {values['error']}" if "call" in values else match[0]
                yield rank, Finding(cause, (printed,), values)


def _exits_before_teardown(scan: LogScan) -> Iterator[Exit]:
    """After a failure mpirun sends SIGTERM and then SIGKILL, so a late SIGKILL is not a cause."""
    failures = [done for done in scan.exits.values() if done.code]
    terminated = False
    for done in failures:
        if not (done.code == 137 and (terminated or done.time - failures[0].time > 1)):
            yield done
        terminated |= done.code == 143


def _indirectness(finding: Finding) -> int:
    """0 for a rank's own failure. The higher, the more likely that it only followed from another's."""
    if finding.cause is failure_kinds.TERMINATED and finding.values["signal"] != "SIGTERM":
        return 0  # mpirun tears ranks down with SIGTERM, so any other signal is a cause.
    return SECONDARY_CAUSES.index(finding.cause) + 1 if finding.cause in SECONDARY_CAUSES else 0


def explain(end: RankEnd) -> Finding:
    return replace(_cause_of(end), rank=end.rank, time=end.time)


def _cause_of(end: RankEnd) -> Finding:
    output, signal = end.output, end.signal
    if signal and signal in _EXTERNAL_SIGNALS:
        cause = failure_kinds.KILLED if signal == "SIGKILL" else failure_kinds.TERMINATED
        last = [f"its last line: {text}" for text in output.last_lines[-1:]]
        return Finding(cause, (f"rank {end.rank} ended with code {end.code} ({signal})", *last), {"signal": signal})
    location = (output.traceback.location or "",) if output.traceback else ()
    if known := recognise(error_patterns.RANK_PATTERNS, output.relevant):
        return replace(known, evidence=(*known.evidence, *location))
    if timeout := output.timeout_line:
        return Finding(failure_kinds.COLLECTIVE_TIMEOUT, (f"[rank {end.rank}] {timeout}",))
    if output.lost_peer:
        return Finding(failure_kinds.PEER_LOST, tuple(filter(error_patterns.PEER_LOST.search, output.relevant))[:1])
    if output.traceback:
        return _exception(output.traceback)
    if signal:
        evidence = (*end.crash, *output.last_lines[-2:]) or (f"rank {end.rank} ended with code {end.code}",)
        return Finding(failure_kinds.CRASHED, evidence, {"signal": signal})
    if end.code in (126, 127) and (missing := error_patterns.NOT_FOUND.search(output.error or "")):
        return Finding(failure_kinds.COMMAND_MISSING, (missing.string,), missing.groupdict())
    error = f": {one_line(output.error, 160)}" if output.error else ""
    if abort := end.abort:
        return Finding(abort.cause, (*output.last_lines[-2:], *abort.evidence), {"error": error, **abort.values})
    evidence = output.last_lines or (f"rank {end.rank} printed nothing",)
    return Finding(failure_kinds.EXITED, evidence, {"code": str(end.code), "error": error})


def _exception(traceback: Traceback) -> Finding:
    evidence = (
        traceback.error,
        *(f"raised from {origin}" for origin in traceback.origins[-1:]),
        traceback.location or "",
    )
    in_environ = re.search(r'(<frozen os>|/os\.py)", line \d+, in __getitem__', " ".join(traceback.frames[-3:]))
    if (key := re.fullmatch(r"KeyError: '(\w+)'", traceback.error)) and in_environ:
        return Finding(failure_kinds.VARIABLE_MISSING, evidence, {"name": key[1]})
    if _UNREADABLE.search(traceback.error) and re.search(r"(?i)resume|checkpoint|ckpt", " ".join(traceback.frames)):
        return Finding(failure_kinds.BAD_CHECKPOINT, evidence)
    return Finding(failure_kinds.EXCEPTION, evidence, {"error": one_line(traceback.error, 200)})


def _straggler(scan: LogScan, world_size: int, timeout: Finding) -> Finding:
    """The rank that a collective waited for is the one that reported no timeout or lost peer."""
    outputs = (failure_output(scan.tails[rank], 1) for rank in range(world_size))
    quiet = [rank for rank, output in enumerate(outputs) if not (output.timeout_line or output.lost_peer)]
    if len(quiet) != 1:
        return replace(timeout, rank=None, values={"who": "a rank that is stuck or out of step"})
    return replace(timeout, rank=quiet[0], evidence=(*timeout.evidence, f"only rank {quiet[0]} did not complain"))
