"""A run's record: what was asked for, and how far it got. It is all of the run's state."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import reduce
from operator import getitem
from typing import Any, Literal, Self

from pydantic import Field, ValidationError
from pydantic_core import to_json

from mpiflow.errors import BadInput, LaterRelease, MpiflowError, Problem
from mpiflow.job import MPIJob, Registry
from mpiflow.job.problems import FieldPath, dotted
from mpiflow.model import record_size
from mpiflow.model.ledger import Ledger
from mpiflow.model.payer import Payer
from mpiflow.model.status import (
    CodeVersion,
    Collection,
    Diagnosis,
    Fact,
    Git,
    LogLine,
    Packages,
    Phase,
    Registration,
    Restart,
    RunStatus,
    SavedCheckpoint,
    StagedInput,
    Stored,
    TrackedRun,
    WorkerState,
)

RECORD_VERSION = 1

MAX_HISTORY = 200
MAX_FACTS = 40
MAX_MESSAGE = 2000
MAX_WARNINGS = 20
MAX_PAYERS = 50
WATCH_SLACK = 60
"""Seconds by which a pod may truly outlast its ranks."""

SCORING_LABEL = {"app.kubernetes.io/component": "scoring"}
"""A job with this label is not meant to leave a model."""
NOT_COLLECTED = "Checkpoints were not collected"
UPLOADS_FAIL = "Uploads to the store are failing, and are being tried again: "
TRACKING_FAILS = "MLflow is not up to date, and is being tried again: "
_NEW_IN_A_LATER_RELEASE = ("extra_forbidden", "enum", "literal_error")

Step = Literal["staging", "launching", "training", "stopping", "collecting", "over"]
Outcome = Literal["succeeded", "failed", "cancelled"]
Turn = Literal["waiting", "claimed", "held"]


def run_name(job_name: str, key: str) -> str:
    """The same job name and key always give the same valid Kubernetes name, whatever text the key holds."""
    try:
        digest = hashlib.sha256(f"{job_name}\0{key}".encode()).digest()
    except UnicodeEncodeError:
        raise BadInput(f"The key {key!r} is not valid UTF-8. Give another.") from None
    return f"{job_name}-{base64.b32encode(digest[:5]).decode().lower()}"


class Change(Stored, frozen=True):
    """The moment that a run entered a phase."""

    time: datetime
    attempt: int
    phase: Phase
    detail: str = ""


class Note(Stored, frozen=True):
    """A line that mpiflow adds to a run's log."""

    time: datetime
    attempt: int
    text: str

    def line(self) -> LogLine:
        return LogLine(self.time.timestamp(), self.attempt, None, f"[mpiflow] note -- {self.text}")


class Starts(Stored, frozen=True):
    """What an attempt's log has told of the starts of its ranks."""

    read_until: float = 0
    """The time of the last event that was taken in."""
    restarts: tuple[Restart, ...] = ()
    """The last few."""
    failures: dict[str, int] = {}
    """All of the restarts, by kind."""
    pending: Restart | None = None
    """A restart that was announced, and counts once it is launched."""
    detail: str = ""
    """The phase's detail, from a restart's announcement until ranks run."""
    began: datetime | None = None
    """The first launch since the last preemption."""
    launching: bool = False
    running: datetime | None = None
    halted: datetime | None = None
    ended: datetime | None = None
    """These three are when the newest start's ranks began, when they met a fault or a stop, and its `end`."""
    saved: datetime | None = None
    """The time of the newest checkpoint at that `end`."""
    preempted: datetime | None = None
    replacing: bool = False
    replaced: datetime | None = None
    """These three are observed: the last preemption, that a pod is being replaced, and when its successor ran."""
    idle_gpus: int = 0
    """How many GPUs the newest start's ranks have left unused for the site's `idle_gpus_after`."""

    @property
    def have_run(self) -> bool:
        """Whether ranks have started since the last preemption."""
        return bool(self.began and self.running and self.running >= self.began)


