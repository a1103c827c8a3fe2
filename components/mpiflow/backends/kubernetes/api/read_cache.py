"""Cached reads, so that jobs submitted at the same time share their requests."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import Kind, Object

T = TypeVar("T")


@dataclass(frozen=True)
class Reader:
    """Its results were requested no earlier than `since`, a monotonic time. Copies of it share one cache."""

    api: Api
    since: float = 0
    _locks: dict[Hashable, threading.Lock] = field(default_factory=dict, repr=False)
    _entries: dict[Hashable, tuple[float, Any]] = field(default_factory=dict, repr=False)

    def recent(self, max_age: float) -> Self:
        return replace(self, since=time.monotonic() - max_age)

    def once(self, key: Hashable, fetch: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._entries or self._entries[key][0] < self.since:
                self._entries[key] = (time.monotonic(), fetch())
            result: T = self._entries[key][1]
            return result

    def forget_before(self, moment: float) -> None:
        for key, (requested, _) in list(self._entries.items()):
            if requested < moment:
                with self._locks[key]:
                    if self._entries.get(key, (moment,))[0] < moment:
                        del self._entries[key]

    def get(self, kind: Kind, name: str) -> Object | None:
        return self.once((kind, name), lambda: self.api.get(kind, name))

    def exists(self, kind: Kind, name: str) -> bool:
        """Does not cache the object, which may be a Secret."""
        return self.once((kind, name, "exists"), lambda: self.api.get(kind, name) is not None)

    def all(self, kind: Kind) -> list[Object]:
        return self.once(kind, lambda: self.api.find(kind, ""))

    def serves(self, kind: Kind) -> bool:
        def fetch() -> set[str]:
            return {resource["name"] for resource in (self.api.read(kind.root) or {}).get("resources", ())}

        return kind.plural in self.once(kind.root, fetch)

    def kueue(self, name: str, *, namespaced: bool = False) -> Kind | None:
        """One of Kueue's kinds, in the newest version that is served. Kueue 0.14 serves only v1beta1."""
        plural = f"{name.lower()}{'es' if name.endswith('s') else 's'}"
        kinds = (Kind(f"kueue.x-k8s.io/{version}", name, plural, namespaced) for version in ("v1beta2", "v1beta1"))
        return next(filter(self.serves, kinds), None)
