"""Moves a run that release 0.1.0 stored in ConfigMaps into the TrainingRun of the same name.

The order is: owners, logs, the TrainingRun's status, and only then the ConfigMaps' deletion. Each step may be repeated.
"""

from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api, Forbidden, Refused
from mpiflow.backends.kubernetes.api.objects import (
    CONFIG_MAP,
    JOB,
    NETWORK_POLICY,
    RUN_LABEL,
    RUN_LOG,
    RUNTIME,
    TRAINING_RUN,
    Object,
    dig,
    is_owned_by,
    is_terminating,
    label,
    name_of,
    uid_of,
)
from mpiflow.backends.kubernetes.logs import saved_log
from mpiflow.backends.kubernetes.training_runs.intake import Prepare
from mpiflow.backends.kubernetes.training_runs.spec import job_digest, render_run
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.errors import BadInput, Conflict, KeyConflict, MpiflowError, Unavailable
from mpiflow.job import MPIJob
from mpiflow.model import requests
from mpiflow.model.record import Record
from mpiflow.model.requests import Claim, Request
from mpiflow.model.status import Phase

HOLDS_LABEL = "mpiflow.dev/holds"
_MIGRATED = "mpiflow.dev/migrated"
"""On a TrainingRun that was made for a ConfigMap, and so must never be started as a new run."""


def find(api: Api, run: str) -> Object | None:
    item = api.get(CONFIG_MAP, run)
    return item if item and label(item, HOLDS_LABEL) == "record" and not is_terminating(item) else None


def parse(config_map: Object) -> Record:
    """The record as it goes on. Raises `BadInput` if it is damaged."""
    run = name_of(config_map)
    remedy = f"Remove the run with `kubectl delete configmap {run}`; what is in its checkpoint store stays."
    try:
        record = Record.parse(dig(config_map, "data", "record") or "", run, remedy)
    except MpiflowError as error:
        raise BadInput(str(error)) from error
    if record.id != run or not record.history:
        raise BadInput(f"The record of the run {run} is damaged. {remedy}")
    if (webhook := record.job.webhook) and webhook.env and record.phase != Phase.SUCCEEDED:
        warning = (
            f"The webhook is not told of this run's result: its URL was in ${webhook.env} of a waiting client, which "
            "the controller cannot read. Use `webhook: {secret: NAME}` for new runs."
        )
        warnings = record.warnings if record.phase.final else (warning, *record.warnings)
        record = record.changed(job=record.job.model_copy(update={"webhook": None}), warnings=warnings)
    # Its client can no longer renew the lease. Events have been emitted for its history.
    return record.changed(lease_until=None, stored_until=record.history[-1].time)


def render(record: Record, namespace: str) -> Object:
    item = render_run(record, Request(claim=Claim(record.owner, record.origin), cancel=record.cancel), namespace)
    item["metadata"]["annotations"] = {_MIGRATED: "true"}
    return item


def take_over(api: Api, item: Object, prepare: Prepare) -> Record | None:
    """The old record of this TrainingRun's name, if any, once the TrainingRun owns its objects and has its logs.

    Save it, and then call `finish`. Raises `BadInput` if the TrainingRun can neither continue it nor be a new run.
    """
    run, spec = name_of(item), item["spec"]
    made_for_it = dig(item, "metadata", "annotations", _MIGRATED) and spec.get("submission", 1) == 1
    try:
        config_map = find(api, run)
    except Forbidden as error:
        if made_for_it:
            raise Unavailable("The run is half migrated. Apply runtimes/controller/migration.yaml again.") from error
        return None
    if config_map is None:
        if made_for_it:
            raise BadInput(f"The ConfigMap {run}, which held this run, was deleted before it could be migrated.")
        return None
    record = parse(config_map).changed(uid=uid_of(item))
    if made_for_it:
        record = record.changed(job_digest=job_digest(spec) if spec["job"] == record.job.to_dict() else "")
    else:  # A submit of the same key came first. Like any other, it adopts the run or retries it.
        _check_job(record, prepare(MPIJob.from_dict(spec["job"], read_files=False)).job)
        record = record.changed(submission=0)
    try:
        _own_objects(api, record, uid_of(config_map))
        _copy_logs(api, record, uid_of(config_map))
    except Forbidden as error:
        raise Unavailable(f"The controller lacks a right: {error.message}. Apply runtimes/ again.") from error
    return record


def finish(api: Api, record: Record) -> None:
    """Delete the ConfigMap that a saved record came from, and with it those of its logs.

    A launcher of 0.1.0 reads its lease from that ConfigMap, and has none once it is gone.
    """
    if (config_map := find(api, record.id)) and parse(config_map).created == record.created:
        actions.delete_exactly(api, CONFIG_MAP, config_map)


def _check_job(record: Record, job: MPIJob) -> None:
    try:
        requests.check_changes(record, job)
    except KeyConflict as error:
        raise KeyConflict(f"{error} That run is about to be migrated, and takes this one's place.") from error


def _own_objects(api: Api, record: Record, old_owner: str) -> None:
    """The ConfigMap stays an owner until it goes, so deleting a half-migrated TrainingRun loses nothing."""
    owner = {**TRAINING_RUN.type_meta, "name": record.id, "uid": record.uid}
    for kind in (*(() if record.job.manifest else (RUNTIME,)), kind_of(record.job), JOB, NETWORK_POLICY):
        for item in api.find(kind, f"{RUN_LABEL}={record.id}", only_metadata=True):
            if not is_owned_by(item, old_owner) or is_owned_by(item, record.uid):
                continue
            owners = [*item["metadata"]["ownerReferences"], owner]
            try:
                api.patch(kind, name_of(item), {"metadata": {"uid": uid_of(item), "ownerReferences": owners}})
            except Refused as error:
                # Trainer refuses any change to a TrainJob whose runtime is gone. A finished run can do without it.
                if error.status != 404 and (isinstance(error, Forbidden) or not record.phase.final):
                    raise


def _copy_logs(api: Api, record: Record, old_owner: str) -> None:
    for attempt in record.attempts:
        log = api.get(CONFIG_MAP, saved_log.name_for(record, attempt.number))
        if not log or not is_owned_by(log, old_owner):
            continue
        if (copy := api.get(RUN_LOG, name_of(log))) and is_owned_by(copy, record.uid):
            continue
        if copy:  # A deleted TrainingRun of the same name left it.
            actions.delete_exactly(api, RUN_LOG, copy)
        try:
            api.create(RUN_LOG, saved_log.from_config_map(log, record))
        except Refused as error:
            if error.status == 409:
                raise Conflict(f"Another process is migrating the run {record.id}.") from error
            raise
