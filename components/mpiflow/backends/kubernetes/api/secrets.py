"""Reading a Secret, for work that runs in the caller's process."""

import base64

from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.api.objects import SECRET
from mpiflow.errors import BadInput


def read_secret(name: str, namespace: str) -> dict[str, str]:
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
    values = {}
    for key, encoded in (secret.get("data") or {}).items():
        try:
            values[key] = base64.b64decode(encoded).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BadInput(
                f"The key {key} of the Secret {name} is not UTF-8 text. Save its value as UTF-8, or remove the key."
            ) from None
    return values
