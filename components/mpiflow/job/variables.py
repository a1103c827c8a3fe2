"""The variables that a job's command and `env` refer to, as `$(NAME)`, `${NAME}` or `$NAME`."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Literal, NamedTuple

from mpiflow.job import input_names
from mpiflow.job.command import script_index
from mpiflow.job.problems import FieldPath

_FOLDERS = tuple(f"MPIFLOW_{name}" for name in ("DATASET", "MODEL", "CODE", "CHECKPOINTS", "OUTPUT", "RESUME_FROM"))
RANK_VARIABLES = frozenset(
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", *_FOLDERS}
)
"""What mpiflow sets for every rank."""

_SETTINGS = re.compile(r"MPIFLOW_(HOME|PACKAGES|MIRRORS|MPIRUN|CA_BUNDLE|HTTP_TOKEN|VOLUMES|RETRY_SECONDS|S3_\w+)")
"""mpiflow's other variables, which a user may have set for the ranks."""
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"(?P<escape>\$)?\$(?:\((?P<round>{_NAME})\)|\{{(?P<curly>{_NAME})\}}|(?P<bare>{_NAME}))")
_MENTION = re.compile(r"(?i)(?<!\$)\$(?:\((?P<round>mp[\w-]+)\)|(?P<brace>\{)?(?P<name>mp\w+)(?P<next>.?))")
_MAX_MISTAKES = 30


class Reference(NamedTuple):
    name: str
    typed: str
    known: bool = False
    """Set by mpiflow or by the job's `env`."""
    if_unset: Literal["empty", "fail", "keep"] | None = None
    """Set for a variable from the worker's environment. If None, the name is a Secret's key, or else literal text."""
    before: str = ""
    after: str = ""
    """The colons that join a search path to its old value."""


Text = list[str | Reference]


def in_command(command: Sequence[str], env: Mapping[str, str]) -> list[Text]:
    """In code, such as a script after `-c`, `$NAME` is left for the shell or the program to expand."""
    return [_parts(word, env, place) for word, place in zip(command, _places(command), strict=True)]


def in_env(env: Mapping[str, str]) -> dict[str, Text]:
    """Each variable comes after those that it refers to, since JSON and run forms keep no order."""
    texts = {name: _parts(value, env, "value", name) for name, value in env.items()}
    try:
        return {name: texts[name] for name in _sorter(texts).static_order()}
    except CycleError:
        return texts


