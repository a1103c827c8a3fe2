"""Leader election on a Lease, which also tells clients that a controller is alive.

It only saves work. Two controllers that overlap do no harm, since each step of a run is a compare-and-swap.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta

from mpiflow.backends.kubernetes import heartbeat
from mpiflow.backends.kubernetes.api.client import Api, ApiError
from mpiflow.backends.kubernetes.api.objects import LEASE, Object, dig, parse_time

log = logging.getLogger("mpiflow")


class Election:
    def __init__(self, api: Api, identity: str, seconds: int) -> None:
        self._api, self._identity, self._seconds = api.in_namespace(heartbeat.NAMESPACE), identity, seconds
        self.elected = threading.Event()
        self.reached_api = False
        self.last_round = time.monotonic()
        self.leading_since = 0.0
        """When the leader last began an unbroken spell in touch with the API, as a monotonic time."""
        self._valid_until = 0.0
        self._lease: Object | None = None

    @property
    def leading(self) -> bool:
        """False while the Lease cannot be renewed. The leader then pauses, and keeps what it has seen."""
        return time.monotonic() < self._valid_until

    def run(self, scope: Callable[[], Iterable[str]], stop: threading.Event) -> None:
        """Returns on `stop`, or once another has taken over from this leader. `scope` gives what it serves."""
        complaint = ""
        while not stop.is_set():
            self.last_round = time.monotonic()
            try:
                if not self._acquire(",".join(scope())) and self.elected.is_set():
                    self._valid_until = 0
                    log.warning("%s has taken over.", dig(self._lease, "spec", "holderIdentity"))
                    return
                self.reached_api, complaint = True, ""
            except ApiError as error:
                self._lease = None
                if error.status != 409 and complaint != (complaint := str(error)):
                    log.warning("The Lease %s/%s cannot be kept. %s", heartbeat.NAMESPACE, heartbeat.NAME, error)
            stop.wait(self._seconds / 7.5)
        self._release()

    def _acquire(self, scope: str) -> bool:
        began = time.monotonic()
        if not (self.leading and self._lease):
            self._lease = self._api.get(LEASE, heartbeat.NAME)
        lease = self._lease or {**LEASE.type_meta, "metadata": {"name": heartbeat.NAME}}
        spec, now = dict(lease.get("spec", {})), self._api.now()
        stamp, holder = f"{now:%Y-%m-%dT%H:%M:%S.%fZ}", spec.get("holderIdentity")
        if holder != self._identity:
            renewed = parse_time(spec.get("renewTime"))
            if holder and renewed and abs(now - renewed) < timedelta(seconds=spec.get("leaseDurationSeconds", 0)):
                return False
            spec |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": self._identity, "renewTime": stamp, "leaseDurationSeconds": self._seconds}
        annotations = lease["metadata"].get("annotations", {}) | {heartbeat.SCOPE_ANNOTATION: scope}
        body = lease | {"metadata": lease["metadata"] | {"annotations": annotations}, "spec": spec}
        self._lease = (self._api.replace if self._lease else self._api.create)(LEASE, body, tries=1)
        if not self.leading:
            self.leading_since = time.monotonic()
            log.info("%s leads.", self._identity)
        self._valid_until = began + self._seconds
        self.elected.set()
        return True

    def _release(self) -> None:
        """So that the next leader need not wait for the Lease to expire."""
        was_leading, self._valid_until = self.leading, 0
        if was_leading and self._lease:
            with suppress(ApiError):
                self._api.replace(LEASE, self._lease | {"spec": self._lease["spec"] | {"holderIdentity": ""}}, tries=1)
