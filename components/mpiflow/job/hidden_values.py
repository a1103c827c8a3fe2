"""Hides the values of a job that may be secrets, so that it can be shown, edited and submitted again."""

import re
from collections.abc import Callable
from typing import Any

from mpiflow.job.problems import FieldPath, Mistake, Position, dotted, invalid_job

HIDDEN = "<hidden>"
_WEBHOOK = ("webhook", "url")
_HIDDEN_URL = f"https://{HIDDEN}"
_PLAIN = re.compile(r"(?i)true|false|-?\d{0,9}(\.\d{0,12})?(e[-+]?\d{1,3})?")
_SECRET_NAME = re.compile(r"(?i)token(?!s|iz)|key|secret|pass|pwd|pin(?!g|n|[_-]mem)|auth|cred|otp")

Data = dict[str, Any]


def is_plain(value: str) -> bool:
    """A short number or a boolean."""
    return bool(_PLAIN.fullmatch(value))


def suggests_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def hide(job: Data) -> tuple[Data, list[str]]:
    """The job's data, and the fields that were hidden. Of a variable, only a number or a boolean is shown."""
    hidden = []

    def change(path: FieldPath, value: Any) -> Any:
        if is_plain(str(value)) and not suggests_a_secret(str(path[-1])):
            return value
        hidden.append(dotted(path))
        return _HIDDEN_URL if path == _WEBHOOK else HIDDEN

    return _changed(job, (), change), hidden


def restore(job: Data, original: Data) -> Data:
    """Puts the original's values in place of the hidden ones. Raises `InvalidJob` for each that it lacks."""
    values: dict[FieldPath, Any] = {}
    _changed(original, (), values.setdefault)
    missing = []

    def change(path: FieldPath, value: Any) -> Any:
        if value not in (HIDDEN, _HIDDEN_URL):
            return value
        if path not in values:
            missing.append(Mistake(Position(), path, f"{HIDDEN} stands for a value of another run. Write the value."))
        return values.get(path)

    restored: Data = _changed(job, (), change)
    if missing:
        raise invalid_job(missing)
    return restored


def _changed(value: Any, path: FieldPath, change: Callable[[FieldPath, Any], Any]) -> Any:
    """An item of a list is known by its name, if it has one, so that it may move."""
    if isinstance(value, list):
        names = (item.get("name", index) if isinstance(item, dict) else index for index, item in enumerate(value))
        return [_changed(item, (*path, str(name)), change) for name, item in zip(names, value, strict=True)]
    if not isinstance(value, dict):
        return change(path, value) if value is not None and (path == _WEBHOOK or path[-2:-1] == ("env",)) else value
    if path[-2:-1] == ("env",):  # A container's variable.
        return value | ({"value": change(path, value["value"])} if "value" in value else {})
    return {key: _changed(inner, (*path, key), change) for key, inner in value.items()}
