"""MLflow's model registry.

MLflow numbers the versions itself, and cannot create one on a condition. So a version carries its identity as a tag,
which is looked for before a version is created, and again afterwards. Numbers are given in order, so of two writers
the later one sees both versions, and deletes its own.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from mpiflow_initializers import manifest, mlflow_client
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.registries.version import Registered, Version

if TYPE_CHECKING:
    from mlflow import MlflowClient

_ID = "mpiflow.id"
_UPLOADS = "mpiflow-models"
"""The experiment that holds the files of models from folders."""


def register(url: str, version: Version, credentials: Credentials) -> Registered:
    timeout = 1800 if version.uri.startswith("file://") else 20  # A server answers an upload once it has stored it.
    with mlflow_client.connect(url, credentials, timeout=timeout) as client:
        if not (found := _find(client, version)):
            created = _create(client, version)
            found = _find(client, version) or [created]
        first, *others = found
        for other in others:
            with _tolerating("RESOURCE_DOES_NOT_EXIST"):
                client.delete_model_version(version.name, other.version)
    page = f"{url}/#/models/{quote(version.name)}/versions/{first.version}"
    return Registered(str(first.version), first.source, f"models:/{version.name}/{first.version}", page)


def reach(url: str, credentials: Credentials) -> None:
    """Logs in and reads, and writes nothing."""
    with mlflow_client.connect(url, credentials) as client:
        client.search_registered_models(max_results=1)


def _find(client: "MlflowClient", version: Version) -> list[Any]:
    found = client.search_model_versions(f"name = '{version.name}' AND tags.`{_ID}` = '{version.identity}'")
    return sorted(found, key=lambda each: int(each.version))


def _create(client: "MlflowClient", version: Version) -> Any:
    with _tolerating("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(version.name)
    source, run = version.uri, version.mlflow_run
    if source.startswith("file://"):
        source, run = _upload(client, version)
    tags = version.properties | ({"mpiflow.format": version.format} if version.format else {})
    tags |= {f"metric.{_tag_name(name)}": repr(value) for name, value in version.metrics.items()}
    return client.create_model_version(
        version.name, source, run, tags, version.link, version.description, await_creation_for=0
    )


def _upload(client: "MlflowClient", version: Version) -> tuple[str, str]:
    """A server takes no path on another machine as a source, so the files go into its artifact store."""
    folder = Path(version.uri.removeprefix("file://"))
    if not folder.is_dir() or manifest.of_folder(folder).digest != version.digest:
        raise BadInput(f"{folder} no longer holds the model as the run left it. `mpiflow verify` shows what changed.")
    run = client.get_run(version.mlflow_run) if version.mlflow_run else _run_for_files(client, version)
    path = f"mpiflow-model-{version.identity[:8]}"
    client.log_artifacts(run.info.run_id, str(folder), path)
    if not version.mlflow_run:
        client.set_terminated(run.info.run_id)
    return f"{run.info.artifact_uri}/{path}", run.info.run_id


def _run_for_files(client: "MlflowClient", version: Version) -> Any:
    with _tolerating("RESOURCE_ALREADY_EXISTS"):
        client.create_experiment(_UPLOADS)
    experiment = client.get_experiment_by_name(_UPLOADS)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise BadInput(f"The experiment {_UPLOADS}, which holds the files of models, was deleted. Restore it.")
    earlier = client.search_runs([experiment.experiment_id], f"tags.`{_ID}` = '{version.identity}'")
    if earlier:
        return earlier[-1]
    return client.create_run(experiment.experiment_id, tags={_ID: version.identity}, run_name=version.run)


def _tag_name(metric: str) -> str:
    """MLflow takes few characters in a name, and nothing that could be read as a path out of a folder."""
    return re.sub(r"[^\w. /-]|(?<![^/])[./]|/$", "_", metric, flags=re.ASCII)


@contextmanager
def _tolerating(code: str) -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise
