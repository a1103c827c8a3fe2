"""Maps the reasons and messages of pods, events and conditions to causes. In each table the first match wins."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mpiflow.diagnosis import error_patterns, failure_kinds
from mpiflow.diagnosis.failure_kinds import Cause, Finding
from mpiflow.model.status import Fact


class Rule(NamedTuple):
    reason: str
    message: str
    cause: Cause


_ANY = ""
_QUEUED = "Pending|Inadmissible|Misconfigured|ExceedsMaxQuota|NoMatchingFlavor|Suspended"
_NOT_CREATED = "FailedCreate"
_NO_CONFIG = "CreateContainerConfigError|FailedMount|Failed"
_UNSCHEDULED = "Unschedulable|FailedScheduling"
_MAY_CLEAR = re.compile(r"insufficient unused quota|allows to fit only|doesn't allow to fit any|[Pp]ending preemption")
# Trainer creates the SSH Secret and the hostfile at the same time as the pods, so they may briefly be missing.
_NAME = r'"(?![^"]*-mpi-(?:ssh-auth|hostfile)")(?P<name>[^"]+)"'
_NO_SUB_PATH = "failed to create subPath directory"

_FATAL = (
    Rule("TrainingRuntimeNotSupported", _ANY, failure_kinds.RUNTIME_MISSING),
    Rule("refused", "must be created before the TrainJob", failure_kinds.RUNTIME_MISSING),
    Rule(
        "TrainJobResourcesCreationFailed|JobCreationFailed",
        "too long|is invalid|denied the request|forbidden|must be no more than",
        failure_kinds.REFUSED,
    ),
    Rule(
        _QUEUED,
        r"Queue \S+ (?:doesn't exist|is inactive|is stopped)|doesn't match ClusterQueue selector",
        failure_kinds.QUEUE_INVALID,
    ),
    Rule(_QUEUED, "unavailable in ClusterQueue|> maximum capacity", failure_kinds.NEVER_ADMITTED),
    Rule(
        _QUEUED,
        "untolerated taint|doesn't match node affinity|does not (?:support|contain the requested)",
        failure_kinds.NO_FLAVOR,
    ),
    Rule("NoWorkload", _ANY, failure_kinds.QUEUE_INVALID.with_summary("Kueue never queued the job")),
    Rule("ExceedsMaxQuota", _ANY, failure_kinds.NEVER_ADMITTED),
    Rule("NoMatchingFlavor", _ANY, failure_kinds.NO_FLAVOR),
    Rule("Inadmissible", "resources? validation failed|didn't satisfy LimitRange", failure_kinds.QUOTA_REFUSED),
    Rule("DeactivatedDueToMaximumExecutionTimeExceeded", _ANY, failure_kinds.TIMEOUT),
    Rule("Deactivated.*|Stopped", "exceeding the maximum execution time", failure_kinds.TIMEOUT),
    Rule("DeactivatedDueToRequeuingLimitExceeded", _ANY, failure_kinds.START_TIMEOUT),
    Rule("Deactivated.*|Stopped", "maximum number of re-queuing retries", failure_kinds.START_TIMEOUT),
    Rule("Deactivated.*", _ANY, failure_kinds.DEACTIVATED),
    Rule("Stopped", "workload is deactivated", failure_kinds.DEACTIVATED),
    Rule(_NOT_CREATED, "security context constraint|violates PodSecurity", failure_kinds.POLICY_REFUSED),
    Rule(_NOT_CREATED, r"(?:exceeded|failed) quota|(?:max|min)imum \S+ usage per", failure_kinds.QUOTA_REFUSED),
    Rule(
        _NOT_CREATED,
        "is forbidden(?!.*status unknown for quota)|is invalid|denied (?:the )?request",
        failure_kinds.PODS_REFUSED,
    ),
    Rule("ImagePullBackOff|ErrImageNeverPull|InvalidImageName", _ANY, failure_kinds.IMAGE_PULL),
    Rule("ErrImagePull", "not found|manifest unknown|denied|[Uu]nauthorized", failure_kinds.IMAGE_PULL),
    Rule(_NO_CONFIG, f"secrets? {_NAME} not found", failure_kinds.SECRET_MISSING),
    Rule(_NO_CONFIG, r"(?:couldn't find key|non-existent secret key:) (?P<name>\S+)", failure_kinds.SECRET_KEY_MISSING),
    Rule(
        f"CreateContainerConfigError|FailedMount|{_UNSCHEDULED}",
        f"(?P<what>persistentvolumeclaim|configmap) {_NAME} not found",
        failure_kinds.VOLUME_MISSING,
    ),
    Rule("CreateContainerConfigError", _NO_SUB_PATH, failure_kinds.FOLDER_NOT_MADE),
    Rule("CreateContainerConfigError", "runAsNonRoot|non-root", failure_kinds.POLICY_REFUSED),
    Rule("FailedAttachVolume", "Multi-Attach error.*already used by", failure_kinds.VOLUME_UNAVAILABLE),
    Rule(
        "StartError|RunContainerError|CreateContainerError",
        "executable file not found|exec: .*no such file|exec format error",
        failure_kinds.PROGRAM_MISSING,
    ),
)
"""The job cannot start or continue until someone changes it or the cluster."""

_DELAYS = (
    Rule("Error", "container (?P<name>agent|prepare|resume|sagemaker) exited", failure_kinds.SETUP_FAILED),
    Rule("TrainJobResourcesCreationFailed", _ANY, failure_kinds.REFUSED),
    Rule("ErrImagePull", _ANY, failure_kinds.IMAGE_PULL),
    Rule("FailedAttachVolume", _ANY, failure_kinds.VOLUME_UNAVAILABLE),
    Rule(
        "FailedMount",
        "^(?!.*(?:failed to sync|not registered|-mpi-(?:ssh-auth|hostfile)))",
        failure_kinds.VOLUME_UNAVAILABLE,
    ),
    Rule(
        _UNSCHEDULED, "unbound .*PersistentVolumeClaims|volume node affinity conflict", failure_kinds.VOLUME_UNAVAILABLE
    ),
    Rule(_UNSCHEDULED, _ANY, failure_kinds.START_TIMEOUT.with_summary("no node had room for {who} in time")),
    Rule("FailedCreatePodSandBox|FailedCreate|CreateContainer.*", _ANY, failure_kinds.START_TIMEOUT),
    Rule("PodsReadyTimeout", _ANY, failure_kinds.NEVER_READY),
)
"""These count only if the attempt ended before any rank started."""

_DISRUPTIONS = (
    Rule("DeadlineExceeded", _ANY, failure_kinds.TIMEOUT),
    Rule("Deleted", _ANY, failure_kinds.DELETED),
    Rule("OOMKilled", _ANY, failure_kinds.HOST_OOM),
    Rule("UnexpectedAdmissionError", "GPU is lost|unhealthy devices|no healthy devices", failure_kinds.BAD_GPU),
    Rule(
        "Evicted", "exceeds the (?:total )?limit|exceeded its local ephemeral storage limit", failure_kinds.SCRATCH_FULL
    ),
    Rule("Preempted|PreemptionByScheduler|Preempting", _ANY, failure_kinds.PREEMPTED),
    Rule(
        "Stopped|DisruptionTarget|Evicted",
        "Preempted to accommodate|preempting to accommodate",
        failure_kinds.PREEMPTED,
    ),
    Rule("NodeLost|NodeNotReady|DeletionByPodGC|NodeFailures", _ANY, failure_kinds.NODE_UNREACHABLE),
    Rule(
        "Evicted|DisruptionTarget|EvictionByEvictionAPI|DeletionByTaintManager|TerminationByKubelet|NodeShutdown",
        _ANY,
        failure_kinds.EVICTED,
    ),
    Rule(
        "UnexpectedAdmissionError|OutOf.*",
        _ANY,
        failure_kinds.EVICTED.with_summary("{who} was turned away by its node"),
    ),
)
"""External events that end running pods."""


STAGING_PATTERNS = (
    ("^code: The (?:uploaded|packed) code ", failure_kinds.CODE_LOST),
    (f"cannot start: .*secret {_NAME} not found", failure_kinds.SECRET_MISSING),
    (
        r"cannot start: .*(?:pull(?:ing)? image|image name)|No module named '?mpiflow_initializers",
        failure_kinds.HELPER_IMAGE_FAILED,
    ),
    (f"cannot start: .*{_NO_SUB_PATH}", failure_kinds.FOLDER_NOT_MADE),
    ("cannot start: Kueue", failure_kinds.STAGING_QUEUED),
    (error_patterns.CANNOT_REACH, failure_kinds.STORE_UNREACHABLE),
    (r"ended with no result\. .*OOMKilled", failure_kinds.STAGING_OOM),
    (r"ended with no result\. (?!.*exited with code (?!137|143))|Its process was killed", failure_kinds.STAGING_KILLED),
)
"""Why a staging task could not start, reach its store or finish."""
INSTALL_PATTERNS = (
    (r"cannot start: .*(?:pull(?:ing)? image|image name)", failure_kinds.INSTALL_IMAGE_FAILED),
    (r"ended with no result\. .*OOMKilled", failure_kinds.INSTALL_OOM),
    *STAGING_PATTERNS,
)


def is_unrecoverable(fact: Fact) -> bool:
    """True if waiting cannot help: someone has to change the job or the cluster."""
    return find_fatal([fact]) is not None


def find_fatal(facts: Iterable[Fact]) -> Finding | None:
    # With several flavors, one may be permanently too small while another is only busy.
    return _first_match(_FATAL, [fact for fact in facts if not _MAY_CLEAR.search(fact.message)])


def find_delay(facts: Iterable[Fact]) -> Finding | None:
    return _first_match(_DELAYS, facts)


def find_disruption(facts: Iterable[Fact]) -> Finding | None:
    return _first_match(_DISRUPTIONS, facts)


def describe(fact: Fact) -> str:
    if fact.source == "mpiflow":
        return fact.message or fact.subject
    source = {"workload": "Workload", "trainjob": "the job", "event": "event on" if fact.subject else "event"}
    subject = f"{source.get(fact.source, fact.source)} {fact.subject}".strip()
    return ": ".join(part for part in (subject, fact.reason, fact.message) if part)


def to_finding(cause: Cause, fact: Fact, **values: str) -> Finding:
    if fact.worker is None and fact.source == "pod":
        values["who"] = "the launcher"
        cause = failure_kinds.LAUNCHER_OOM if cause is failure_kinds.HOST_OOM else cause
    return Finding(
        cause,
        (describe(fact),),
        values,
        worker=fact.worker,
        node=fact.node,
        time=fact.time.timestamp() if fact.time else None,
    )


def _first_match(rules: Iterable[Rule], facts: Iterable[Fact]) -> Finding | None:
    """The earliest fact that the first matching rule accepts."""
    facts = sorted(facts, key=lambda fact: fact.time.timestamp() if fact.time else float("inf"))
    for rule in rules:
        for fact in facts:
            if re.fullmatch(rule.reason, fact.reason) and (match := re.search(rule.message, fact.message)):
                return to_finding(rule.cause, fact, **match.groupdict(""))
    return None


def needs_new_attempt(facts: Iterable[Fact]) -> bool:
    """Whether a pod ended for a reason that another pod in its place would not mend."""
    found = find_disruption(list(facts))
    return found is not None and (
        not found.cause.retry or found.cause in (failure_kinds.PREEMPTED, failure_kinds.BAD_GPU)
    )
