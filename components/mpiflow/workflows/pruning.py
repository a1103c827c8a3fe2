"""Decides from the runs' records what may be deleted from each workspace. The `prune` task then deletes it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from mpiflow.client import Client
from mpiflow.errors import BadInput, MpiflowError, RunNotFound
from mpiflow.model.record import Record
from mpiflow.model.status import Phase
from mpiflow_initializers.progress import size_text, some
from mpiflow_initializers.tasks.prune import Request
from mpiflow_initializers.workspace import HASHED_NAME

BATCH = 1000
"""Runs for each task. Its result has a character for each run, and must fit a termination message."""
_NAME = r"[a-z][a-z0-9-]*"


@dataclass
class Pruned:
    """`runs` are the expired runs that were deleted, and `failed` the workspaces that could not be reached."""

    runs: list[str] = field(default_factory=list)
    run_folders: int = 0
    checkpoints: int = 0
    inputs: int = 0
    bytes: int = 0
    notes: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def summary(self) -> str:
        counts = {
            "expired run": max(len(self.runs), self.run_folders),
            "checkpoint": self.checkpoints,
            "input": self.inputs,
        }
        what = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        return f"{what}: {size_text(self.bytes)}"


def prune(
    client: Client,
    older_than: timedelta,
    workspaces: Iterable[str | None] = (),
    *,
    uncollected: bool = False,
    dry_run: bool = False,
) -> Pruned:
    """Prune these workspaces, or else every one that a run has used. A hand-written run loses only its files."""
    records, pruned = list(map(_without_unchecked_workspace, client.backend.records())), Pruned()
    options = {"older_than": older_than.total_seconds(), "uncollected": uncollected, "dry_run": dry_run}
    for workspace in dict.fromkeys([*workspaces] or [record.job.workspace for record in records]):
        ours = [record for record in records if _same_workspace(record.job.workspace, workspace)]
        # A task holds one secret, and needs each run's own to see that its checkpoints are in the store.
        secrets = dict.fromkeys(record.job.store_secret for record in ours if record.phase.final) or {None: None}
        groups = {secret: [record for record in ours if record.job.store_secret == secret] for secret in secrets}
        batches = [
            (secret, group[start : start + BATCH])
            for secret, group in groups.items()
            for start in range(0, len(group) or 1, BATCH)
        ]
        for number, (secret, batch) in enumerate(batches, 1):
            request = _request(records, batch, datetime.now(UTC) - older_than)
            arguments = asdict(request) | options | {"shared_too": number == len(batches)}
            try:
                gone = _prune_batch(client, batch, arguments, workspace, secret, pruned)
            except MpiflowError as error:
                pruned.failed.append(f"{workspace or 'The default workspace'}: {error}")
                break
            expired = (record for record in batch if record.id in gone and not record.permanent)
            pruned.runs += [record.id for record in expired if dry_run or _delete(client, record)]
    return pruned


def _without_unchecked_workspace(record: Record) -> Record:
    """A job that the controller has refused, or not yet seen, has used no workspace, and may name any path."""
    if record.accepted and not record.provisional:
        return record
    return record.changed(job=record.job.model_copy(update={"workspace": None}))


def _same_workspace(one: str | None, other: str | None) -> bool:
    return (one or "").rstrip("/") == (other or "").rstrip("/")


def _request(records: Sequence[Record], batch: Sequence[Record], expiry: datetime) -> Request:
    """A live run also protects every run and every input that its job names."""
    live = [record for record in records if not record.idle]
    documents = [
        record.model_dump(mode="json", include={"job", "inputs"}, exclude={"job": {"name"}}) for record in live
    ]
    named = " ".join(_texts(documents))
    words = set(re.findall(_NAME, named))
    # A run may have lost its record. The task is told only the words that may be such a run's name.
    others = {*HASHED_NAME.findall(named), *re.findall(f"/({_NAME})", named)}
    others |= words & {record.job.resume_from for record in live}
    idle = [record for record in batch if record.idle and record.id not in words]
    attempts = {record.id: (record.incarnation, record.attempt.number) for record in idle}
    expired = {record.id for record in idle if record.history[-1].time <= expiry}
    return Request(
        untouched=sorted(({record.id for record in records} | others) - attempts.keys()),
        ended={run: attempt for run, attempt in attempts.items() if run not in expired},
        expired={run: attempts[run] for run in expired},
        done_with_inputs=[record.id for record in records if record.phase == Phase.SUCCEEDED],
        wanted_inputs=sorted({f"sha256:{digest}" for digest in re.findall(r"sha256[:-]([0-9a-f]{64})", named)}),
    )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(inner)


def _prune_batch(
    client: Client,
    batch: Sequence[Record],
    arguments: dict[str, Any],
    workspace: str | None,
    secret: str | None,
    pruned: Pruned,
) -> set[str]:
    """Run the task, and return the expired runs of which nothing is left in the workspace."""
    if batch and not client.backend.can_run_tasks(batch[0].job):
        return set(arguments["expired"])
    job = max(batch, key=lambda record: record.created).job if batch else None
    try:
        value = client.call("prune", arguments, workspace=workspace, secret=secret, job=job)
    except BadInput as error:
        if secret is None and not (job and job.service_account):
            raise
        # A deleted Secret must not block pruning for ever. Whatever cannot be verified in its store is kept.
        value = client.call("prune", arguments, workspace=workspace)
        lacking = f"the Secret {secret}" if secret else "the service account"
        pruned.notes.append(f"Did without {lacking} of {some([record.id for record in batch])}. {error}")
    pruned.run_folders += value["runs"]
    pruned.checkpoints += value["checkpoints"]
    pruned.inputs += value["inputs"]
    pruned.bytes += value["bytes"]
    pruned.notes += value["notes"]
    return {run for run, gone in zip(sorted(arguments["expired"]), value["gone"], strict=True) if gone == "1"}


def _delete(client: Client, record: Record) -> bool:
    """Delete the record, unless the run has been submitted again meanwhile."""
    with suppress(RunNotFound):
        now = client.backend.load(record.id, fresh=True)
        if not now.idle or (now.uid, now.attempt.number) != (record.uid, record.attempt.number):
            return False
        client.backend.delete(record.id)
    return True
