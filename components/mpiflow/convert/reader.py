"""Reads a manifest or a request key by key, so that the keys that were never read can be reported."""

import copy
from collections.abc import Iterator
from typing import Any

from mpiflow.errors import BadInput
from mpiflow.job import field_types


class Reader:
    """A copy of one mapping. Each method removes what it returns."""

    def __init__(self, data: object, path: str = "") -> None:
        if not isinstance(data, dict | None):
            raise BadInput(f"{path} must be a set of keys. Check its indentation.")
        self.path = path
        self._data: dict[str, Any] = {key: copy.deepcopy(v) for key, v in (data or {}).items() if v is not None}
        self._children: list[Reader] = []

    def __bool__(self) -> bool:
        return bool(self._data)

    def at(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def take(self, key: str, default: Any = None) -> Any:
        return self._data.pop(key, default)

    def text(self, key: str) -> str:
        return _text(self.take(key), self.at(key))

    def count(self, key: str, default: int) -> int:
        value = str(self.take(key, default))
        if not (value.isdecimal() and len(value) < 10):
            raise BadInput(f"{self.at(key)} must be a whole number, such as 2.")
        return int(value)

    def items(self, key: str) -> list[Any]:
        if not isinstance(value := self.take(key, []), list):
            raise BadInput(f"{self.at(key)} must be a list, such as [a, b].")
        return value

    def words(self, key: str) -> list[str]:
        return [_text(item, f"{self.at(key)}[{index}]") for index, item in enumerate(self.items(key))]

    def section(self, key: str) -> "Reader":
        self._children.append(Reader(self.take(key), self.at(key)))
        return self._children[-1]

    def sections(self, key: str) -> list["Reader"]:
        found = [Reader(item, f"{self.at(key)}[{index}]") for index, item in enumerate(self.items(key))]
        self._children += found
        return found

    def rest(self) -> dict[str, Any]:
        rest, self._data = self._data, {}
        return rest

    def texts(self) -> dict[str, str]:
        return {key: _text(value, self.at(key)) for key, value in self.rest().items()}

    def unread(self) -> Iterator[tuple[str, Any]]:
        """The paths and values of the remaining keys, including those of nested readers."""
        yield from ((self.at(key), value) for key, value in self._data.items() if value not in ({}, []))
        for child in self._children:
            yield from child.unread()


def _text(value: object, path: str) -> str:
    try:
        return field_types.text(value)
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