class Attempt(Stored, frozen=True):
    """One try at a run. Its steps only go forward, and each is written to the record before it is acted on."""

    number: int
    step: Step = "staging"
    not_before: datetime
    timeout: float | None = None
    """Seconds of the job's timeout that earlier restarts have left."""
    avoid_nodes: tuple[str, ...] = ()
    gpus: int = 0
    launched: datetime | None = None
    admitted: datetime | None = None
    """When the queue last let the attempt in; a preemption clears it."""
    preemptions: int = 0
    started: datetime | None = None
    """When the ranks started. A restart in place keeps it; a preemption clears it, and adds to `seconds_run`."""
    seconds_run: float = 0
    seconds_watched: float = 0
    watched: datetime | None = None
    """How long, and until when, pods with GPUs were seen to run. Unlike the log's times, ranks cannot change these."""
    starts: Starts = Starts()
    ended: datetime | None = None
    outcome: Outcome | None = None
    workers: tuple[WorkerState, ...] = ()
    worker_states: str = ""
    """In a record with no room for its healthy workers' pods and nodes: a letter for each worker, as it was stored."""
    facts: tuple[Fact, ...] = ()
    image_digest: str | None = None
    image_from_registry: bool = False
    """The image can be pulled by that digest. One that was loaded onto its node cannot."""
    diagnosis: Diagnosis | None = None
    upload_error: str | None = None
    """Why uploads fail, while they do."""
    collect_failures: int = 0
    announced: datetime | None = None
    """When the collection was over, and registering or the posting of the webhook began."""

    @classmethod
    def new(cls, job: MPIJob, number: int, not_before: datetime) -> Self:
        timeout = job.timeout.total_seconds() if job.timeout else None
        return cls(number=number, not_before=not_before, timeout=timeout, gpus=job.workers * job.resources.gpus)

    def seconds(self, now: datetime) -> float:
        """How long the ranks have run, preempted starts included."""
        return self.seconds_logged(now) + self.seconds_unlogged(now)

    def seconds_logged(self, now: datetime) -> float:
        return self.seconds_run + (((self.ended or now) - self.started).total_seconds() if self.started else 0)

    def seconds_unlogged(self, now: datetime) -> float:
        """Running time that the log denies, as when a rank has written an `end` event of its own."""
        return max(self.seconds_watched - WATCH_SLACK - max(self.seconds_logged(now), 0), 0)


class Recollection(Stored, frozen=True):
    """A request to collect a finished run again, and its answer. `to`, `keep` and `secret` replace the job's."""

    id: str
    to: str | None = None
    keep: int | None = None
    secret: str | None = None
    state: Literal["asked", "running", "done"] = "asked"
    detail: str = ""
    error: str | None = None
    bad_input: bool = False


class Registering(Registration, frozen=True, extra="allow"):
    """A request to register the run's model, and how far it has got."""

    id: str
    secret: str | None = None
    metrics: dict[str, float] = {}
    """More than the run's own, such as its score on a holdout."""
    since: datetime | None = None
    began: datetime | None = None
    """The start of the try that is under way."""

    @classmethod
    def of(cls, registry: Registry, job: MPIJob, request: str) -> Self:
        return cls(
            id=request, to=registry.to, kind=registry.kind, name=registry.name or job.name, secret=registry.secret
        )

    def asked_at(self, now: datetime) -> Self:
        return self.model_copy(update={"since": now})

    def request(self) -> dict[str, Any]:
        """What was asked, without the answer."""
        return self.model_dump(include={"id", "to", "kind", "name", "secret", "metrics"}, exclude_defaults=True)

    def shown(self) -> Registration:
        return Registration.from_known(dict(self))

    @property
    def answered(self) -> bool:
        return self.tries > 0


class TrackerState(Stored, frozen=True):
    """How far `lifecycle/tracking.py` has got."""

    opened: int = 0
    """The last attempt whose launch has waited for the MLflow run."""
    error: str | None = None
    tasks: int = 0
    """How many tasks that close the MLflow run have ended."""
    ending: str = ""
    """The `Record.ending` that is being sent. The other fields are about that."""
    done: bool = False
    """It was sent, or else given up with `error`."""
    failures: int = 0
    since: datetime | None = None
    due: datetime | None = None


class Trial(Stored, frozen=True):
    """Makes a run wait until fewer than `parallel` runs of its sweep are live. See turns.py."""

    sweep: str
    parallel: int
    turn: Turn = "waiting"


class Refusal(Stored, frozen=True):
    """Why the controller did not accept `spec.job`."""

    code: str
    message: str
    problems: tuple[Problem, ...] = ()


