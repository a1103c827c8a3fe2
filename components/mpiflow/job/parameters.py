"""A job's parameters: its variables, its command's arguments and its SageMaker hyperparameters, each by name."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from mpiflow.job import hidden_values
from mpiflow.job.command import all_words
from mpiflow.job.hidden_values import HIDDEN
from mpiflow.job.spec import MPIJob

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]{0,80})(?:=(.*))?", re.DOTALL)
_SETTING = re.compile(r"\+{0,2}([A-Za-z_][\w./-]{0,80})=(.*)", re.DOTALL)
_CREDENTIAL = re.compile(
    r"[A-Za-z0-9]{20}|^(?=.*[A-Z])[A-Za-z0-9/+]{40}$|[0-9a-f]{8}(-[0-9a-f]{4}){3}-"  # Tokens and keys.
    r"|://[^/@:]*:[^/@]*@|hooks\.slack|webhook\.office|://[^?]*\?.*=|(?i:bearer\s|(token|secret|passw[a-z]*|key)['\"]?\s*[=:])"
)


class Parameter(NamedTuple):
    value: str
    visibility: Literal["always", "if named", "never"]
    """Nothing tells a variable's text from a password, so that is shown only to someone who asks for it by name."""

    def shown(self, *, named: bool = False) -> str:
        return self.value if self.visibility == "always" or (named and self.visibility != "never") else HIDDEN


def parameters(job: MPIJob) -> dict[str, Parameter]:
    """Named like `LR`, `--lr`, `optim.lr` for `optim.lr=0.1`, and `arg1` for the first word after the program."""
    found = {name: _parameter(name, value, hidden_values.is_plain(value)) for name, value in job.env.items()}
    for name, parameter in _arguments(job.command).items():
        found[f"{name}=" if name in job.env else name] = parameter
    for name, value in job.sagemaker.hyperparameters.items() if job.sagemaker else ():
        found[f"--{name}"] = _parameter(name, value, _is_one_word(value))
    return found


def matches(name: str, asked: str) -> bool:
    """`lr` stands for `--lr` and `LR`, and `env.LR` for `LR`."""
    return _loosely(name) == _loosely(asked.removeprefix("env."))


def differing(jobs: Sequence[dict[str, Parameter]]) -> list[str]:
    names = dict.fromkeys(name for own in jobs for name in own)
    return [name for name in names if any(own.get(name) != jobs[0].get(name) for own in jobs)]


def without_secrets(job: MPIJob) -> dict[str, Any]:
    """The job's data as `hidden_values.hide` gives it, and with no secret left in its command either."""
    data = hidden_values.hide(job.model_dump(mode="json"))[0]
    values = (each.value for each in parameters(job).values() if each.visibility == "never")
    secrets = {part for value in values for part in (value, *value.split(",")) if part}
    if not secrets:
        return data
    longest_first = sorted(secrets, key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, longest_first))})(?![\w.])")

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return pattern.sub(HIDDEN, value) if isinstance(value, str) else value

    return data | {field: cleaned(data[field]) for field in ("command", "translated_from", "sagemaker")}


@lru_cache(256)
def _arguments(command: tuple[str, ...]) -> dict[str, Parameter]:
    """The values of a name that is repeated are joined by commas."""
    found: dict[str, Parameter] = {}
    for name, value in _named(all_words(command)):
        new = Parameter("true", "always") if value is None else _parameter(name, value, _is_one_word(value))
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
        if not match or _CREDENTIAL.search(match[1]):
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


def _parameter(name: str, value: str, harmless: bool) -> Parameter:
    if hidden_values.suggests_a_secret(name) or _CREDENTIAL.search(value[:2000]):
        return Parameter(value, "never")
    return Parameter(value, "always" if harmless else "if named")


def _is_one_word(value: str) -> bool:
    return len(value) <= 200 and len(value.split()) <= 1


def _loosely(name: str) -> str:
    return name.strip("-=").replace("-", "_").lower()
