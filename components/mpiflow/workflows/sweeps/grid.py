"""A sweep's grid: its values as they were typed, and the job for each combination of them. Pure."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from mpiflow.errors import BadInput, InvalidJob
from mpiflow.job import MPIJob, field_types, yaml_document
from mpiflow.job.command import as_typed, script_index
from mpiflow.job.units import quoted
from mpiflow.model.turns import SWEEP_LABEL

MAX_TRIALS = 256

Over = Mapping[str, Any] | Iterable[str] | str
"""Each field with a list of values; or settings like `env.LR=1e-4,3e-4`; or either as text, a setting on each line."""
Values = dict[str, str]
"""One combination: a value for each field."""

_FORM = "Write FIELD=VALUE,VALUE, such as env.LR=1e-4,3e-4."
_ARGUMENT = "command."
_SAME_FOR_ALL = re.compile(rf"name|labels\.{SWEEP_LABEL}|register(\..*)?")
_QUOTED_VALUE = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)')\s*(?=,|\Z)""")
_SHELL_WORD = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^)]*\)|\\.|[^\s;&|<>()'"\\])+"""


def combinations(over: Over) -> list[Values]:
    """In the order of nested loops, with the last field innermost."""
    axes: dict[str, list[str]] = {}
    for field, values in _axes(over):
        if field in axes:
            raise BadInput(f"over: {field} is given twice. Give all its values at once, with commas between them.")
        if _SAME_FOR_ALL.fullmatch(field):
            raise BadInput(f"over: {field} is the same for all of a sweep's trials. Sweep over another field.")
        if not values:
            raise BadInput(f"over: {field} has no values. {_FORM}")
        axes[field] = values
    if not axes:
        raise BadInput(f"over: There is nothing to sweep over. {_FORM}")
    if (size := math.prod(map(len, axes.values()))) > MAX_TRIALS:
        raise BadInput(
            f"over: The grid has {size:,} trials, and the limit is {MAX_TRIALS}. Give fewer values, or use Katib."
        )
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def jobs(job: MPIJob, grid: list[Values]) -> list[MPIJob]:
    """Raises for the first combination that gives no valid job, or the same job as another."""
    found: list[MPIJob] = []
    for values in grid:
        try:
            trial = _with_values(job, values)
        except InvalidJob as error:
            raise refusal(values, error) from None
        if trial in found:
            twin = described(grid[found.index(trial)])
            raise BadInput(f"over: {twin} and {described(values)} give the same job. Remove one of the values.")
        found.append(trial)
    return found


def refusal(values: Values, error: InvalidJob) -> InvalidJob:
    cause = str(error).replace("--set", "over")
    return type(error)(
        f"The trial with {described(values)} cannot run, so none was started. {cause}", problems=error.problems
    )


def described(values: Values) -> str:
    return " ".join(f"{field}={shown(value)}" for field, value in values.items())


def shown(value: str) -> str:
    """On one line."""
    return value if value.isprintable() and 0 < len(value) <= 80 else quoted(value)


def _axes(over: Over) -> Iterator[tuple[str, list[str]]]:
    if isinstance(over, str):
        text = over.removeprefix("\ufeff")
        is_yaml = re.match(r"\s*(\{|[^\s=]+:(\s|$))", text)
        over = _parse_yaml(text) if is_yaml else [line for line in text.splitlines() if line.strip()]
    if isinstance(over, Mapping):
        for field, values in over.items():
            if isinstance(values, Mapping):
                raise BadInput(f"over: {field} needs a list of values. Name a nested field with dots, as in env.LR.")
            if isinstance(values, str) or not isinstance(values, Iterable):
                yield str(field), _split(str(field), _text(values))
            else:
                yield str(field), [_text(value) for value in values]
        return
    for setting in over:
        field, equals, text = str(setting).partition("=")
        if not equals or not field.strip():
            raise BadInput(f"over: {quoted(setting)} names no field and values. {_FORM}")
        yield field.strip(), _split(field.strip(), text)


def _parse_yaml(text: str) -> Mapping[str, Any]:
    read = yaml_document.parse(text, "over")
    if read.problems or not isinstance(read.data, Mapping):
        cause = f" {read.problems[0].message}" if read.problems else ""
        raise BadInput(f"over: Give each field once, with a list, as in {{env.LR: [1e-4, 3e-4]}}.{cause}")
    return read.data


def _text(value: object) -> str:
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    try:
        return "null" if value is None else field_types.text(value)
    except ValueError as error:
        raise BadInput(f"over: {error}") from None


def _split(field: str, text: str) -> list[str]:
    """Splits at each comma that is neither inside brackets nor in a quoted value."""
    values, start = [], 0
    while start <= len(text) and text.strip():
        if match := _QUOTED_VALUE.match(text, start):
            value, end = match[1] or match[2] or "", match.end()
        else:
            end = _end_of_value(field, text, start)
            if not (value := text[start:end].strip()):
                raise BadInput(f'over: {field} has a comma too many. Remove it, or write "" for an empty value.')
            if value[0] in "\"'\u201c\u2018":
                raise BadInput(f"over: {field} has {quoted(value)}. Put straight quotes around the whole of a value.")
        values.append(value)
        start = end + 1
    return values


def _end_of_value(field: str, text: str, start: int) -> int:
    depth = 0
    for at in range(start, len(text)):
        if text[at] == "," and not depth:
            return at
        depth = max(depth + (text[at] in "([{") - (text[at] in ")]}"), 0)
    if depth:
        raise BadInput(f"over: A bracket in {field} is not closed. Close it, or put quotes around the value.")
    return len(text)


def _with_values(job: MPIJob, values: Values) -> MPIJob:
    arguments = {field.removeprefix(_ARGUMENT): it for field, it in values.items() if field.startswith(_ARGUMENT)}
    job = job.with_overrides(f"{field}={it}" for field, it in values.items() if not field.startswith(_ARGUMENT))
    if not arguments:
        return job
    # Not as a new command, which would take out what a launch line has filled in.
    command, launch = list(job.command), job.translated_from
    for name, value in arguments.items():
        command = _with_argument(command, name, value)
        launch = launch and launch.model_copy(update={"line": _in_script(launch.line, name, value)[0]})
    return MPIJob.from_dict(job.model_copy(update={"command": tuple(command), "translated_from": launch}).to_dict())


def _with_argument(command: list[str], name: str, value: str) -> list[str]:
    """Replaces the value in `--name VALUE`, `--name=VALUE` or `name=VALUE`."""
    words, script, found = list(command), script_index(command), 0
    for at, word in enumerate(command):
        if at == script:
            words[at], count = _in_script(word, name, value)
            found += count
        elif word.startswith(f"{name}="):
            words[at], found = f"{name}={value}", found + 1
        elif word == name and name.startswith("-") and at + 1 < len(command) and command[at + 1][:2] != "--":
            words[at + 1], found = value, found + 1
    if found == 1:
        return words
    if not found:
        example = f"{name} VALUE" if name.startswith("-") else f"{name}=VALUE"
        raise BadInput(
            f"over: The command has no `{example}` to replace: {quoted(as_typed(command))}. "
            "Name the argument as the command spells it, such as command.--lr, or add it there with any value."
        )
    raise BadInput(f"over: The command has {name} {found} times. Write $(NAME) for its value, and sweep over env.NAME.")


def _in_script(script: str, name: str, value: str) -> tuple[str, int]:
    gap = r"=|(?:[ \t]|\\\n)+(?!--)" if name.startswith("-") else "="
    pattern = rf"(?m)^[ \t]*#.*|(?<!\S)(?P<name>{re.escape(name)}(?:{gap})){_SHELL_WORD}"
    count = sum(bool(match["name"]) for match in re.finditer(pattern, script))
    return re.sub(pattern, lambda it: it["name"] + shlex.quote(value) if it["name"] else it[0], script), count
