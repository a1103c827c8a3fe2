"""Checks every trial, stages their inputs once, and creates or adopts them all. The lifecycle does the rest."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Literal

from mpiflow.client import Client, check_types
from mpiflow.errors import BadInput, InvalidJob, KeyConflict
from mpiflow.job import MPIJob, Source, input_names
from mpiflow.job.command import all_words
from mpiflow.lifecycle import local_code, submission
from mpiflow.model import requests
from mpiflow.model.record import Record, Trial, run_name
from mpiflow.model.requests import Claim, Prepared, Request
from mpiflow.model.status import Phase
from mpiflow.model.turns import SWEEP_LABEL
from mpiflow.packing.code import Code
from mpiflow.run import OnLog, status_of
from mpiflow.workflows.sweeps import grid, trials
from mpiflow.workflows.sweeps.ranking import Objective
from mpiflow.workflows.sweeps.sweep import INTERRUPTED, Sweep

PARALLEL_ON_A_CLUSTER = 4
"""Locally the default is 1, since the trials would share this machine's GPUs."""

Retry = Literal["faults", "interrupted", "all"]
"""Which trials that did not succeed get a new attempt: those lost to a fault or a lease; the cancelled too; or all."""


def submit(
    client: Client,
    job: MPIJob,
    over: grid.Over,
    best: str,
    *,
    parallel: int | str | None = None,
    key: str | None = None,
    retry: Retry = "interrupted",
    owner: str | None = None,
    lease: timedelta | None = None,
    origin: Mapping[str, str] | None = None,
    on_log: OnLog | None = None,
    resolve: Callable[[MPIJob], MPIJob] = lambda job: job,
) -> Sweep:
    """Starts a trial for each combination in `over`, unless it exists. `best` is like `loss:min`.

    With no `key`, a trial is known by its job and the content of its inputs. With one, it is known by its values, the
    inputs stay as the sweep first staged them, and a changed job is refused. `resolve` finishes each trial's job. The
    rest is as for `Client.submit`.
    """
    check_types(job, key, lease)
    say, objective, values, limit = (
        on_log or (lambda _: None),
        Objective.parse(best),
        grid.combinations(over),
        _limit(parallel),
    )
    if retry not in ("faults", "interrupted", "all"):
        raise BadInput(f"retry: {retry!r} is not a choice. Use faults, interrupted or all.")
    name = run_name(job.name, key or _digest(_unregistered(job).to_dict()))
    jobs = [resolve(each).merged({"labels": {SWEEP_LABEL: name}}) for each in grid.jobs(job, values)]
    prepared, code = _prepare(client, jobs, values)
    prepared = [replace(ready, job=_unregistered(ready.job)) for ready in prepared]
    existing = {record.id: record for record in trials.members(client, name)}
    prepared = _with_inputs_pinned(client, prepared, existing.values() if key else (), say)
    keys = [
        _key(key, it) if key else _key(name, _as_asked(asked, ready))
        for it, asked, ready in zip(values, jobs, prepared, strict=True)
    ]
    names = [run_name(job.name, each) for each in keys]
    for run, ready in zip(names, prepared, strict=True):
        if key and run in existing and (fields := requests.fixed_changes(existing[run], ready.job)):
            raise KeyConflict(
                f"The key {key!r} belongs to sweep {name}, whose job differs in: {', '.join(fields)}. "
                "Nothing was started. Use a new key for a changed job."
            )

    limit = limit or (1 if prepared[0].context.get("backend") == "local" else PARALLEL_ON_A_CLUSTER)
    request = Request(claim=Claim(owner, origin or {}), lease=lease, trial=Trial(sweep=name, parallel=limit))
    starting = {run for run in names if run not in existing or _gets_a_new_attempt(existing[run], retry)}
    say(_summary(name, names, existing, starting, limit))
    for packed, workspace in code if starting else ():
        client.backend.send_code(packed, workspace)
    sweep, records = Sweep(client, name, job, objective, values, names, lease), []
    try:
        for run, each_key, ready, it in zip(names, keys, prepared, values, strict=True):
            say(f"  {run}  {grid.described(it)}")
            if run in starting:
                records.append(submission.submit(client.backend, ready, each_key, request))
            else:
                records.append(submission.ask(client.backend, run, lambda now: None if now.phase.final else request))
        for record in records:
            status_of(client.backend, record)  # Locally, this starts the drivers that are due.
    except KeyboardInterrupt:
        sweep.cancel(INTERRUPTED)
        raise
    return sweep


def get(client: Client, job: MPIJob, over: grid.Over, best: str, key: str, *, lease: timedelta | None = None) -> Sweep:
    """The sweep that `submit` started with these arguments. It stages and starts nothing."""
    values = grid.combinations(over)
    names = [run_name(job.name, _key(key, it)) for it in values]
    return Sweep(client, run_name(job.name, key), job, Objective.parse(best), values, names, lease)


