"""What the checks look at: a job, and the cluster as it has been since they began."""

import re
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import Kind, Object
from mpiflow.backends.kubernetes.site import Site
from mpiflow.job import MPIJob
from mpiflow.model.check import Check

T = TypeVar("T")


class SharedReads:
    """Lets jobs that are submitted at once share their reads. Nobody gets an answer from before they asked."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    def read(self, key: Hashable, since: float, fetch: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers or self._answers[key][0] < since:
                self._answers[key] = (time.monotonic(), fetch())
            answer: T = self._answers[key][1]
            return answer


@dataclass(frozen=True)
class View:
    """The cluster, no older than this object."""

    api: Api
    shared: SharedReads
    since: float = field(default_factory=time.monotonic)

    def once(self, key: Hashable, fetch: Callable[[], T]) -> T:
        return self.shared.read(key, self.since, fetch)

    def get(self, kind: Kind, name: str) -> Object | None:
        return self.once((kind, name), lambda: self.api.get(kind, name))

    def exists(self, kind: Kind, name: str) -> bool:
        """Keeps nothing of the object, which may be a Secret."""
        return self.once((kind, name, "exists"), lambda: self.api.get(kind, name) is not None)

    def all(self, kind: Kind) -> list[Object]:
        return self.once(kind, lambda: self.api.find(kind, ""))

    def serves(self, kind: Kind) -> bool:
        def fetch() -> set[str]:
            return {resource["name"] for resource in (self.api.read(kind.root) or {}).get("resources", ())}

        return kind.plural in self.once(kind.root, fetch)

    def kueue(self, name: str, *, namespaced: bool = False) -> Kind | None:
        """One of Kueue's kinds, in the newest version that is served."""
        plural = f"{name.lower()}{'es' if name.endswith('s') else 's'}"
        kinds = (Kind(f"kueue.x-k8s.io/{version}", name, plural, namespaced) for version in ("v1beta2", "v1beta1"))
        return next(filter(self.serves, kinds), None)


@dataclass(frozen=True)
class Subject:
    """`objects` is what an attempt would send, and `helper` a staging Job; only the thorough checks have them."""

    view: View
    job: MPIJob
    site: Site
    user: str
    objects: tuple[Object, ...] = ()
    helper: Object | None = None

    @property
    def namespace(self) -> str:
        return self.view.api.namespace


def forbidden(name: str, error: Forbidden, what: str = "") -> Check:
    refused = re.search(r'cannot (\w+) resource "([^"]+)"', error.message)
    right = " ".join(refused.groups()) if refused else "read what this needs"
    return Check.not_checked(name, f"{what}{': this' if what else 'This'} account may not {right}.")
