"""Reading a Secret, for work that runs in the caller's process."""

import base64

from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.api.objects import SECRET
from mpiflow.errors import BadInput
from mpiflow_initializers.credentials import Secret


def read_secret(name: str, namespace: str) -> Secret:
    try:
        secret = Api(connect(namespace)).get(SECRET, name)
    except Forbidden:
        raise BadInput(
            f"This account may not read the Secret {name}, which holds the store's credentials. Ask an admin for: "
            f"kubectl create role read-{name} -n {namespace} --verb=get --resource=secrets --resource-name={name}, "
            "and a binding to it."
        ) from None
    if secret is None:
        raise BadInput(f"There is no Secret {name} in {namespace}. Create it, with the store's credentials.")
    return Secret(name, {key: base64.b64decode(encoded) for key, encoded in (secret.get("data") or {}).items()})
