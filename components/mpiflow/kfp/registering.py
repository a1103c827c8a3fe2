"""The step that registers a run's model."""

from typing import NamedTuple

from kfp.dsl import Model, Output

from mpiflow.client import Client
from mpiflow.kfp import artifacts
from mpiflow.kfp.runtime import log, step
from mpiflow.report.status import registration_text


class RegisterOutputs(NamedTuple):
    version: str
    reference: str
    model_uri: str
    digest: str


@step()
def register_model(
    client: Client,
    run: str,
    registered_model: Output[Model],
    to: str = "",
    kind: str = "",
    name: str = "",
    secret: str = "",
) -> RegisterOutputs:
    """Makes a succeeded run's model a version in a model registry. A retry finds the same version.

    Args:
        run: The run's name.
        to: The registry's address. Default: as in the run's last try, or else its job.
        kind: kubeflow or mlflow.
        name: The model's name in the registry. Default: the job's.
        secret: The Secret that holds the registry's login.
        registered_model: Points at the model, and names its version.
    """
    found = client.get(run)
    done = found.register(to, kind=kind, name=name, secret=secret, on_log=log)
    log(f"{found.id} is {registration_text(done)}.")
    record = found.record()
    details = artifacts.store_access(record) | artifacts.registration_details(done)
    artifacts.set_reference(registered_model, record.collection.model, digest=done.digest, run=found.id, **details)
    return RegisterOutputs(done.version or "", done.reference or "", done.uri or "", done.digest or "")
