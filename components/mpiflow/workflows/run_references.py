"""A run's name, or `last`, where a job has a URI: in `resume_from`, and as an input that is that run's model."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from mpiflow.client import Client
from mpiflow.errors import BadInput
from mpiflow.job import MPIJob, input_names
from mpiflow.model.record import Record
from mpiflow_initializers.workspace import HASHED_NAME

LAST = "last"


def resolve(
    client: Client,
    job: MPIJob,
    folders: Collection[Path],
    earlier: Callable[[], MPIJob | None],
    on_note: Callable[[str], object],
) -> MPIJob:
    """A job has read a bare name as a path in one of `folders`. A path that exists stays one.

    `earlier` gives the job of the run that has this one's key. There `last` is settled, and may now be that run.
    """
    changes: dict[str, Any] = {}
    if job.resume_from == LAST:
        changes["resume_from"] = settled.resume_from if (settled := earlier()) else client.last().id
        on_note(f"`last` is {changes['resume_from']}.")
    parents = {os.path.abspath(folder) for folder in folders}
    for name, source in job.sources.items():
        parent, word = os.path.split(source.uri)
        is_a_run = word == LAST or HASHED_NAME.fullmatch(word)
        if name == "code" or not is_a_run or parent not in parents or os.path.lexists(source.uri):
            continue
        if word == LAST and (settled := earlier()) and name in settled.sources:
            fields = settled.sources[name].model_dump(include={"uri", "digest", "secret"})
        else:
            record = (client.last() if word == LAST else client.get(word)).record()
            whole = not (source.include or source.exclude)
            fields = {
                "uri": model_of(record),
                "digest": source.digest or (record.collection.model_digest if whole else None),
                "secret": source.secret or record.job.checkpoints.secret,
            }
        changes[input_names.field(name)] = source.model_copy(update=fields)
        on_note(f"{input_names.field(name)}: `{word}` is {fields['uri']}.")
    return job.merged(changes) if changes else job


def model_of(record: Record) -> str:
    if not record.collection.model:
        raise BadInput(f"Run {record.id} has no model. {record.command('status')} shows what it has.")
    return record.collection.model
