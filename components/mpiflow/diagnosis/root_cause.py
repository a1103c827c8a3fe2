"""Chooses one root cause from all the evidence of an attempt."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from mpiflow.agent.settings import NO_ACTIVE_PORT
from mpiflow.diagnosis import cluster, error_patterns, failure_kinds, manifest_failure, ranks
from mpiflow.diagnosis.failure_kinds import Finding, recognise
from mpiflow.diagnosis.log_scan import LogScan, scan_log
from mpiflow.diagnosis.text import count, duration, one_line
from mpiflow.model.record import Record
from mpiflow.model.status import Diagnosis, Fact, LogLine

_STOP_REASONS = (
    *("cancelled", "abandoned", "staging-failed", "refused", "timeout", "queue-timeout", "start-timeout", "stall"),
    "collect-failed",
)
"""The reasons for which mpiflow itself ends an attempt."""

_CLOCK_SLACK = 2.0
_MAX_EVIDENCE = 6


def diagnose(record: Record, lines: Iterable[LogLine]) -> Diagnosis:
    """Why the newest attempt did not succeed. Reads `lines` once, in bounded memory."""
    scan = scan_log(lines, record.attempt.number, record.job.world_size)
    facts = [fact for fact in record.attempt.facts if _is_relevant(fact, scan)]
    finding = (
        _stopped_by_mpiflow(record, facts, scan)
        or _no_progress(facts, scan)
        or (_user_manifest_failure(facts, scan) if record.job.manifest else _failure(record, facts, scan))
        or _failed_launch(record, facts, scan)
        or (None if scan.hosts else cluster.find_delay(facts))
        or _unknown(facts, scan)
    )
    return _to_diagnosis(finding, record)


def _is_relevant(fact: Fact, scan: LogScan) -> bool:
    """False for a fact from before the ranks last started: it neither blocked them nor ended them."""
    if scan.started is None or fact.reason == "MeshSidecar" or fact.source == "mpiflow":
        return True
    if fact.time is None:
        return not cluster.is_unrecoverable(fact) or fact.source == "workload"
    return fact.time.timestamp() >= scan.started - _CLOCK_SLACK


def _reported(facts: list[Fact], kinds: Iterable[str]) -> Finding | None:
    for kind in kinds:
        for fact in facts:
            if fact.source == "mpiflow" and fact.reason == kind:
                return cluster.to_finding(failure_kinds.REPORTED[kind], fact)
    return None


def _failed_install(finding: Finding) -> Finding:
    """The task's own error is pip's lines, and then the next step. Any other is about its pod or process."""
    *evidence, advice = finding.evidence[0].split("\n")
    if not evidence or finding.evidence[0].startswith("The task "):
        if known := recognise(cluster.INSTALL_PATTERNS, finding.evidence):
            return known
        evidence, advice = list(finding.evidence), "Correct what the evidence names, and submit the job again."
    return Finding(failure_kinds.INSTALL_FAILED, tuple(evidence), {"advice": advice})


def _stopped_by_mpiflow(record: Record, facts: list[Fact], scan: LogScan) -> Finding | None:
    """If mpiflow ended the attempt: its reason, or the underlying cause where other evidence shows one."""
    finding = _reported(facts, _STOP_REASONS)
    if finding is None:
        return None
    match finding.cause.kind:
        case "cancelled":
            return Finding(
                failure_kinds.CANCELLED, values={"message": finding.evidence[0] or record.cancel or "on request"}
            )
        case "staging-failed" if any((f.reason, f.subject) == ("staging-failed", "requirements") for f in facts):
            return _failed_install(finding)
        case "staging-failed":
            restoring = any((fact.reason, fact.subject) == ("staging-failed", "restore") for fact in facts)
            plain = replace(finding, cause=failure_kinds.STORE_UNREADABLE) if restoring else finding
            return recognise(cluster.STAGING_PATTERNS, finding.evidence) or plain
        case "collect-failed" if store := re.search(error_patterns.CANNOT_REACH, finding.evidence[0]):
            summary = f"{finding.cause.summary}: {failure_kinds.STORE_UNREACHABLE.summary}"
            return replace(finding, cause=finding.cause.with_summary(summary), values=store.groupdict())
        case "refused":
            return cluster.find_fatal(facts) or finding
        case "start-timeout":
            return (
                cluster.find_fatal(facts) or cluster.find_delay(facts) or _failed_launch(record, facts, scan) or finding
            )
        case "queue-timeout":
            waiting = [cluster.describe(fact) for fact in facts if fact.source == "workload"]
            return cluster.find_fatal(facts) or replace(finding, evidence=(*finding.evidence, *waiting[-1:]))
        case "stall":
            stall = replace(finding, evidence=ranks.last_activity(scan))
            return _no_progress(facts, scan) or _reason_for_silence(facts, scan) or stall
        case "timeout" if stuck := ranks.hung_after_error(scan):
            return replace(finding, evidence=(f"rank {stuck.rank} hung after {stuck.evidence[0]}",))
        case "timeout":
            return replace(finding, evidence=ranks.last_activity(scan))
    return finding


def _no_progress(facts: list[Fact], scan: LogScan) -> Finding | None:
    """If the agent stopped ranks that hung or stalled: what it saw, or the cause behind that."""
    finding = ranks.seen_by_agent(scan)
    if finding is None or any(done.code and done.time < (finding.time or 0) for done in scan.exits.values()):
        return None
    before = [fact for fact in facts if fact.time is None or fact.time.timestamp() <= (finding.time or 0)]
    return _reason_for_silence(before, scan) or finding


def _reason_for_silence(facts: list[Fact], scan: LogScan) -> Finding | None:
    return ranks.hung_after_error(scan) or cluster.find_disruption(facts) or _reported(facts, ["node-unreachable"])


def _failure(record: Record, facts: list[Fact], scan: LogScan) -> Finding | None:
    """Of an external disruption, a wrapper's fault and a rank's failure, the one that caused the others."""
    inside = ranks.first_failure(scan, record.job.world_size)
    if inside is None or inside.cause in ranks.SECONDARY_CAUSES:
        inside = ranks.hung_after_error(scan) or inside
    # Only mpirun reports a missing transport. The ranks that it aborts print nothing, or only that MPI_Init failed.
    if not scan.stopping and (banner := re.search(error_patterns.NO_PML, scan.joined_tail(None))):
        inside = Finding(failure_kinds.NO_UCX, (f"mpirun: {banner[0]}",), time=inside.time if inside else None)
    outside = (
        cluster.find_disruption(facts)
        or cluster.find_fatal(facts)
        or _reported(facts, ["node-unreachable"])
        or _earlier(_reported(facts, failure_kinds.REPORTED), _wrapper_fault(facts, scan))
        or _lost_worker(record, scan)
    )
    if inside is None or outside is None:
        return inside or outside
    if _came_first(inside, outside):
        return inside
    same_place = inside.rank is not None and outside.worker in (None, inside.rank // record.job.slots_per_worker)
    if same_place and inside.cause is failure_kinds.KILLED and outside.cause is failure_kinds.HOST_OOM:
        return replace(outside, rank=inside.rank)
    return outside


def _user_manifest_failure(facts: list[Fact], scan: LogScan) -> Finding | None:
    outside = cluster.find_disruption(facts) or cluster.find_fatal(facts) or _reported(facts, failure_kinds.REPORTED)
    return outside or manifest_failure.find_failure(facts, scan)


def _earlier(fact: Finding | None, fault: Finding | None) -> Finding | None:
    if fact and fault and fact.time and fault.time and fact.cause.kind != fault.cause.kind:
        return fault if fault.time < fact.time + (0 if fault.cause.retry else _CLOCK_SLACK) else fact
    return fact or fault


def _came_first(inside: Finding, outside: Finding) -> bool:
    """A rank's own error is followed by a teardown, which looks like lost workers and missing ranks."""
    if inside.cause is failure_kinds.KILLED:
        return outside.cause is failure_kinds.WRONG_WORLD_SIZE and outside.rank is None
    if inside.cause.retry and inside.cause is not failure_kinds.BAD_GPU:
        return False
    if not outside.cause.retry and outside.cause is not failure_kinds.UNKNOWN:
        return False
    return inside.time is None or outside.time is None or inside.time <= outside.time + _CLOCK_SLACK


