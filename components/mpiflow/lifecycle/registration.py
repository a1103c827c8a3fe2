"""Registers a succeeded run's model: one task at a time, again and again while the registry is down."""

from datetime import datetime, timedelta

from mpiflow.backends.base import Runner, TaskState
from mpiflow.errors import BadInput
from mpiflow.integrations import registry
from mpiflow.job import Registry
from mpiflow.model.record import MAX_MESSAGE, Record, Registering

TASK = "register"
RUN_WAITS = timedelta(seconds=60)
"""How long a run's end waits for the first try, so that its result and its webhook can name the version."""
FIRST_DELAY = timedelta(seconds=10)
LONGEST_DELAY = timedelta(minutes=15)
TRY_LIMIT = timedelta(hours=1)
GIVE_UP_AFTER = timedelta(days=3)


def begin(record: Record, now: datetime) -> Record:
    """Adds the registration that the job asks for, once the model is in its store."""
    wanted = record.job.register
    if not wanted or record.registration or record.attempt.outcome != "succeeded" or record.attempt.diagnosis:
        return record
    return record.changed(registration=Registering.of(wanted, record.job, "job").asked_at(now))


def holds_the_end(record: Record, now: datetime) -> bool:
    asked = record.registration
    return bool(asked and not asked.answered and asked.since and now < asked.since + RUN_WAITS)


def advance(runner: Runner, record: Record, now: datetime) -> Record:
    """A try is written down only once the last one's task is gone, so that it never takes that one's result."""
    asked, name = record.registration, f"{record.attempt_name}-{TASK}"
    if asked is None or asked.state != "pending":
        return record
    if asked.began is None:
        if (asked.next_try and now < asked.next_try) or not runner.drop_task(record, name):
            return record
        return _with(record, began=now, next_try=None)
    try:
        Registry(to=asked.to, kind=asked.kind, name=asked.name, secret=asked.secret)  # A spec may be hand-written.
        task = registry.task(record, asked)
    except BadInput as error:
        return _failed(record, asked, str(error), now, retry=False)
    state = runner.task(record, name, task)
    if state.result is None and now > asked.began + TRY_LIMIT:
        state = TaskState.failed(f"Its task did not finish within an hour. {state.detail}")
    if (result := state.result) is None:
        return record
    if result.error is not None:
        return _failed(record, asked, result.error, now, retry=not result.bad_input)
    if result.value.get("request") != asked.id:  # A driver that was being replaced started it.
        return _with(record, began=None)
    answer = {key: result.value[key] for key in ("version", "uri", "reference", "url")}
    done = {"state": "registered", "digest": record.collection.model_digest, "error": None, "began": None}
    record = _with(record, **answer, **done, tries=asked.tries + 1)
    return record.with_note(f"Registered as version {answer['version']} of {asked.name} in {asked.to}.", now)


def _failed(record: Record, asked: Registering, error: str, now: datetime, *, retry: bool) -> Record:
    if asked.version:  # A repeat only checks, so its failure does not undo what is known.
        return _with(record, state="registered", error=error.strip()[:MAX_MESSAGE], tries=asked.tries + 1, began=None)
    retry = retry and now < (asked.since or now) + GIVE_UP_AFTER
    delay = min(FIRST_DELAY * 2 ** min(asked.tries, 16), LONGEST_DELAY)
    record = _with(
        record,
        state="pending" if retry else "failed",
        error=error.strip()[:MAX_MESSAGE],
        tries=asked.tries + 1,
        began=None,
        next_try=now + delay if retry else None,
    )
    news = not asked.tries or not retry
    return record.with_note(record.registration_problem or error, now) if news else record


def _with(record: Record, **fields: object) -> Record:
    return record.changed(registration=record.registration and record.registration.model_copy(update=fields))
