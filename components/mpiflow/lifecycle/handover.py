"""A run's job, pinned to what the run used, as it is stored with the results for someone else to repeat."""

import os
import re
from collections.abc import Iterable
from typing import Any

from mpiflow.errors import BadInput
from mpiflow.job import Checkpoints, MPIJob, Source, input_names
from mpiflow.job.patches import dig
from mpiflow.model.record import Record
from mpiflow.model.status import StagedInput
from mpiflow.model.turns import SWEEP_LABEL
from mpiflow_initializers import files, workspace
from mpiflow_initializers.workspace import HASHED_NAME

_STAGED_COPY = re.compile(rf"/{workspace.INPUTS}/sha256-[0-9a-f]{{64}}/?$")


def plan(record: Record, store: Checkpoints) -> dict[str, Any]:
    """What the `collect` task needs to write the job file. `changes` replace the job's fields, and None removes one."""
    job, changes, notes = record.job, dict[str, Any](), list[str]()
    staged_copies = {}
    for name, source in job.sources.items():
        field, staged = input_names.field(name), record.inputs.get(name)
        pinned = (_pinned(source, staged) if staged else source).model_dump(mode="json", exclude_defaults=True)
        holder = changes if name in input_names.OWN_FIELDS else changes.setdefault("inputs", {})
        holder[field.removeprefix("inputs.")] = pinned
        if staged and _STAGED_COPY.search(source.uri) and not (source.include or source.exclude):
            staged_copies[field] = staged.path
        if not (staged or source.digest):
            notes.append(f"{field}: It is not pinned, because the run never staged it.")
    if job.image and "@" not in job.image:
        last = next((attempt for attempt in reversed(record.attempts) if attempt.image_digest), None)
        if last and last.image_from_registry:
            changes["image"] = f"{job.image}@{last.image_digest}"
        else:
            notes.append("image: It is not pinned, because no pod reported a registry's digest for it.")
    if job.workspace and not job.workspace.startswith("pvc://"):
        changes["workspace"] = None
    for field, effect in (("register", "add a version to its model"), ("webhook", "post to its channel")):
        if getattr(job, field):
            changes[field] = None
            notes.append(f"{field}: It is left out, or a repeat would {effect}. Give your own with --set.")
    if record.trial:  # A repeat is no trial, and must not go when the sweep is deleted by its label.
        changes["labels"] = {key: value for key, value in job.labels.items() if key != SWEEP_LABEL} or None
    code = record.inputs["code"].path if "code" in record.inputs else None
    mounts = [*([code] if code else []), *(f"{path}/{files.OURS}" for path in staged_copies.values())]
    return {
        "uri": f"{(store.to or '').rstrip('/')}/{record.id}",
        "secret": store.secret,
        "changes": changes,
        "notes": notes,
        "code": code,
        "staged_copies": staged_copies,
        # An ended run's inputs may have been pruned, and the kubelet would create an empty folder in their place.
        "mounts": [str(workspace.INPUTS)] if mounts and record.phase.final else mounts,
        "alone": not record.ever_launched,
    }


def pinned_job(record: Record, overrides: Iterable[str] = ()) -> tuple[MPIJob, list[str]]:
    """The job that repeats a run where it ran, with that run's code and inputs, and notes on what it does not pin."""
    record.require_whole_job("repeat it")
    job, planned = record.job.with_slots_following_gpus(), plan(record, record.job.checkpoints)
    changes = {field: value for field, value in planned["changes"].items() if field != "workspace"}
    changes |= {"labels": {SWEEP_LABEL: None}} if record.trial else {}
    return job.merged(changes).with_overrides(overrides), planned["notes"]


def _pinned(source: Source, staged: StagedInput) -> Source:
    """An input that came with a digest was perhaps staged earlier, from another place that had the same files."""
    repository = source.uri.partition("@")[0].rstrip("/")
    same_place = not (source.digest or _STAGED_COPY.search(source.uri)) or staged.source.startswith(f"{repository}@")
    keeps_its_query = source.uri.startswith("http") and staged.source.startswith("http")
    uri = staged.source if same_place and not keeps_its_query else source.uri
    return source.model_copy(update={"uri": uri, "digest": staged.digest})


def read_job(uri: str, overrides: Iterable[str] = ()) -> tuple[MPIJob, list[str]]:
    """The job in a store's file, or in a run's folder there, and the notes on what it does not pin or hold."""
    import yaml

    from mpiflow_initializers.checkpoints.collect.job_file import FACTS, PATH
    from mpiflow_initializers.stores import open_store

    parent, _, name = uri.rstrip("/").rpartition("/")
    is_file = name.endswith((".yaml", ".yml", ".json")) and not parent.endswith("/")
    if not (blob := open_store(parent).read(name) if is_file else open_store(uri).read(PATH)):
        raise BadInput(
            f"There is no job at {uri}. Give a run's folder, <checkpoints.to>/<run>, once the run has ended."
        )
    try:
        facts = dig(next(yaml.safe_load_all(blob.data), None), FACTS)
    except yaml.YAMLError:
        facts = None  # The job's own parser says what is wrong.
    if not isinstance(facts, dict):
        return MPIJob.from_text(blob.data, overrides), []
    job = MPIJob.from_text(blob.data).with_slots_following_gpus().with_overrides(overrides)
    return job, [str(note) for note in facts.get("notes") or ()]


def is_stored_job(path: str) -> bool:
    """Whether this is a run's folder in a store on this machine, or the job file in that."""
    folder = os.path.abspath(path).removesuffix("/job/job.yaml")
    return bool(HASHED_NAME.fullmatch(os.path.basename(folder))) and os.path.isfile(f"{folder}/job/job.yaml")
