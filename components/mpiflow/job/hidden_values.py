"""Hides the values of a job that may be secrets, so that it can be shown, edited and submitted again."""

import re
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from mpiflow.job import credentials_in_text
from mpiflow.job.command import script_index
from mpiflow.job.problems import FieldPath, Mistake, Position, dotted, invalid_job

HIDDEN = "<hidden>"
COMMAND_FIELDS = ("command", "mpirun_flags", "sagemaker", "manifest", "pod_patch", "translated_from")
"""Those that hold a command or its arguments."""
_WEBHOOK = ("webhook", "url")
_HIDDEN_URL = f"https://{HIDDEN}"
_MARK = re.compile(r"__hidden_\d+__")
"""Stands for a part of a command, where a shell would misread `<hidden>`. Its number lets it move."""
_PLAIN = re.compile(r"(?i)true|false|-?\d{0,9}(\.\d{0,12})?(e[-+]?\d{1,3})?")
_SECRET_NAME = re.compile(r"(?i)token(?!s|iz)|key|secret|pass|pwd|pin(?!g|n|[_-]mem)|auth|cred|otp")

Data = dict[str, Any]
Marks = dict[tuple[str, bool], str]
"""By a credential, and by whether it is written as a shell script needs it."""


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

    plain = _changed(job, (), change)
    shown = hide_in_commands(plain)
    return shown, [*(field for field in COMMAND_FIELDS if shown.get(field) != plain.get(field)), *hidden]


def hide_in_commands(job: Data, marks: Marks | None = None) -> Data:
    """The job's data, with a mark for whatever looks like a credential in a command."""
    found = {} if marks is None else marks

    def mark(in_script: bool, secret: str) -> str:
        if _MARK.fullmatch(secret):
            return secret
        return found.setdefault((secret, in_script and _needs_quotes(secret)), f"__hidden_{len(found) + 1}__")

    def change(text: str, before: str, name: str, in_script: bool) -> str:
        if in_script:
            return credentials_in_text.in_text(text, partial(mark, True))
        if name:
            return credentials_in_text.in_value(name, text, partial(mark, False))
        return credentials_in_text.in_word(before, text, partial(mark, False))

    return job | {field: _texts_changed(job[field], (field,), change) for field in COMMAND_FIELDS if field in job}


def restore(job: Data, original: Data) -> Data:
    """Puts the original's values in place of the hidden ones. Raises `InvalidJob` for each that it lacks."""
    values: dict[FieldPath, Any] = {}
    _changed(original, (), values.setdefault)
    marks: Marks = {}
    hide_in_commands(original, marks)
    secrets = {mark: secret for secret, mark in marks.items()}
    missing = []

    def lacks(path: FieldPath, mark: str) -> None:
        missing.append(Mistake(Position(), path, f"{mark} stands for a value of another run. Write the value."))

    def change(path: FieldPath, value: Any) -> Any:
        if value not in (HIDDEN, _HIDDEN_URL):
            return value
        if path not in values:
            lacks(path, HIDDEN)
        return values.get(path)

    def unmarked(field: str, text: str, before: str, name: str, in_script: bool) -> str:
        def secret_of(match: re.Match[str]) -> str:
            secret, for_script = secrets.get(match[0], ("", False))
            # A word's value could break a script, and a script's may have been escaped.
            if not secret or (_needs_quotes(secret) and for_script != in_script):
                lacks((field,), match[0])
            return secret

        return _MARK.sub(secret_of, text)

    own = {
        field: _texts_changed(job[field], (field,), partial(unmarked, field)) for field in COMMAND_FIELDS & job.keys()
    }
    restored: Data = _changed(job | own, (), change)
    if missing:
        raise invalid_job(missing)
    return restored


def _needs_quotes(word: str) -> bool:
    return shlex.quote(word) != word


def _texts_changed(value: Any, path: FieldPath, change: Callable[[str, str, str, bool], str]) -> Any:
    """`change` gets each text, the word before it, a hyperparameter's name, and whether a shell reads it."""
    if isinstance(value, dict):
        return {
            key: inner if key == "env" else _texts_changed(inner, (*path, key), change) for key, inner in value.items()
        }
    if isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
        words = ["sh", *value] if path[-1] == "args" else list(value)
        script = script_index(words)
        if script is None and path[-1] == "args" and len(value) == 1:  # The container's `command` is `sh -c`.
            script = 1
        changed = [change(word, words[at - 1] if at else "", "", at == script) for at, word in enumerate(words)]
        return type(value)(changed[len(words) - len(value) :])
    if isinstance(value, list | tuple):
        return type(value)(_texts_changed(item, path, change) for item in value)
    if not isinstance(value, str):
        return value
    is_hyperparameter = path[-2:-1] == ("hyperparameters",)
    return change(value, "", str(path[-1]) if is_hyperparameter else "", not is_hyperparameter)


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