def _wrapper_fault(facts: list[Fact], scan: LogScan) -> Finding | None:
    if scan.first_fault is None:
        return None
    event, time = scan.first_fault
    kind = event.fields.get("kind", "")
    cause = failure_kinds.REPORTED.get(kind, failure_kinds.UNKNOWN)
    finding = Finding(cause, (event.message,), rank=event.number("rank"), worker=event.number("worker"), time=time)
    if kind == "program-missing" and (missing := error_patterns.NOT_FOUND.search(event.message)):
        return replace(finding, cause=failure_kinds.COMMAND_MISSING, values=missing.groupdict())
    if kind == "rdma-missing" and "libibverbs" in event.message:
        return replace(finding, cause=failure_kinds.NO_VERBS)
    if kind == "rdma-missing" and event.message.startswith(NO_ACTIVE_PORT):
        return replace(finding, cause=failure_kinds.PORT_DOWN)
    if kind == "ssh-failed" and (specific := _ssh_failure(facts, scan, event.message)):
        return replace(specific, evidence=(*specific.evidence, event.message), worker=finding.worker)
    return finding


def _lost_worker(record: Record, scan: LogScan) -> Finding | None:
    for worker in record.attempt.workers:
        if worker.state == "lost":
            evidence = f"{worker.name or f'worker {worker.index}'}: {worker.reason or 'gone'}"
            return Finding(failure_kinds.WORKER_LOST, (evidence,), worker=worker.index)
    if scan.hosts and (match := error_patterns.DAEMON_LOST.search(scan.joined_tail(None))):
        host = (match["host"] or "").partition(".")[0]
        rank = next((rank for rank, name in scan.hosts.items() if host and name.partition(".")[0] == host), None)
        index = None if rank is None else rank // record.job.slots_per_worker
        return Finding(failure_kinds.WORKER_LOST, (f"mpirun lost contact with {host or 'a worker'}",), worker=index)
    return None