class EarlierAttempts(Stored, frozen=True):
    """The totals of a run's oldest attempts, which its record no longer has room for."""

    count: int = 0
    launched: int = 0
    seconds: float = 0
    gpu_seconds: float = 0
    preemptions: int = 0
    failures: dict[str, int] = {}
    """By the diagnosis's kind, with those that were restarted in place."""
    restarts_in_place: int = 0

    def plus(self, attempts: Sequence[Attempt]) -> Self:
        seconds = [attempt.seconds(attempt.started or attempt.not_before) for attempt in attempts]
        kinds = (each.diagnosis.kind for each in attempts if each.diagnosis and each.outcome != "cancelled")
        in_place = sum((Counter(attempt.starts.failures) for attempt in attempts), Counter[str]())
        sums = {
            "count": self.count + len(attempts),
            "launched": self.launched + sum(bool(attempt.launched) for attempt in attempts),
            "seconds": self.seconds + sum(seconds),
            "gpu_seconds": self.gpu_seconds + sum(each.gpus * ran for each, ran in zip(attempts, seconds, strict=True)),
            "preemptions": self.preemptions + sum(attempt.preemptions for attempt in attempts),
            "failures": dict(Counter(self.failures) + Counter(kinds) + in_place),
            "restarts_in_place": self.restarts_in_place + in_place.total(),
        }
        return self.model_copy(update=sums)


class Record(Stored, frozen=True):
    version: int = RECORD_VERSION
    id: str
    key: str
    job: MPIJob
    created: datetime
    submitted_by: str = ""
    origin: dict[str, str] = {}
    """What started the run, such as a DAG and its run. Under `report` it may say where it shows the run's report."""
    context: dict[str, str] = {}
    """What the backend noted when the run was submitted."""
    owner: str | None = None
    lease_until: datetime | None = None
    cancel: str | None = None
    """Why the run was cancelled, once a cancel was requested."""
    cancelled_by: str = ""
    recollection: Recollection | None = None
    registration: Registering | None = None
    trial: Trial | None = None

    submission: int = 1
    job_digest: str = ""
    lease_renewal: str = ""
    """These three say how much of a TrainingRun's spec the controller has taken in."""
    refusal: Refusal | None = None
    accepted: bool = True
    """False if no job of this run was ever valid. `job` may then be a placeholder."""

    history: tuple[Change, ...]
    detail: str = ""
    attempts: tuple[Attempt, ...]
    restarts: int = 0
    inputs: dict[str, StagedInput] = {}
    git: Git | None = None
    packages: Packages | None = None
    metrics: dict[str, float | None] = {}
    collection: Collection = Collection()
    diagnosis: Diagnosis | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    collect_error: str | None = None
    """Why the last collection left something out of the store."""

    revision: str = Field(default="", exclude=True)
    """The backend's token for compare-and-swap; never stored in the record itself."""
    uid: str = Field(default="", exclude=True)
    """The backend's identity for the stored record, which a run made again under the same name does not share."""
    stored_until: datetime | None = Field(default=None, exclude=True)
    """The time of the last change of phase when it was loaded, so that a backend can emit Events for later ones."""
    permanent: bool = Field(default=False, exclude=True)
    """True for a hand-written TrainingRun, which pruning never deletes."""
    provisional: bool = Field(default=False, exclude=True)
    """True in a client's preview of a submission that the controller has yet to see."""

    live_checkpoints: tuple[SavedCheckpoint, ...] = ()
    """What the uploader last reported, until a collection replaces it."""
    earlier_attempts: EarlierAttempts | None = None
    tracking: TrackedRun | None = None
    tracker: TrackerState = TrackerState()
    ledger: Ledger | None = None
    """None in a record from before this field."""
    payers: tuple[Payer, ...] = ()
    """Empty until a retry has changed the user, the queue or the type of GPU."""
    later_job_fields: dict[FieldPath, Any] = Field(default={}, exclude=True)
    """What a later release stored in the job. `job` lacks it, and `to_json` puts it back."""

    @classmethod
    def parse(cls, text: str | bytes, run: str, remedy: str) -> Self:
        """`remedy` is the advice for a damaged record. It is never given for one that a later release wrote."""
        later = False
        try:
            document = json.loads(text)
            if not (later := document["version"] > RECORD_VERSION):
                record_size.unpack_workers(document["attempts"][-1])
                try:
                    return cls.model_validate(document)
                except ValidationError as error:
                    paths = [detail["loc"][1:] for detail in error.errors() if detail["type"] == "extra_forbidden"]
                    later = all(detail["type"] in _NEW_IN_A_LATER_RELEASE for detail in error.errors())
                unknown = {path: reduce(getitem, path[:-1], document["job"]).pop(path[-1]) for path in paths}
                return cls.model_validate(document).changed(later_job_fields=unknown)
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        if later:
            raise LaterRelease(f"The run {run} was written by a later release of mpiflow. Upgrade mpiflow to read it.")
        raise MpiflowError(f"The record of the run {run} is damaged. {remedy}")

    def to_json(self) -> str:
        """The record as a backend stores it: at most `record_size.MAX_BYTES` beside the job."""
        if not self.later_job_fields and not any(attempt.worker_states for attempt in self.attempts):
            text = self.model_dump_json()
            if len(text.encode()) <= record_size.MAX_BYTES:
                return text
        document = self.model_dump(mode="json")
        job, earlier = document["job"], self.earlier_attempts or EarlierAttempts()
        for path, value in self.later_job_fields.items():
            reduce(getitem, path[:-1], job)[path[-1]] = value
        document["job"] = {}
        record_size.shrink(document, lambda count: earlier.plus(self.attempts[:count]).model_dump())
        return to_json(document | {"job": job}).decode()

    def require_whole_job(self, to: str) -> None:
        """Raises if the job has fields that this release would ignore. `to` is what was asked, such as `retry it`."""
        if fields := list(map(dotted, self.later_job_fields)):
            raise LaterRelease(
                f"The job of run {self.id} has fields from a later release of mpiflow: {', '.join(fields)}. "
                f"Upgrade mpiflow to {to}.",
                problems=[Problem(field, "This release does not know the field.") for field in fields],
            )

    @property
    def phase(self) -> Phase:
        return self.history[-1].phase

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def idle(self) -> bool:
        """True when there is nothing to reconcile."""
        registering = self.registration is not None and self.registration.state == "pending"
        return self.phase.final and not self.recollecting and not registering and not self.tracking_due

    @property
    def recollecting(self) -> bool:
        return self.recollection is not None and self.recollection.state != "done"

    @property
    def registration_problem(self) -> str | None:
        if not (asked := self.registration) or not asked.error or asked.version:
            return None
        if asked.state == "pending":
            return f"The model is not yet registered, which is being tried again. {asked.error}"
        return f"The model was not registered. {asked.error} {self.command('register')} tries again."

    @property
    def ending(self) -> str:
        """Differs for each end of the run, and after each later collection or registration."""
        later = self.recollection and self.recollection.id, self.registration and self.registration.reference
        digest = hashlib.sha256(repr(later).encode()).hexdigest()[:8]
        return f"{self.attempt.number} {self.phase} {digest}"

    @property
    def tracking_due(self) -> bool:
        """Whether the run has ended, and its MLflow run has yet to be told."""
        told = self.tracker.done and self.tracker.ending == self.ending
        return self.job.tracking is not None and self.accepted and self.phase.final and not told

    @property
    def _tracking_warnings(self) -> list[str]:
        if not (error := self.tracker.error):
            return []
        if self.phase.final and not self.tracking_due:
            again = self.command("collect" if self.ever_launched else "retry")
            return [f"MLflow is not up to date: {error} Then {again} sends the rest."]
        return [TRACKING_FAILS + error]

    @property
    def ever_launched(self) -> bool:
        earlier = self.earlier_attempts is not None and self.earlier_attempts.launched > 0
        return earlier or any(attempt.launched for attempt in self.attempts)

    @property
    def attempt_name(self) -> str:
        return f"{self.id}-{self.attempt.number}"

    @property
    def incarnation(self) -> str:
        """Distinguishes this run from a deleted one with the same key, whose files may still be in the workspace."""
        return f"{self.created:%Y%m%dT%H%M%S.%f}"

    @property
    def first_payer(self) -> Payer:
        return self.payers[0] if self.payers else Payer.of(self.job, self.submitted_by, self.created)

    @property
    def uncollected(self) -> str | None:
        """Why the workspace holds the only copy of something that was meant for a store."""
        if self.diagnosis and self.diagnosis.kind == "collect-failed":
            return self.collect_error or self.diagnosis.summary
        return self.collect_error or next((text for text in self.warnings if text.startswith(NOT_COLLECTED)), None)

    @property
    def checkpoints(self) -> tuple[SavedCheckpoint, ...]:
        likely = {"in_store": bool(self.job.checkpoints.to) and not self.uncollected}
        saves = self.live_checkpoints or self.collection.checkpoints
        return tuple(saved.model_copy(update=likely) if saved.in_store is None else saved for saved in saves)

    @property
    def code(self) -> CodeVersion | None:
        known = self.inputs.get("code") or self.job.code
        if not known or not known.digest:
            return None
        return CodeVersion.from_known({"digest": known.digest, **(self.git.model_dump() if self.git else {})})

    def command(self, verb: str) -> str:
        """A command line for this run, as messages quote it."""
        namespace = self.context.get("namespace")
        return f"`mpiflow {verb} {self.id} {f'-n {namespace}' if namespace else '--local'}`"

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def with_attempt(self, **fields: Any) -> Self:
        return self.changed(attempts=(*self.attempts[:-1], self.attempt.model_copy(update=fields)))

    def with_starts(self, **fields: Any) -> Self:
        return self.with_attempt(starts=self.attempt.starts.model_copy(update=fields))

    def with_ledger(self, change: Callable[[Ledger], Ledger]) -> Self:
        return self.changed(ledger=self.ledger and change(self.ledger))

    def in_phase(self, phase: Phase, now: datetime, detail: str = "") -> Self:
        if phase == self.phase and self.history[-1].attempt == self.attempt.number:
            return self.changed(detail=detail)
        change = Change(time=now, attempt=self.attempt.number, phase=phase, detail=detail)
        return self.changed(history=(*self.history, change)[-MAX_HISTORY:], detail=detail)

    def with_facts(self, *facts: Fact) -> Self:
        """A fact seen again keeps its first time and takes the newest wording."""
        known = {(fact.source, fact.reason, fact.subject): fact for fact in self.attempt.facts}
        for fact in facts:
            first = known.get(identity := (fact.source, fact.reason, fact.subject), fact)
            known[identity] = fact.model_copy(update={"time": first.time, "message": fact.message[:MAX_MESSAGE]})
        kept = tuple(known.values())
        if len(kept) > MAX_FACTS:
            kept = kept[: MAX_FACTS // 2] + kept[-MAX_FACTS // 2 :]
        return self.with_attempt(facts=kept)

    def with_payer(self, payer: Payer) -> Self:
        """Past the limit, the first payer takes over the time of the second."""
        first, *later = payers = self.payers or (self.first_payer,)
        return self if payer.key == payers[-1].key else self.changed(payers=(first, *[*later, payer][1 - MAX_PAYERS :]))

    def with_warning(self, *warnings: str) -> Self:
        return self.changed(warnings=tuple(dict.fromkeys((*self.warnings, *warnings)))[:MAX_WARNINGS])

    def with_note(self, text: str, now: datetime) -> Self:
        note = Note(time=now, attempt=self.attempt.number, text=text[:MAX_MESSAGE])
        return self.changed(notes=(*self.notes, note)[-MAX_WARNINGS:])

    def gpu_seconds(self, now: datetime) -> float:
        earlier = self.earlier_attempts.gpu_seconds if self.earlier_attempts else 0
        return earlier + sum(attempt.gpus * max(attempt.seconds(now), 0) for attempt in self.attempts)

    def status(self, now: datetime | None = None) -> RunStatus:
        """A live run's times count up to `now`, which is the present unless it is given."""
        now = self.history[-1].time if self.phase.final else now or datetime.now(UTC)
        failing = self.attempt.upload_error if self.attempt.step != "over" else None
        refused = [self.refusal.message] if self.refusal and self.accepted else []
        unregistered = [problem] if (problem := self.registration_problem) else []
        return RunStatus(
            run=self.id,
            name=self.job.name,
            phase=self.phase,
            detail=self.detail,
            since=self.history[-1].time,
            created=self.created,
            submitted_by=self.submitted_by,
            cancelled_by=self.cancelled_by,
            queue=self.job.queue,
            attempt=self.attempt.number,
            restarts=self.restarts,
            recent_restarts=self.attempt.starts.restarts,
            goodput=self.ledger.goodput(now) if self.ledger else None,
            gpu_hours=round(self.gpu_seconds(now) / 3600, 6),
            time_split=self.ledger.split(now) if self.ledger and self.ledger.spans else None,
            workers=self.attempt.workers,
            inputs=self.inputs,
            code=self.code,
            packages=self.packages,
            metrics=self.metrics,
            checkpoint=self.collection.checkpoint,
            checkpoints=self.checkpoints,
            model=self.collection.model,
            tracking=self.tracking,
            registration=self.registration.shown() if self.registration else None,
            diagnosis=self.diagnosis,
            warnings=(
                *self.warnings,
                *self._tracking_warnings,
                *refused,
                *unregistered,
                *([UPLOADS_FAIL + failing] if failing else []),
            ),
        )
