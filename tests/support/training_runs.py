"""Made-up TrainingRuns, as the controller's watch delivers them."""

import json
import uuid

from mpiflow import MPIJob
from mpiflow.backends.kubernetes.training_runs.status import render_status
from mpiflow.model.record import Attempt, Change, Record


def made_up_record(name, phase, since, **fields):
    job = MPIJob.from_dict({"name": "fit", "command": ["train"], "resources": {"gpus": 2}, **fields})
    history, attempts = [Change(time=since, attempt=1, phase=phase)], [Attempt.new(job, 1, since)]
    return Record(id=name, key=name, job=job, created=since, history=history, attempts=attempts)


def training_run(record, namespace="ml"):
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{record.id}.{namespace}"))
    metadata = {"name": record.id, "namespace": namespace, "uid": uid, "generation": 1, "resourceVersion": "7"}
    item = {"metadata": metadata, "spec": {"job": record.job.to_dict(), "key": record.key}}
    return json.loads(json.dumps(item | {"status": render_status(item, record, record.created, settled=record.idle)}))
