"""Weighs all the evidence of an attempt and names one cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from mpiflow.diagnosis import causes, cluster, phrases, ranks, unwrapped
from mpiflow.diagnosis.causes import Finding, recognise
from mpiflow.diagnosis.text import count, duration, one_line
from mpiflow.diagnosis.trail import Trail, follow
from mpiflow.record import Record
from mpiflow.status import Diagnosis, Fact, LogLine

_DECISIONS = (
    *("cancelled", "abandoned", "staging-failed", "refused", "timeout", "queue-timeout", "start-timeout", "stall"),
    "collect-failed",
)
"""The reasons for which mpiflow itself ends an attempt."""

_FOLLOW_ON = (causes.TERMINATED, causes.PEER_LOST, causes.FABRIC_FAULT, causes.COLLECTIVE_TIMEOUT)
_CLOCK_SLACK = 2.0
_MAX_EVIDENCE = 6


def diagnose(record: Record, lines: Iterable[LogLine]) -> Diagnosis:
    """Why the newest attempt did not succeed. Reads `lines` once, in bounded memory."""
    trail = follow(lines, record.attempt.number, record.job.world_size)
    facts = [fact for fact in record.attempt.facts if _still_holds(fact, trail)]
    finding = (
        _decision(record, facts, trail)
        or (_of_a_manifest(facts, trail) if record.job.manifest else _failure(record, facts, trail))
        or _failed_launch(record, facts, trail)
        or (None if trail.hosts else cluster.delay(facts))
        or _unknown(facts, trail)
    )
    return _worded(finding, record)


def _still_holds(fact: Fact, trail: Trail) -> bool:
    """What happened before the ranks last started did not keep them from starting, and did not end them."""
    if trail.started is None or fact.reason == "MeshSidecar" or fact.source == "mpiflow":
        return True
    if fact.time is None:
        return not cluster.hopeless(fact) or fact.source == "workload"
    return fact.time.timestamp() >= trail.started - _CLOCK_SLACK


def _reported(facts: list[Fact], kinds: Iterable[str]) -> Finding | None:
    for kind in kinds:
        for fact in facts:
            if fact.source == "mpiflow" and fact.reason == kind:
                return cluster.found(causes.REPORTED[kind], fact)
    return None


def _decision(record: Record, facts: list[Fact], trail: Trail) -> Finding | None:
    """mpiflow ended the attempt. The rest of the evidence may still say what led to that."""
    finding = _reported(facts, _DECISIONS)
    if finding is None:
        return None
    match finding.cause.kind:
        case "cancelled":
            return Finding(causes.CANCELLED, values={"message": finding.evidence[0] or record.cancel or "on request"})
        case "staging-failed":
            restoring = any((fact.reason, fact.subject) == ("staging-failed", "restore") for fact in facts)
            plain = replace(finding, cause=causes.STORE_UNREADABLE) if restoring else finding
            return recognise(cluster.IN_A_HELPER, finding.evidence) or plain
        case "collect-failed" if store := re.search(phrases.CANNOT_REACH, finding.evidence[0]):
            summary = f"{finding.cause.summary}: {causes.STORE_UNREACHABLE.summary}"
            return replace(finding, cause=finding.cause.saying(summary), values=store.groupdict())
        case "refused":
            return cluster.obstacle(facts) or finding
        case "start-timeout":
            return cluster.obstacle(facts) or cluster.delay(facts) or _failed_launch(record, facts, trail) or finding
        case "queue-timeout":
            waiting = [cluster.describe(fact) for fact in facts if fact.source == "workload"]
            return cluster.obstacle(facts) or replace(finding, evidence=(*finding.evidence, *waiting[-1:]))
        case "stall":
            cause = ranks.stuck_on_an_error(trail) or cluster.blow(facts) or _reported(facts, ["node-unreachable"])
            return cause or replace(finding, evidence=ranks.silence(trail))
        case "timeout" if stuck := ranks.stuck_on_an_error(trail):
            return replace(finding, evidence=(f"rank {stuck.rank} hung after {stuck.evidence[0]}",))
        case "timeout":
            return replace(finding, evidence=ranks.silence(trail))
    return finding


def _failure(record: Record, facts: list[Fact], trail: Trail) -> Finding | None:
    """Something outside struck, a wrapper found a fault, or a rank failed: whichever led to the others."""
    inside = ranks.first_failure(trail, record.job.world_size)
    if inside is None or inside.cause in _FOLLOW_ON:
        inside = ranks.stuck_on_an_error(trail) or inside
    inside = _no_transport(trail, inside) or inside
    outside = (
        cluster.blow(facts)
        or cluster.obstacle(facts)
        or _reported(facts, ["node-unreachable"])
        or _earlier(_reported(facts, causes.REPORTED), _fault(facts, trail))
        or _lost_worker(record, trail)
    )
    if inside is None or outside is None:
        return inside or outside
    if _came_first(inside, outside):
        return inside
    same_place = inside.rank is not None and outside.worker in (None, inside.rank // record.job.slots_per_worker)
    if same_place and inside.cause is causes.KILLED and outside.cause is causes.HOST_OOM:
        return replace(outside, rank=inside.rank)
    return outside


def _no_transport(trail: Trail, inside: Finding | None) -> Finding | None:
    """Open MPI says this through mpirun. The ranks that it aborts say nothing, or only that MPI_Init failed."""
    if trail.stopping or not (banner := re.search(phrases.NO_PML, ranks.launcher_text(trail))):
        return None
    return Finding(causes.NO_UCX, (f"mpirun: {banner[0]}",), time=inside.time if inside else None)


def _of_a_manifest(facts: list[Fact], trail: Trail) -> Finding | None:
    outside = cluster.blow(facts) or cluster.obstacle(facts) or _reported(facts, causes.REPORTED)
    return outside or unwrapped.failure(facts, trail)


def _earlier(fact: Finding | None, fault: Finding | None) -> Finding | None:
    if fact and fault and fact.time and fault.time and fact.cause.kind != fault.cause.kind:
        return fault if fault.time < fact.time + (0 if fault.cause.retry else _CLOCK_SLACK) else fact
    return fact or fault


def _came_first(inside: Finding, outside: Finding) -> bool:
    """A rank's own error is followed by a teardown, which looks like lost workers and missing ranks."""
    if inside.cause.retry and inside.cause is not causes.BAD_GPU:
        return outside.cause is causes.WRONG_WORLD_SIZE and outside.rank is None and inside.cause is causes.KILLED
    if not outside.cause.retry and outside.cause is not causes.UNKNOWN:
        return False
    return inside.time is None or outside.time is None or inside.time <= outside.time + _CLOCK_SLACK


