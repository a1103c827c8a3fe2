"""The client of Kubeflow's Model Registry, made from an address and a Secret."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.retries import Transient
from mpiflow_initializers.server_login import PATIENCE, Login, http_failure, network_failure, trusted_certificates

if TYPE_CHECKING:
    from model_registry.core import ModelRegistryAPIClient

TIMEOUT = 30
R = TypeVar("R")
Work = Callable[["ModelRegistryAPIClient"], Awaitable[R]]


def call(url: str, credentials: Credentials, work: Work[R]) -> R:
    """Raises `Transient` for a fault that may pass, and otherwise `BadInput`."""
    try:
        from aiohttp import ClientError
        from mr_openapi import ApiException, Configuration
    except ImportError:
        raise BadInput("Its client is not installed. Install mpiflow with its `model-registry` extra.") from None
    login = Login.of(credentials, "MODEL_REGISTRY")
    if login.username:
        raise BadInput("Kubeflow's Model Registry takes no password. Put a `token` in the Secret.")
    with trusted_certificates(credentials) as certificates:
        # Not `ModelRegistry`, which guesses a port, and would send a pod's own token to any address.
        settings = Configuration(host=url, access_token=login.token or None, ssl_ca_cert=certificates)
        try:
            return asyncio.run(asyncio.wait_for(_connected(settings, work), TIMEOUT))
        except ApiException as error:
            raise http_failure(url, error.status or 500, login.hidden_in(_message(error.body))) from None
        except (ClientError, OSError) as error:
            raise network_failure(url, error) from None
        except BadInput:
            raise
        except ValueError:
            raise Transient(
                f"{url} does not answer as a Model Registry does. Is it a sign-in page?", PATIENCE
            ) from None


async def _connected(settings: Any, work: Work[R]) -> R:
    """A release of the client knows one version of the API, and a site's server may have only the other."""
    from model_registry.core import ModelRegistryAPIClient
    from mr_openapi import ApiClient, ModelRegistryServiceApi
    from mr_openapi.exceptions import NotFoundException

    class AtVersion(ApiClient):  # type: ignore[misc]
        version = "v1"

        def param_serialize(self, method: str, resource_path: str, **request: Any) -> Any:
            path = re.sub(r"(?<=^/api/model_registry/)\w+", self.version, resource_path)
            return super().param_serialize(method, path, **request)

    async with AtVersion(settings) as connection:
        service = ModelRegistryServiceApi(connection)
        try:
            await service.get_registered_models(page_size="1")
        except NotFoundException:
            connection.version = "v1alpha3"
            await service.get_registered_models(page_size="1")

        class Client(ModelRegistryAPIClient):  # type: ignore[misc]
            @asynccontextmanager
            async def get_client(self) -> AsyncIterator[Any]:
                yield service

        return await work(Client(settings))


def _message(body: str | None) -> str:
    with suppress(ValueError, TypeError, KeyError):
        return str(json.loads(body or "")["message"])
    return ""