def _ssh_failure(facts: list[Fact], scan: LogScan, *more: str) -> Finding | None:
    texts = [
        *more,
        *(line.text for line in scan.tails[None]),
        *(fact.message for fact in facts if fact.source == "pod"),
    ]
    finding = recognise(error_patterns.LAUNCHER_PATTERNS, map(one_line, texts))
    mesh = next((fact for fact in facts if fact.reason == "MeshSidecar"), None)
    if mesh and (finding is None or finding.cause.retry):
        return cluster.to_finding(failure_kinds.MESH_SIDECAR, mesh)
    return finding


def _failed_launch(record: Record, facts: list[Fact], scan: LogScan) -> Finding | None:
    if len(scan.hosts) >= record.job.world_size:
        return None
    if finding := _ssh_failure(facts, scan):
        return finding
    text = scan.joined_tail(None)
    if banner := error_patterns.NO_DAEMONS.search(text) or error_patterns.DAEMON_LOST.search(text):
        return Finding(
            failure_kinds.SSH_FAILED.with_summary("mpirun could not start on the workers"), (f"mpirun: {banner[0]}",)
        )
    return None


def _unknown(facts: list[Fact], scan: LogScan) -> Finding:
    code = [f"mpirun exited with code {scan.mpirun_code}"] if scan.mpirun_code is not None else []
    printed = [line.text for line in scan.tails[None] if line.text.strip("- \t")]
    closest = sorted(facts, key=lambda fact: fact.source != "pod")[:2]
    return Finding(failure_kinds.UNKNOWN, (*code, *map(cluster.describe, closest), *printed[-3:]))


def _to_diagnosis(finding: Finding, record: Record) -> Diagnosis:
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
        hang_timeout=f" (now {duration(job.hang_timeout.total_seconds())})" if job.hang_timeout else "",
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