def cancel(client: Client, sweep: str, reason: str, *, owner: str | None = None, wait: bool = True) -> None:
    """Cancels all the trials of the sweep with this name, whichever grid they came from."""
    trials.cancel(client, trials.members(client, sweep), reason, owner, wait=wait)


def _limit(parallel: int | str | None) -> int | None:
    if parallel is None or parallel == "":
        return None
    if not (text := str(parallel).strip()).isdecimal() or len(text) > 9 or int(text) < 1:
        raise BadInput(f"parallel: {parallel!r} is not a number of trials. Give a whole number, 1 or more.")
    return int(text)


def _prepare(
    client: Client, jobs: Sequence[MPIJob], values: Sequence[grid.Values]
) -> tuple[list[Prepared], list[tuple[Code, str | None]]]:
    """Each checked job, and the code to send to each workspace. A folder is read once, so all get the same files."""
    prepared, code = [], []
    first: dict[object, Prepared] = {}
    for job, it in zip(jobs, values, strict=True):
        try:
            if job.resume_from == "last":
                raise InvalidJob("resume_from: `last` would soon be one of the trials. Give the run's name.")
            if like := first.get(alike := (job.code, job.requirements, job.workspace)):
                ready = client.backend.prepare(job.model_copy(update={"code": like.job.code}))
                prepared.append(replace(ready, git=like.git))
                continue
            first[alike], packed = local_code.prepare(client.backend, job)
        except InvalidJob as error:
            raise grid.refusal(it, error) from None
        prepared.append(first[alike])
        code += [(packed, first[alike].job.workspace)] if packed else []
    return prepared, code


def _with_inputs_pinned(
    client: Client, prepared: Sequence[Prepared], earlier: Iterable[Record], say: OnLog
) -> list[Prepared]:
    """Each source is staged once, unless an `earlier` trial has it. The trials then find it by its digest."""

    def unpinned(source: Source) -> Source:
        return source.model_copy(update={"digest": None})

    digests = {unpinned(source): source.digest for record in earlier for source in record.job.sources.values()}
    pinned = []
    for ready in prepared:
        changes = {}
        for name, source in ready.job.sources.items():
            if not source.digest:
                if not digests.get(source):
                    say(f"Staging {input_names.described(name)} for all trials.")
                    digests[source] = client.stage(source, job=ready.job, on_log=say).digest
                changes[f"{input_names.field(name)}.digest"] = digests[source]
        pinned.append(replace(ready, job=ready.job.merged(changes)) if changes else ready)
    return pinned


def _unregistered(job: MPIJob) -> MPIJob:
    """Only the best trial is registered, once all have ended."""
    return job.model_copy(update={"register": None})


def _as_asked(job: MPIJob, ready: Prepared) -> object:
    """The job with its inputs' content, but without the site's defaults, which an admin may change meanwhile."""
    digests = {name: source.digest for name, source in ready.job.sources.items()}
    return [_unregistered(job).to_dict(), digests, *_in_place(ready)]


def _in_place(ready: Prepared) -> list[str]:
    """A local job with no `code` runs in the submitter's folder: that, and the scripts there that its command names."""
    if ready.job.code or not (folder := ready.context.get("cwd")):
        return []
    scripts = (Path(folder, word) for word in all_words(ready.job.command) if word.endswith((".py", ".sh")))
    return [folder, *(hashlib.sha256(path.read_bytes()).hexdigest() for path in scripts if os.path.isfile(path))]


def _key(sweep_key: str, identity: object) -> str:
    return f"{sweep_key}/{_digest(identity)}"


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def _gets_a_new_attempt(record: Record, retry: Retry) -> bool:
    if record.cancel is not None and record.phase is not Phase.SUCCEEDED and record.attempt.outcome != "failed":
        return retry != "faults"
    if requests.is_stopping(record):  # It has no diagnosis yet.
        return retry == "all" or any(fact.reason == "abandoned" for fact in record.attempt.facts)
    cause = record.diagnosis
    return cause is not None and (retry == "all" or cause.worth_retrying or cause.kind == "abandoned")


def _summary(name: str, names: Sequence[str], existing: Mapping[str, Record], starting: set[str], limit: int) -> str:
    again = len(starting & existing.keys())
    counts = {"new": len(starting) - again, "adopted": len(names) - len(starting), "tried again": again}
    text = (
        f"Sweep {name}, {limit} at a time: {', '.join(f'{count} {what}' for what, count in counts.items() if count)}."
    )
    if others := sum(run not in names and not record.phase.final for run, record in existing.items()):
        text += f" It also has {others} live from other values, code or data, which count towards the limit."
    return text