def escaped_command(command: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The command that gives a program exactly these words."""
    return [_escaped(word, env, place) for word, place in zip(command, _places(command), strict=True)]


def escaped_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: _escaped(value, env, "value", name) for name, value in env.items()}


def _escaped(text: str, env: Mapping[str, str], where: str, own: str = "") -> str:
    return _REFERENCE.sub(lambda match: "$" * bool(_reference(match, env, where, own)) + match[0], text)


def _places(command: Sequence[str]) -> Iterator[str]:
    script = script_index(command)
    for index in range(len(command)):
        yield "script" if index == script else "code" if index and command[index - 1] in ("-c", "-e") else "word"


def mistakes(command: Sequence[str], env: Mapping[str, str], inputs: Iterable[str]) -> Iterator[tuple[FieldPath, str]]:
    folders: dict[str, str] = {}
    for key in inputs:
        name = input_names.variable(input_names.of_entry(key))
        if name in folders or name in env:
            other = f"inputs.{folders[name]}" if name in folders else f"env.{name}"
            yield ("inputs", key), f"This is ${name}, and so is {other}. Rename one of them."
        folders[name] = key
    script = script_index(command)
    texts: list[tuple[FieldPath, str, bool]] = [(("env", name), value, False) for name, value in env.items()]
    texts += [(("command",), word, index == script) for index, word in enumerate(command)]
    found = (
        (path, mistake)
        for path, text, in_script in texts
        for mention in _MENTION.finditer(text)
        if (mistake := _mistake(mention, env, list(folders), in_script=in_script))
    )
    yield from islice(found, _MAX_MISTAKES)
    try:
        _sorter(in_env(env)).prepare()
    except CycleError as error:
        cycle = error.args[1][:-1]
        yield ("env", cycle[0]), f"{' and '.join(cycle[:5])} refer to each other. Write one of them out."


def needs_a_dataset(command: Sequence[str], env: Mapping[str, str]) -> bool:
    """Whether they use $MPIFLOW_DATASET, with neither a default nor a test for when it is empty."""
    text = "\n".join([*command, *env.values()])
    copes = re.search(r"\$\{MPIFLOW_DATASET:?[-+=?]|-[nzde] +\"?\$\{?MPIFLOW_DATASET", text)
    return bool(re.search(r"(?<!\$)\$[({]?MPIFLOW_DATASET\b", text)) and not copes


def unexpanded(texts: Iterable[tuple[FieldPath, str | None]]) -> Iterator[tuple[FieldPath, str]]:
    """Reports variables in fields where they are not expanded."""
    for path, text in texts:
        if found := re.search(r"(?:^|[/:=])\$[({]?([A-Z][A-Z0-9_]+)[)}]?(?:[/:]|$)", text or ""):
            yield path, f"Variables expand only in command and env. Write out the value of ${found[1]}."


def _mistake(mention: re.Match[str], env: Mapping[str, str], inputs: list[str], *, in_script: bool) -> str | None:
    name, has_more = mention["round"] or mention["name"], mention["brace"] and mention["next"] != "}"
    is_ours = name in RANK_VARIABLES or name in inputs
    if is_ours and has_more and not in_script:
        return f"Only a shell reads this form of ${{{name}}}. Write $({name}), or give the command as one string."
    if is_ours or name in env or _SETTINGS.fullmatch(name):
        return None
    if in_script and (f"{name}=" in mention.string or (has_more and name.isupper() and not _closest_variable(name))):
        return None
    if name.upper().startswith(input_names.PREFIX):
        known = f"Its inputs are {', '.join(inputs[:10])}." if inputs else "It has none."
        return f"The job has no input for ${name}. {known} Correct the name, or add the input under inputs."
    if not (meant := _closest_variable(name)) and not name.upper().startswith("MPIFLOW_"):
        return None
    advice = f"Did you mean {meant}?" if meant else f"It sets {', '.join(_FOLDERS)}."
    return f"mpiflow sets no {name}. {advice} For a variable of your own, set it under env."


def _closest_variable(name: str) -> str | None:
    cutoff = 0.8 if name.upper().startswith("MPIFLOW") else 0.9
    return next(iter(difflib.get_close_matches(name.upper()[:40], _FOLDERS, 1, cutoff)), None)


def _sorter(texts: Mapping[str, Text]) -> TopologicalSorter[str]:
    return TopologicalSorter(
        {
            name: [part.name for part in text if isinstance(part, Reference) and part.known and part.name in texts]
            for name, text in texts.items()
        }
    )


def _parts(text: str, env: Mapping[str, str], where: str, own: str = "") -> Text:
    parts: Text = []
    position = 0
    for match in _REFERENCE.finditer(text):
        if not (reference := _reference(match, env, where, own)):
            continue
        start, end = match.span()
        if match["escape"]:
            parts.append(text[position:start] + reference.typed)
        else:
            if reference.if_unset == "empty" and text[position:start].endswith(":") and text[end : end + 1] in ":":
                reference, start = reference._replace(before=":"), start - 1
            elif reference.if_unset == "empty" and not start and text[end : end + 1] == ":":
                reference, end = reference._replace(after=":"), end + 1
            parts += [text[position:start], reference]
        position = end
    return [*filter(None, parts), text[position:]]


def _reference(match: re.Match[str], env: Mapping[str, str], where: str, own: str) -> Reference | None:
    """None for literal text, such as the `$word` of a password or a pattern."""
    name, text = match["round"] or match["curly"] or match["bare"], match.string
    reference = Reference(name, match[0].removeprefix(match["escape"] or ""))
    is_ours = name in RANK_VARIABLES or (name.startswith(input_names.PREFIX) and name not in env)
    if not match["round"] and (where == "script" or (where == "code" and not is_ours)):
        return None
    if name == own:
        return reference._replace(if_unset="empty")
    if is_ours or name in env:
        return reference._replace(known=True)
    before, after = text[max(match.start() - 1, 0) : match.start()], text[match.end() : match.end() + 1]
    stands_alone = name.isupper() and before in "=:/," and after in ":/,"
    if stands_alone and where in ("word", "value") and after == "/":
        return reference._replace(if_unset="fail")
    if stands_alone and where == "value":
        return reference._replace(if_unset="keep")
    return reference if match["round"] or stands_alone else None
