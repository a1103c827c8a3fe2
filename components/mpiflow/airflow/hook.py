"""Builds a `Client` from Airflow's connections."""

import json
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from mpiflow.airflow.aws import aws_environment
from mpiflow.airflow.compat import BaseHook, Connection, exceptions
from mpiflow.errors import BadInput
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.locations import host_of, hub_endpoint

if TYPE_CHECKING:
    from mpiflow.client import Client

DEFAULT_KUBERNETES_CONNECTION = "kubernetes_default"
HOOK_ARGUMENTS = ("backend", "kubernetes_conn_id", "namespace", "aws_conn_id", "hub_conn_id")
_CLIENTS: WeakValueDictionary[str, "Client"] = WeakValueDictionary()
"""Those in use, by all that went into them. A triggerer's triggers share one, until the connection is edited."""
_POOL_SIZE = 4000
"""A few watches for each of a triggerer's 1,000 triggers. urllib3 logs each one that its pool has no room for."""


class MPIFlowHook(BaseHook):
    """Makes a `Client`. Nothing is looked up until `get_conn` is called.

    :param backend: `kubernetes`, or `local` for the machine that the task runs on.
    :param kubernetes_conn_id: A connection of the cncf-kubernetes provider. If the default one does not exist, the
        pod's service account is used, or else the kubeconfig.
    :param namespace: Overrides the connection's namespace.
    :param aws_conn_id: S3 credentials for staging and collecting on the Airflow worker. Pods use the job's secrets.
    :param hub_conn_id: The same for Hugging Face: the password is the token, and the host, if any, the Hub's address.
    """

    def __init__(
        self,
        backend: str = "kubernetes",
        *,
        kubernetes_conn_id: str = DEFAULT_KUBERNETES_CONNECTION,
        namespace: str | None = None,
        aws_conn_id: str | None = None,
        hub_conn_id: str | None = None,
    ) -> None:
        super().__init__()
        self.backend = backend
        self.kubernetes_conn_id = kubernetes_conn_id
        self.namespace = namespace or None
        self.aws_conn_id = aws_conn_id or None
        self.hub_conn_id = hub_conn_id or None

    def arguments(self) -> dict[str, Any]:
        """The arguments that rebuild this hook in another process. They hold no secret."""
        return {name: getattr(self, name) for name in HOOK_ARGUMENTS}

    def get_conn(self) -> "Client":
        from mpiflow.client import Client  # Not at the top: a triggerer imports this module on its event loop.

        if self.backend not in ("kubernetes", "local"):
            raise BadInput(f"backend is {self.backend!r}. Set it to 'kubernetes' or 'local'.")
        try:
            env = self.environment()
            return Client.local(env=env) if self.backend == "local" else self._kubernetes_client(env)
        except exceptions.AirflowNotFoundException as error:
            raise BadInput(f"{error}. Add it under Admin > Connections, or name another.") from None

    def environment(self) -> dict[str, str]:
        """The AWS and Hub connections, as the variables that boto3 and huggingface_hub read."""
        env: dict[str, str] = {}
        if self.aws_conn_id:
            env |= aws_environment(self.get_connection(self.aws_conn_id))
        if self.hub_conn_id:
            env |= _hub_environment(self.get_connection(self.hub_conn_id))
        return env

    def _kubernetes_client(self, env: dict[str, str]) -> "Client":
        # These take seconds to import, which would slow down DAG parsing.
        from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook
        from kubernetes.client import ApiClient, Configuration
        from kubernetes.config import ConfigException

        from mpiflow.client import Client

        hook = KubernetesHook(conn_id=self.kubernetes_conn_id)
        self.namespace = self.namespace or hook.get_namespace()
        in_cluster = any(value for key, value in hook.conn_extras.items() if key.endswith("in_cluster"))

        def connect() -> Any:
            # By default the provider loads into a global, which a triggerer would share among its clusters.
            # With in_cluster it does so regardless, and there is only one such cluster.
            hook.client_configuration = own = None if in_cluster else Configuration()
            try:
                client = hook.get_conn()
            except ConfigException as error:
                raise BadInput(
                    f"The connection {self.kubernetes_conn_id} leads to no cluster ({error}). "
                    "Give it a kubeconfig, or set backend to 'local'."
                ) from None
            # Older releases of the provider fill in `own`, but make their client from the global.
            client = client if own is None or client.configuration is own else ApiClient(own)
            client.rest_client.pool_manager.connection_pool_kw["maxsize"] = _POOL_SIZE
            return client

        settings = json.dumps([self.kubernetes_conn_id, self.namespace, hook.conn_extras, env], sort_keys=True)
        client = _CLIENTS.get(settings) or Client.kubernetes(self.namespace, api_client=connect, env=env)
        return _CLIENTS.setdefault(settings, client)


def _hub_environment(connection: Connection) -> dict[str, str]:
    env = {"HF_TOKEN": connection.password} if connection.password else {}
    if host := connection.host:
        address = urlsplit(host if "://" in host else f"{connection.schema or 'https'}://{host}")
        if connection.port and not address.port:
            address = address._replace(netloc=f"{address.netloc}:{connection.port}")
        env["HF_ENDPOINT"] = address.geturl().rstrip("/")
        if not connection.password and host_of(env["HF_ENDPOINT"]) != host_of(hub_endpoint(Credentials())):
            # The worker's own token is for another Hub.
            env |= {"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    return env
