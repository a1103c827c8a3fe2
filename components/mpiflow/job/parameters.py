"""A job's parameters: its variables, its command's arguments and its SageMaker hyperparameters, each by name."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from mpiflow.job import credentials_in_text, hidden_values
from mpiflow.job.command import all_words
from mpiflow.job.hidden_values import HIDDEN
from mpiflow.job.spec import MPIJob

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]{0,80})(?:=(.*))?", re.DOTALL)
_SETTING = re.compile(r"\+{0,2}([A-Za-z_][\w./-]{0,80})=(.*)", re.DOTALL)
_OPAQUE = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])[A-Za-z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-|://[^?]*\?")
"""A hash, an ID or a signed URL, which may also be a key of a kind that is not known here."""


class Parameter(NamedTuple):
    value: str
    visibility: Literal["always", "if named", "never"]
    """Nothing tells a variable's text from a password, so that is shown only to someone who asks for it by name."""

    def shown(self, *, named: bool = False) -> str:
        return self.value if self.visibility == "always" or (named and self.visibility != "never") else HIDDEN


def parameters(job: MPIJob) -> dict[str, Parameter]:
    """Named like `LR`, `--lr`, `optim.lr` for `optim.lr=0.1`, and `arg1` for the first word after the program."""
    found = {name: _variable(name, value) for name, value in job.env.items()}
    for name, parameter in _arguments(job.command).items():
        found[f"{name}=" if name in job.env else name] = parameter
    for name, value in job.sagemaker.hyperparameters.items() if job.sagemaker else ():
        found[f"--{name}"] = _argument(name, value)
    return found


def matches(name: str, asked: str) -> bool:
    """`lr` stands for `--lr` and `LR`, and `env.LR` for `LR`."""
    return _loosely(name) == _loosely(asked.removeprefix("env."))


def differing(jobs: Sequence[dict[str, Parameter]]) -> list[str]:
    names = dict.fromkeys(name for own in jobs for name in own)
    return [name for name in names if any(own.get(name) != jobs[0].get(name) for own in jobs)]


@lru_cache(256)
def _arguments(command: tuple[str, ...]) -> dict[str, Parameter]:
    """The values of a name that is repeated are joined by commas."""
    found: dict[str, Parameter] = {}
    for name, value in _named(all_words(command)):
        new = Parameter("true", "always") if value is None else _argument(name, value)
        if old := found.get(name):
            visibility = max(old.visibility, new.visibility, key=("always", "if named", "never").index)
            new = Parameter(f"{old.value},{new.value}", visibility)
        found[name] = new
    return found


def _named(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """No program's own parser is known here, so a flag is taken to own the next word, or all the numbers after it."""
    rest, position = list(reversed(words)), 0
    while rest:
        word = rest.pop()
        match = _FLAG.fullmatch(word) or _SETTING.fullmatch(word)
        if not match or _OPAQUE.search(match[1]):
            yield f"arg{position}", word
            position += 1
        elif match[2] is not None:
            yield match[1], match[2]
        elif rest and hidden_values.suggests_a_secret(word) and not rest[-1].startswith("--"):
            yield word, rest.pop()
        elif rest and _NUMBER.fullmatch(rest[-1]):
            while rest and _NUMBER.fullmatch(rest[-1]):
                yield word, rest.pop()
        else:
            has_value = rest and not (_FLAG.fullmatch(rest[-1]) or _SETTING.fullmatch(rest[-1]))
            yield word, rest.pop() if has_value else None


@lru_cache(1024)
def _variable(name: str, value: str) -> Parameter:
    if hidden_values.suggests_a_secret(name) or _holds_a_credential(name, value):
        return Parameter(value, "never")
    return Parameter(value, "always" if hidden_values.is_plain(value) else "if named")


def _argument(name: str, value: str) -> Parameter:
    if _holds_a_credential(name, value):
        return Parameter(value, "never")
    is_a_word = len(value) <= 200 and len(value.split()) <= 1 and not _OPAQUE.search(value)
    doubtful = hidden_values.suggests_a_secret(name) and not hidden_values.is_plain(value)
    return Parameter(value, "always" if is_a_word and not doubtful else "if named")


def _holds_a_credential(name: str, value: str) -> bool:
    by_name = credentials_in_text.in_value(name, value, lambda _: "")
    return by_name != value or credentials_in_text.in_word(name, value, lambda _: "") != value


def _loosely(name: str) -> str:
    return name.strip("-=").replace("-", "_").lower()
