"""Whether a controller is alive for a namespace, as the Lease of its leader election shows."""

import threading
import time
from datetime import timedelta

from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import LEASE, Object, dig, parse_time
from mpiflow.errors import NoController

NAMESPACE = "mpiflow-system"
NAME = "mpiflow-controller"
SCOPE_ANNOTATION = "mpiflow.dev/namespaces"
"""The namespaces that the leader serves, with commas between them, or `*`."""
EVERYWHERE = "*"
CLOCK_SLACK = timedelta(seconds=5)
RECHECK_SECONDS = 15
FAILOVER_SECONDS = 25
"""How long after its last renewal a leader may be on its way back, or being replaced."""
RECONNECT_SECONDS = 5
"""After an outage of the API, a live leader renews within this time."""
INSTALL = "Ask an admin to install it with `kubectl apply -k runtimes`; docs/cluster.md has the steps."


class Heartbeat:
    def __init__(self, api: Api) -> None:
        self._api, self._namespace = api.in_namespace(NAMESPACE), api.namespace
        self._lock = threading.Lock()
        self._lease: Object | None = None
        self._problem: str | None = None
        self._checked = float("-inf")

    def check(self, *, patient: bool = False, max_age: float = RECHECK_SECONDS) -> None:
        """Raises `NoController`. With `patient`, it first waits for one that may be about to return."""
        began = time.monotonic()
        while problem := self._find_problem(max_age):
            waited, silence = time.monotonic() - began, self._silence()
            may_return = silence is not None and (waited < RECONNECT_SECONDS or silence < FAILOVER_SECONDS)
            if not patient or not may_return or waited > FAILOVER_SECONDS or not self._is_served():
                raise NoController(problem)
            time.sleep(max_age := 0.5)

    def _find_problem(self, max_age: float) -> str | None:
        asked = time.monotonic()
        with self._lock:
            if asked - self._checked > (min(max_age, 2) if self._problem else max_age):
                began = time.monotonic()
                try:
                    self._lease = self._api.get(LEASE, NAME)
                except Forbidden:  # The role that lets everyone read it comes with the controller.
                    self._lease = None
                self._problem, self._checked = self._judge(), began
            return self._problem

    def _judge(self) -> str | None:
        if not self._lease or (silence := self._silence()) is None:
            return f"mpiflow's controller, which drives runs, is not installed on this cluster. {INSTALL}"
        spec = self._lease["spec"]
        if not spec.get("holderIdentity") or silence > spec["leaseDurationSeconds"] + CLOCK_SLACK.total_seconds():
            return (
                f"mpiflow's controller is not running: it was last alive at {spec['renewTime'][:19].replace('T', ' ')} "
                f"UTC. Ask an admin to look at `kubectl get pods -n {NAMESPACE}`, or to install it again with "
                "`kubectl apply -k runtimes` or the site's overlay of that."
            )
        if not self._is_served():
            return (
                f"mpiflow's controller does not serve the namespace {self._namespace}. Choose another with -n, or ask "
                "an admin to add it to the controller's namespaces; docs/controller.md has the steps."
            )
        return None

    def _silence(self) -> float | None:
        renewed = parse_time(dig(self._lease, "spec", "renewTime"))
        return (self._api.now() - renewed).total_seconds() if renewed else None

    def _is_served(self) -> bool:
        scope = dig(self._lease, "metadata", "annotations", SCOPE_ANNOTATION) or ""
        return not {EVERYWHERE, self._namespace}.isdisjoint(scope.split(","))
