"""Cached reads, so that jobs submitted at the same time share their requests."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import Kind, Object

T = TypeVar("T")


class ReadCache:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._locks: dict[Hashable, threading.Lock] = {}
        self._entries: dict[Hashable, tuple[float, Any]] = {}

    def reader(self, max_age: float = 0) -> "Reader":
        """A reader whose results were requested at most `max_age` seconds before this call."""
        return Reader(self.api, self, time.monotonic() - max_age)

    def read(self, key: Hashable, since: float, fetch: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._entries or self._entries[key][0] < since:
                self._entries[key] = (time.monotonic(), fetch())
            result: T = self._entries[key][1]
            return result


@dataclass(frozen=True)
class Reader:
    api: Api
    cache: ReadCache
    since: float

    def once(self, key: Hashable, fetch: Callable[[], T]) -> T:
        return self.cache.read(key, self.since, fetch)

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
