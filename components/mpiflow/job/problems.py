"""Error messages for an invalid job. Each gives the file and line, the field, and what to write instead."""

import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mpiflow.errors import InvalidJob, Problem
from mpiflow.job.units import quoted

FieldPath = tuple[str | int, ...]

_MAX_SHOWN = 30
_UNKNOWN = ("extra_forbidden", "invalid_key")
_SYNONYMS = {
    "workers": ("nodes", "num_nodes", "nnodes", "replicas", "num_workers", "n_workers", "instances"),
    "slots_per_worker": ("slots", "np", "nproc", "nproc_per_node", "num_proc_per_node", "ranks", "processes"),
    "command": ("cmd", "args", "entrypoint", "script", "run"),
    "env": ("environment", "envs", "env_vars", "variables"),
    "dataset": ("data", "input"),
    "inputs": ("datasets", "channels"),
    "checkpoints": ("output", "outputs"),
    "max_restarts": ("retries", "max_retries", "restarts", "backoff_limit"),
    "timeout": ("deadline", "time_limit", "walltime", "active_deadline_seconds"),
    "pull_secrets": ("image_pull_secrets",),
    "memory": ("mem", "ram"),
    "cpu": ("cpus", "cores"),
    "gpus": ("gpu", "num_gpus", "nvidia.com/gpu"),
    "uri": ("url", "path", "from", "source", "storage_uri"),
    "to": ("uri", "url", "path", "dest", "destination"),
    "mount": ("mount_path", "path"),
    "pvc": ("claim", "claim_name", "persistent_volume_claim"),
}
_ADVICE = {
    "namespace": "Choose the namespace when submitting, as in `mpiflow run -n NAMESPACE`.",
    "limits": "Write cpu, memory and gpus directly under resources.",
    "requests": "Write cpu, memory and gpus directly under resources.",
}
_EXAMPLES = {"name": "name: my-job", "command": "command: [python, train.py]", "mount": "mount: /data"}


class Position(NamedTuple):
    """Where a value was written: a file and its line, or an option."""

    origin: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.origin}:{self.line}" if self.line else self.origin

    def error(self, message: str, field: FieldPath = ()) -> InvalidJob:
        return invalid_job([Mistake(self, field, message)])


class Mistake(NamedTuple):
    """A problem, and where it was written."""

    position: Position
    field: FieldPath
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (str(self.position), dotted(self.field), self.message)))

    def problem(self) -> Problem:
        """With no field, only the position says where the problem is."""
        return Problem(dotted(self.field), self.message if self.field else str(self))