def _fault(facts: list[Fact], trail: Trail) -> Finding | None:
    for event, time in trail.faults:
        kind = event.fields.get("kind", "")
        finding = Finding(
            causes.REPORTED.get(kind, causes.UNKNOWN),
            (event.message,),
            rank=event.number("rank"),
            worker=event.number("worker"),
            time=time,
        )
        if kind == "program-missing" and (missing := phrases.NOT_FOUND.search(event.message)):
            return replace(finding, cause=causes.COMMAND_MISSING, values=missing.groupdict())
        if kind == "rdma-missing" and "libibverbs" in event.message:
            return replace(finding, cause=causes.NO_VERBS)
        if kind == "ssh-failed" and (closer := _ssh_trouble(facts, trail, event.message)):
            return replace(closer, evidence=(*closer.evidence, event.message), worker=finding.worker)
        return finding
    return None


def _lost_worker(record: Record, trail: Trail) -> Finding | None:
    for worker in record.attempt.workers:
        if worker.state == "lost":
            evidence = f"{worker.name or f'worker {worker.index}'}: {worker.reason or 'gone'}"
            return Finding(causes.WORKER_LOST, (evidence,), worker=worker.index)
    if trail.hosts and (match := phrases.LOST_A_DAEMON.search(ranks.launcher_text(trail))):
        host = (match["host"] or "").partition(".")[0]
        rank = next((rank for rank, name in trail.hosts.items() if host and name.partition(".")[0] == host), None)
        index = None if rank is None else rank // record.job.slots_per_worker
        return Finding(causes.WORKER_LOST, (f"mpirun lost contact with {host or 'a worker'}",), worker=index)
    return None


def _ssh_trouble(facts: list[Fact], trail: Trail, *more: str) -> Finding | None:
    texts = [
        *more,
        *(line.text for line in trail.tails[None]),
        *(fact.message for fact in facts if fact.source == "pod"),
    ]
    finding = recognise(phrases.IN_THE_LAUNCHER, map(one_line, texts))
    mesh = next((fact for fact in facts if fact.reason == "MeshSidecar"), None)
    if mesh and (finding is None or finding.cause.retry):
        return cluster.found(causes.MESH_SIDECAR, mesh)
    return finding


def _failed_launch(record: Record, facts: list[Fact], trail: Trail) -> Finding | None:
    if len(trail.hosts) >= record.job.world_size or not (trail.tails[None] or facts):
        return None
    if finding := _ssh_trouble(facts, trail):
        return finding
    text = ranks.launcher_text(trail)
    if banner := phrases.NO_DAEMONS.search(text) or phrases.LOST_A_DAEMON.search(text):
        return Finding(causes.SSH_FAILED.saying("mpirun could not start on the workers"), (f"mpirun: {banner[0]}",))
    return None


def _unknown(facts: list[Fact], trail: Trail) -> Finding:
    code = [f"mpirun exited with code {trail.mpirun_code}"] if trail.mpirun_code is not None else []
    said = [line.text for line in trail.tails[None] if line.text.strip("- \t")]
    closest = sorted(facts, key=lambda fact: fact.source != "pod")[:2]
    return Finding(causes.UNKNOWN, (*code, *map(cluster.describe, closest), *said[-3:]))


def _worded(finding: Finding, record: Record) -> Diagnosis:
    job, cause = record.job, finding.cause
    local = record.context.get("backend") == "local"
    worker = finding.worker
    if worker is None and finding.rank is not None:
        worker = finding.rank // job.slots_per_worker
    node = finding.node or next((state.node for state in record.attempt.workers if state.index == worker), None)
    limits = {"timeout": job.timeout, "stall_timeout": job.stall_timeout, "queue_timeout": job.scheduling.queue_timeout}
    values = defaultdict(
        str,
        who=_who(finding.rank, worker, record),
        run=record.id,
        world_size=count(job.world_size, "rank"),
        memory=f" (now {job.resources.memory})" if job.resources.memory else "",
        **{name: f" of {duration(limit.total_seconds())}" for name, limit in limits.items() if limit},
    )
    values.update(finding.values)
    evidence = dict.fromkeys(one_line(text, 600) for text in finding.evidence if text.strip())
    return Diagnosis(
        kind=cause.kind,
        summary=one_line(cause.summary.format_map(values)),
        rank=finding.rank,
        worker=worker,
        suspect_node=node if cause.blames_node and not local else None,
        evidence=tuple(evidence)[:_MAX_EVIDENCE],
        next_step=one_line((cause.local_fix if local and cause.local_fix else cause.fix).format_map(values), 600),
        worth_retrying=cause.retry,
    )


def _who(rank: int | None, worker: int | None, record: Record) -> str:
    if rank is None:
        return "a worker" if worker is None else f"worker {worker}"
    return f"rank {rank} on worker {worker}" if record.job.workers > 1 else f"rank {rank}"
