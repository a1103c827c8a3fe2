"""Which cluster to talk to, and as whom. There is no default address: without a kubeconfig or a pod, it is an error."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpiflow.errors import BadInput

RELOAD_SECONDS = 600
POOL_SIZE = 100
"""Each watch holds a connection, and urllib3 logs a warning whenever it discards one from a full pool."""
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CLIENT_DEFAULT_HOST = "http://localhost"


class NoCluster(BadInput):
    """Nothing says which cluster to use."""

    code = "no-cluster"


class Connection:
    """An `ApiClient` that is recreated every few minutes and on demand, to pick up renewed credentials."""

    def __init__(self, make_client: Callable[[], Any], namespace: str) -> None:
        self.namespace = namespace
        self._make_client = make_client
        self._lock = threading.Lock()
        self._client = _with_address(make_client())
        self._made = time.monotonic()

    def client(self) -> Any:
        if time.monotonic() - self._made > RELOAD_SECONDS:
            self.reload()
        return self._client

    def reload(self) -> None:
        with self._lock:
            self._made = time.monotonic()
            with suppress(Exception):  # The kubeconfig may be half written, and the old client may still work.
                self._client = _with_address(self._make_client())


class Borrowed(Connection):
    """Another connection's client, for a namespace of its own. The `lender` may be replaced at any time."""

    def __init__(self, lender: Connection, namespace: str) -> None:
        self.lender, self.namespace = lender, namespace

    def client(self) -> Any:
        return self.lender.client()

    def reload(self) -> None:
        self.lender.reload()


def with_token(server: str, ca_file: str, token: str) -> Connection:
    """As the token's owner, whatever else this process may have."""
    from kubernetes import client

    configuration = client.Configuration()
    configuration.host, configuration.ssl_ca_cert, configuration.proxy = server, ca_file, None
    configuration.connection_pool_maxsize = POOL_SIZE
    made = client.ApiClient(configuration, "Authorization", f"Bearer {token}")
    return Connection(lambda: made, "")


def connect(
    namespace: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    api_client: Any = None,
) -> Connection:
    """Use, in this order: the caller's client, the named kubeconfig, $KUBECONFIG, ~/.kube/config, the pod's account."""
    if isinstance(api_client, Connection):
        return api_client
    if api_client is not None:
        make_client = api_client if callable(api_client) else lambda: api_client
        return Connection(make_client, namespace or _pod_namespace() or "default")
    named = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
    paths = named or "~/.kube/config"
    if any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        return Connection(lambda: _from_kubeconfig(paths, context), namespace or _context_namespace(paths, context))
    if not named and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return Connection(_from_pod, namespace or _pod_namespace() or "default")
    raise NoCluster(
        f"No Kubernetes cluster is configured: there is no kubeconfig at {paths}. Set KUBECONFIG to your cluster's "
        "kubeconfig, or run on this machine with --local (in Python, Client.local())."
    )


def _with_address(client: Any) -> Any:
    if client.configuration.host in (None, "", _CLIENT_DEFAULT_HOST):
        raise BadInput(
            "The Kubernetes client names no API server. Give the kubeconfig's cluster a `server`, or run on this "
            "machine with --local (in Python, Client.local())."
        )
    return client


def _from_kubeconfig(paths: str, context: str | None) -> Any:
    from kubernetes import client, config

    configuration = client.Configuration()
    configuration.connection_pool_maxsize = POOL_SIZE
    try:
        config.load_kube_config(paths, context, client_configuration=configuration)
    except Exception as error:  # The loader lets YAML, type and OS errors through as they are.
        raise _unusable(paths, error) from error
    return client.ApiClient(configuration)


def _context_namespace(paths: str, context: str | None) -> str:
    from kubernetes.config import kube_config

    try:
        merged = kube_config.KubeConfigMerger(paths).config
        chosen = kube_config.KubeConfigLoader(merged, active_context=context).current_context
        return str(chosen["context"].get("namespace") or "default")
    except Exception as error:
        raise _unusable(paths, error) from error


def _unusable(paths: str, error: Exception) -> BadInput:
    from kubernetes.config import ConfigException

    # A YAML error quotes the file, which holds credentials.
    cause = str(error) if isinstance(error, ConfigException | OSError) else "it is not a valid kubeconfig"
    return BadInput(
        f"The kubeconfig {paths} cannot be used: {cause.rstrip('.')}. Check it with `kubectl config get-contexts`, or "
        "run on this machine with --local."
    )


def _from_pod() -> Any:
    from kubernetes import client, config

    configuration = client.Configuration()
    configuration.connection_pool_maxsize = POOL_SIZE
    try:
        config.load_incluster_config(client_configuration=configuration)
    except config.ConfigException as error:
        raise BadInput(
            f"This pod has no usable service account token ({error}). Set automountServiceAccountToken on it, set "
            "KUBECONFIG, or run inside the pod with --local."
        ) from error
    return client.ApiClient(configuration)


def _pod_namespace() -> str | None:
    try:
        return _POD_NAMESPACE.read_text().strip()
    except OSError:
        return None
