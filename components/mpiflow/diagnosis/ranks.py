"""Which rank failed first, and of what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mpiflow.diagnosis import causes, phrases
from mpiflow.diagnosis.causes import Finding, recognise
from mpiflow.diagnosis.last_words import LastWords, Traceback, crash_report, is_progress, last_words
from mpiflow.diagnosis.text import count, duration, one_line
from mpiflow.diagnosis.trail import Exit, Trail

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
    words: LastWords
    abort: Finding | None = None
    crash: tuple[str, ...] = ()

    @property
    def signal(self) -> str | None:
        return _SIGNALS.get(self.code - 128)


def first_failure(trail: Trail, world_size: int) -> Finding | None:
    """The failure that the others followed from. A rank that only lost a peer, or was torn down, comes last."""
    endings = _endings(trail)
    findings = [(ending, explain(ending)) for ending in endings]
    if early := _left_early(trail):
        findings.append((Ending(early.rank or 0, 0, None, last_words((), 0)), early))
    if not findings:
        return None
    _, finding = min(findings, key=lambda pair: _remoteness(*pair))
    if finding.cause is causes.COLLECTIVE_TIMEOUT:
        return _straggler(trail, world_size, finding)
    finished = [done.rank for done in trail.exits.values() if not done.code]
    if finding.cause is causes.PEER_LOST and finished:
        return Finding(causes.LEFT_ITS_PEERS, (f"[rank {finding.rank}] {finding.evidence[0]}",), rank=finished[0])
    alike = [other for _, other in findings if (other.cause, other.values) == (finding.cause, finding.values)]
    if len(alike) > 1 and finding.cause is not causes.TERMINATED and finding.cause is not causes.KILLED:
        note = f"{count(len(alike) - 1, 'other rank')} failed in the same way"
        return replace(finding, evidence=(*finding.evidence, note))
    return finding


def blamed_by_mpirun(trail: Trail) -> Ending | None:
    return next(iter(_endings(trail)), None)


def stuck_on_an_error(trail: Trail) -> Finding | None:
    """A rank whose last output is a traceback, and that never exited: it hangs in its shutdown, or was ended there."""
    tails = {rank: tail for rank, tail in trail.tails.items() if rank is not None}
    progress = max((line.time for tail in tails.values() for line in tail if is_progress(line.text)), default=0)
    stuck = []
    for rank in tails.keys() - trail.exits.keys():
        words = last_words(tails[rank], None)
        # The others cannot go on for long without it: if they did, it had got past the error.
        if words.traceback and progress - words.traceback.time < _SECONDS_ALONE:
            ending = Ending(rank, 1, words.traceback.time, words)
            stuck += [ending] if _remoteness(ending, explain(ending)) == 0 else []
    return explain(min(stuck, key=lambda ending: (ending.time, ending.rank))) if stuck else None


def silence(trail: Trail) -> tuple[str, ...]:
    """What the ranks did last before a stall. Silence alone convicts no rank: most jobs print from one."""
    notes = [f"rank {done.rank} had already exited with code {done.code}" for done in trail.exits.values()][:2]
    last = sorted((tail[-1] for rank, tail in trail.tails.items() if rank is not None and tail), key=lambda x: x.time)
    if not last:
        return (*notes, "no rank ever printed anything")
    if len(last) > 1:
        gap = last[-1].time - last[0].time
        earlier = f", {duration(gap)} earlier" if gap >= 1 else ""
        return (*notes, f"last to print: {last[-1]}", f"first to go quiet{earlier}: {last[0]}")
    return (*notes, f"last to print: {last[-1]}")


def launcher_text(trail: Trail) -> str:
    """As one line, since mpirun breaks its sentences in different places from version to version."""
    return " ".join(word for line in trail.tails[None] for word in line.text.split())


def _endings(trail: Trail) -> list[Ending]:
    """In the order in which they happened, as far as that is known."""
    codes = {done.rank: done.code for done in _before_the_teardown(trail)}
    if trail.stopping and not codes:
        return []
    aborts = dict(_aborts(trail))
    codes |= dict.fromkeys(aborts, _ABORTED)
    for pattern, offset in ((phrases.DIED_OF_A_SIGNAL, 128), (phrases.EXITED_NON_ZERO, 0)):
        if (match := pattern.search(launcher_text(trail))) and int(match["rank"]) not in trail.exits:
            codes.setdefault(int(match["rank"]), offset + int(match["code"]))
    endings = []
    for rank, code in codes.items():
        time = trail.exits[rank].time if rank in trail.exits else None
        tail = trail.tails[rank]
        words = last_words(tail, code, time)
        endings.append(Ending(rank, code, time, words, aborts.get(rank), crash_report(tail)))
    return endings


def _left_early(trail: Trail) -> Finding | None:
    if banner := phrases.LEFT_EARLY.search(launcher_text(trail)):
        rank, evidence = int(banner["rank"]), f"mpirun: {banner[0]}"
        failed = rank in trail.exits and trail.exits[rank].code
        return None if failed else Finding(causes.EARLY_EXIT, (evidence,), rank=rank)
    # Open MPI 5 sometimes exits before its banner is out. Had the SIGTERM come from outside, it would have exited 143.
    codes = [done.code for done in trail.exits.values()]
    if trail.mpirun_code == 1 and not trail.stopping and codes[:1] == [0] and set(codes) == {0, 143}:
        rank = next(iter(trail.exits))
        return Finding(causes.EARLY_EXIT, (f"mpirun stopped the other ranks once rank {rank} had exited",), rank=rank)
    return None


def _aborts(trail: Trail) -> Iterator[tuple[int, Finding]]:
    """Ranks that ended the job through MPI. Either mpirun says so, or the rank's own MPI library does."""
    for speaker, tail in list(trail.tails.items()):
        text = " ".join(word for line in tail for word in line.text.split())
        for pattern, cause in (
            (phrases.MPI_ABORT, causes.ABORTED),
            (phrases.MPICH_ABORT, causes.ABORTED),
            (phrases.MPI_ERROR, causes.MPI_ERROR),
            (phrases.MPICH_ERROR, causes.MPI_ERROR),
        ):
            if not (match := pattern.search(text)):
                continue
            # Until MPI_Init is through, MPICH calls every rank node 0.
            rank = speaker if speaker is not None and pattern is phrases.MPICH_ERROR else int(match["rank"])
            if speaker in (None, rank):
                values = {name: value.strip() for name, value in match.groupdict().items()}
                said = f"{values['call']}: {values['error']}" if "call" in values else match[0]
                yield rank, Finding(cause, (said,), values)


def _before_the_teardown(trail: Trail) -> Iterator[Exit]:
    """After a failure mpirun sends SIGTERM and then SIGKILL, so a SIGKILL that comes that late is no cause."""
    failures = [done for done in trail.exits.values() if done.code]
    terminated = False
    for done in failures:
        if not (done.code == 137 and (terminated or done.time - failures[0].time > 1)):
            yield done
        terminated |= done.code == 143


def _remoteness(ending: Ending, finding: Finding) -> int:
    if ending.signal == "SIGTERM":
        return 4
    if finding.cause is causes.PEER_LOST:
        return 3
    if finding.cause is causes.COLLECTIVE_TIMEOUT:
        return 2
    return 1 if finding.cause is causes.FABRIC_FAULT else 0  # A dead peer looks like a broken link.


def explain(ending: Ending) -> Finding:
    return replace(_cause_of(ending), rank=ending.rank, time=ending.time)


def _cause_of(ending: Ending) -> Finding:
    words, signal = ending.words, ending.signal
    if signal in _FROM_OUTSIDE:
        cause = causes.KILLED if signal == "SIGKILL" else causes.TERMINATED
        last = [f"its last line: {text}" for text in words.closing[-1:]]
        return Finding(
            cause, (f"rank {ending.rank} ended with code {ending.code} ({signal})", *last), {"signal": signal or ""}
        )
    place = (words.traceback.place or "",) if words.traceback else ()
    if known := recognise(phrases.IN_A_RANK, words.telling):
        return replace(known, evidence=(*known.evidence, *place))
    if complaint := words.complaint_of_waiting:
        return Finding(causes.COLLECTIVE_TIMEOUT, (f"[rank {ending.rank}] {complaint}",))
    if words.blame_a_peer:
        return Finding(causes.PEER_LOST, tuple(filter(phrases.LOST_A_PEER.search, words.telling))[:1])
    if words.traceback:
        return _exception(words.traceback)
    if signal:
        evidence = (*ending.crash, *words.closing[-2:]) or (f"rank {ending.rank} ended with code {ending.code}",)
        return Finding(causes.CRASHED, evidence, {"signal": signal})
    if ending.code in (126, 127) and (missing := phrases.NOT_FOUND.search(words.error or "")):
        return Finding(causes.COMMAND_MISSING, (missing.string,), missing.groupdict())
    error = f": {one_line(words.error, 160)}" if words.error else ""
    if abort := ending.abort:
        return Finding(abort.cause, (*words.closing[-2:], *abort.evidence), {"error": error, **abort.values})
    evidence = words.closing or (f"rank {ending.rank} printed nothing",)
    return Finding(causes.EXITED, evidence, {"code": str(ending.code), "error": error})


def _exception(traceback: Traceback) -> Finding:
    evidence = (traceback.error, *(f"raised from {origin}" for origin in traceback.origins[-1:]), traceback.place or "")
    source = " ".join(traceback.frames[-6:])
    if (key := re.fullmatch(r"KeyError: '(\w+)'", traceback.error)) and re.search(r"environ\b|<frozen os>", source):
        return Finding(causes.VARIABLE_MISSING, evidence, {"name": key[1]})
    if _UNREADABLE.search(traceback.error) and re.search(r"(?i)resume|checkpoint|ckpt", " ".join(traceback.frames)):
        return Finding(causes.BAD_CHECKPOINT, evidence)
    return Finding(causes.EXCEPTION, evidence, {"error": one_line(traceback.error, 200)})


def _straggler(trail: Trail, world_size: int, complaint: Finding) -> Finding:
    """The rank that a collective waited for is the one that did not complain."""
    heard = (last_words(trail.tails[rank], 1) for rank in range(world_size))
    quiet = [rank for rank, words in enumerate(heard) if not (words.complaint_of_waiting or words.blame_a_peer)]
    if len(quiet) != 1:
        return replace(complaint, rank=None, values={"who": "a rank that is stuck or out of step"})
    return replace(complaint, rank=quiet[0], evidence=(*complaint.evidence, f"only rank {quiet[0]} did not complain"))
