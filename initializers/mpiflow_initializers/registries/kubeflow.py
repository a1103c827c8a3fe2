"""Kubeflow's Model Registry, which is also OpenShift AI's.

A model, its version and the version's artifact are three writes, each under a name that the server keeps unique. Each
is looked up before it is made, so a later try completes what an earlier one began.

KServe's storage initializer for model-registry:// takes the artifact's URI as it is. A query, such as the `?endpoint=`
of the client's `s3_uri_from`, would become part of the key, so the URI has none.
"""

from typing import TYPE_CHECKING, Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.registries.kubeflow_client import call
from mpiflow_initializers.registries.version import Registered, Version

if TYPE_CHECKING:
    from model_registry.core import ModelRegistryAPIClient


def register(url: str, version: Version, credentials: Credentials) -> Registered:
    return call(url, credentials, lambda client: _register(client, version))


def reach(url: str, credentials: Credentials) -> None:
    """Logs in and reads, and writes nothing."""
    call(url, credentials, lambda client: client.get_registered_model_by_params("mpiflow"))


async def _register(client: "ModelRegistryAPIClient", version: Version) -> Registered:
    from model_registry.types import ModelArtifact, ModelVersion, RegisteredModel

    author = version.author or None
    model = await client.get_registered_model_by_params(version.name)
    model = model or await client.upsert_registered_model(RegisteredModel(name=version.name, owner=author))
    if model.state.value == "ARCHIVED":
        raise BadInput(f"The model {version.name} is archived, so nobody would see the version. Restore it.")
    properties: dict[str, Any] = {f"metric.{name}": value for name, value in version.metrics.items()}
    properties |= version.properties
    # A deleted run with the same key had the same name, and may have left a version of other weights.
    for name in (version.run, f"{version.run}-{version.identity[:8]}"):
        new = ModelVersion(name=name, author=author, description=version.description, custom_properties=properties)
        stored = await client.get_model_version_by_params(model.id, name)
        stored = stored or await client.upsert_model_version(new, model.id)
        if (stored.custom_properties or {}).get("mpiflow.id") == version.identity:
            break
    else:
        raise BadInput(f"{version.name} has a version {name} that is not this run's model. Give another name.")
    on_s3 = version.uri.startswith("s3://") and version.storage_secret
    wanted = ModelArtifact(
        name=version.name,
        uri=version.uri,
        model_format_name=version.format,
        storage_key=version.storage_secret if on_s3 else None,
        storage_path=version.uri.split("/", 3)[3] if on_s3 else None,
        model_source_kind="mpiflow",
        model_source_class="trainingrun",
        model_source_group=version.namespace or None,
        model_source_name=version.run,
        custom_properties={"mpiflow.digest": version.digest},
    )
    artifact = await client.get_model_artifact_by_params(version.name, stored.id)
    artifact = artifact or await client.upsert_model_version_artifact(wanted, stored.id)
    return Registered(name, artifact.uri, f"model-registry://{version.name}/{name}")
