"""The namespaces that an account may have runs in. Kubernetes has no call that lists those in which it has a right."""

from contextlib import suppress

from mpiflow.backends.kubernetes import heartbeat
from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import LEASE, NAMESPACE, Kind, dig, name_of

_PROJECT = Kind("project.openshift.io/v1", "Project", "projects", False)
"""OpenShift lists only those that the caller may see."""


def candidates(api: Api, user: str) -> set[str]:
    """The user's projects, or else all, or else those that the controller names; and a service account's own."""
    own = {user.split(":")[2]} if user.startswith("system:serviceaccount:") else set()
    for kind in (_PROJECT, NAMESPACE):
        with suppress(Refused):
            return own | {name_of(item) for item in api.find(kind, "", only_metadata=True)}
    with suppress(Refused):
        lease = api.in_namespace(heartbeat.NAMESPACE).get(LEASE, heartbeat.NAME)
        own |= set((dig(lease, "metadata", "annotations", heartbeat.SCOPE_ANNOTATION) or "").split(","))
    return own - {"", heartbeat.EVERYWHERE}