def dotted(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{_printable(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def problem_in(text: str) -> Problem:
    """The problem in a message that may start with its field, as `volumes[0]: There is no claim` does."""
    found = re.match(r"([a-z_]+(?:\.\w+|\[\d+\])*): ", text)
    return Problem(found[1], text[found.end() :]) if found else Problem("", text)


def invalid_job(mistakes: Iterable[Mistake]) -> InvalidJob:
    problems = {str(mistake): mistake.problem() for mistake in sorted(mistakes, key=lambda mistake: mistake.position)}
    lines = list(problems)[:_MAX_SHOWN]
    if len(problems) > 1:
        rest = [f"and {len(problems) - _MAX_SHOWN} more."] if len(problems) > _MAX_SHOWN else []
        lines = [f"The job has {len(problems)} problems:", *lines, *rest]
    return InvalidJob("\n  ".join(lines), problems=problems.values())


def explain(
    error: ValidationError, model: type[BaseModel], positions: Mapping[FieldPath, Position]
) -> Iterator[Mistake]:
    """One problem for each of pydantic's errors, except those that are caused by another."""
    details = [detail for detail in error.errors() if detail["type"] != "default_factory_not_called"]
    unknown = [detail["loc"] for detail in details if detail["type"] in _UNKNOWN]
    misspelt = {_closest_field(model, path) for path in unknown[:_MAX_SHOWN]}
    without_suggestion = set(unknown[_MAX_SHOWN:])  # Finding a suggestion is slow.
    for detail in details:
        path = tuple(step for step in detail["loc"] if step != "[key]")
        if detail["type"] != "missing" or path not in misspelt:
            message = "Unknown key." if path in without_suggestion else _message(detail, model, path)
            yield Mistake(position_of(path, positions), path, message)


def position_of(path: FieldPath, positions: Mapping[FieldPath, Position]) -> Position:
    return next((positions[path[:end]] for end in range(len(path), -1, -1) if path[:end] in positions), Position())


def section_at(model: type[BaseModel], path: FieldPath) -> type[BaseModel] | None:
    """The section at a path, or None if a plain value belongs there."""
    if not path:
        return model
    if isinstance(path[0], int):
        return section_at(model, path[1:])
    field = model.model_fields.get(path[0])
    if field and typing.get_origin(field.annotation) is dict:  # Sections by name, such as `inputs`.
        item = typing.get_args(field.annotation)[1]
        return (
            section_at(item, path[2:]) if path[1:] and isinstance(item, type) and issubclass(item, BaseModel) else None
        )
    kinds = (field.annotation, *typing.get_args(field.annotation)) if field else ()
    inner = [kind for kind in kinds if not typing.get_origin(kind) and isinstance(kind, type)]
    return next((section_at(kind, path[1:]) for kind in inner if issubclass(kind, BaseModel)), None)


def _message(detail: ErrorDetails, model: type[BaseModel], path: FieldPath) -> str:
    context, value = detail.get("ctx", {}), detail["input"]
    match detail["type"]:
        case "value_error":
            return str(context["error"])
        case "extra_forbidden" | "invalid_key":
            return f"Unknown key. {_suggestion(model, path)}"
        case "missing":
            return f"This is required. Add it, as in `{_EXAMPLES.get(str(path[-1]), f'{path[-1]}: ...')}`."
        case "greater_than_equal":
            return f"This must be at least {context['ge']}."
        case "less_than":
            return f"This must be below {context['lt']}."
        case "literal_error":
            return f"{quoted(value)} is not a choice here. Use {context['expected']}."
        case "bool_parsing" | "bool_type":
            return f"{quoted(value)} is neither true nor false. Write one of those."
        case "tuple_type":
            return "This must be a list, such as [a, b]."
        case "dict_type":
            return "This must be a set of keys, such as {KEY: value}. A space follows each colon."
        case "model_type":
            keys = ", ".join((section_at(model, path) or model).model_fields)
            return f"This must be a set of keys, each with a space after its colon. It takes {keys}."
    return f"{detail['msg']}."


def _suggestion(model: type[BaseModel], path: FieldPath) -> str:
    key, meant = str(path[-1]), _closest_field(model, path)
    if key != key.lstrip():
        return "It is indented with a character that only looks like a space. Type the spaces again."
    if key in _ADVICE:
        return _ADVICE[key]
    if meant is None:
        return f"The keys here are {', '.join((section_at(model, path[:-1]) or model).model_fields)}."
    if meant[:-1] == path[:-1]:
        return f"Did you mean {meant[-1]}?"
    where = f"under {dotted(meant[:-1])}" if meant[:-1] else "at the top level"
    return f"Did you mean {dotted(meant)}? Write {meant[-1]} {where}."


def _closest_field(model: type[BaseModel], path: FieldPath) -> FieldPath | None:
    """The field that an unknown key most likely stands for: in its own section first, then anywhere."""
    key = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", str(path[-1]).strip()).lower()
    nearby = {name: (*path[:-1], name) for name in (section_at(model, path[:-1]) or model).model_fields}
    anywhere: dict[str, FieldPath] = {name: (name,) for name in model.model_fields}
    for name in model.model_fields:
        for inner in getattr(section_at(model, (name,)), "model_fields", ()):
            anywhere.setdefault(inner, (name, inner))
            anywhere[f"{name}.{inner}"] = (name, inner)
    names = [key, *(name for name, others in _SYNONYMS.items() if key in others)]
    for fields, candidates in (
        (nearby, names),
        (nearby, difflib.get_close_matches(key, nearby, cutoff=0.8)),
        (anywhere, names),
        (nearby, difflib.get_close_matches(key, nearby, cutoff=0.65)),
        (anywhere, difflib.get_close_matches(key, anywhere, cutoff=0.8)),
    ):
        if found := [fields[name] for name in candidates if name in fields]:
            return found[0]
    return None


def _printable(key: str) -> str:
    return key if key.isprintable() and 0 < len(key) <= 60 else quoted(key)
