"""Reads YAML or JSON into plain data, keeping every value as it was typed and the line that it was on.

YAML would turn `no` into False and `0755` into 493. Here each scalar remains text, and its field decides what it means.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from mpiflow.errors import InvalidJob
from mpiflow.job import command
from mpiflow.job.problems import FieldPath, Position, Problem, invalid_job
from mpiflow.job.units import quoted
from mpiflow.job.yaml_nodes import QUOTE_ADVICE, Node, compose


@dataclass
class Document:
    """Parsed data, the position of each value, and the problems that did not stop the parsing."""

    data: Any
    positions: dict[FieldPath, Position] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def parse(text: str, origin: str, at: FieldPath = ()) -> Document:
    """Reads the value for the field `at`. Stray `---` lines are ignored; text with no value gives None."""
    roots = compose(text, origin)
    return _document(_join(roots, origin), at, origin) if roots else Document(None, {at: Position(origin)})


def parse_each(text: str, origin: str) -> list[Document]:
    """Reads a file of Kubernetes objects."""
    return [_document(root, ("manifest",), origin) for root in compose(text, origin)]


def is_kubernetes_data(path: FieldPath) -> bool:
    """True where values go to the API server as they are, which needs them typed."""
    return path[:1] == ("manifest",) or (path[:1] == ("pod_patch",) and len(path) > 1)


def _document(root: Node, at: FieldPath, origin: str) -> Document:
    document = Document(None, {at: Position(origin, root.line)})
    document.data = _value(root, at, document, origin)
    return document


def is_verbatim(path: FieldPath) -> bool:
    """True for a word of the command or a variable's value, where even `null` and `[1]` are text."""
    return path[:-1] in (("command",), ("env",), ("rdma", "env"))


def _join(roots: list[Node], origin: str) -> Node:
    """Parts with `---` between them make one job. Two jobs then show as repeated keys."""
    if len(roots) == 1:
        return roots[0]
    if stray := [root for root in roots if not root.mapping]:
        raise InvalidJob(
            f"{Position(origin, stray[0].line)}: This is not part of a job. Remove it, or start it with '#'."
        )
    return Node(roots[0].line, children=[child for root in roots for child in root.children], mapping=True)


def _find_misreadings(node: Node, path: FieldPath) -> Iterator[tuple[Node, str]]:
    """Reports valid YAML that cannot be what its author meant."""
    items = node.children
    if path == ("command",):
        index = command.script_index([item.text or "" for item in items])
        script = items[index] if index else node
        if script.folded and (line := command.stray_line(script.text or "")):
            advice = "Indent all lines alike to join them, or write `|` for several commands."
            yield script, f"Under `>`, the indented line {quoted(line)} would run as a command of its own. {advice}"
        elif line := command.swallowed_line(script.folded):
            yield (
                script,
                f"Under `>`, {quoted(line)} would join the line above it, and not run. Write `|` in its place.",
            )
    if node.mapping and path[:1] != ("manifest",):
        for before, key, value in zip(items[1::2], items[2::2], items[3::2], strict=False):
            if value.gap is not None and ":" not in value.gap and key.text is not None:
                yield key, _split_by_a_comma(before, key)
    elif path in (("command",), ("mpirun_flags",)) and any(item.gap not in (None, ",") for item in items):
        for before, item in itertools.pairwise(items[1:]):
            flag = re.fullmatch("-[^=0-9]*", before.text or "") or re.match("-[^0-9.]", item.text or "")
            if item.gap == "," and before.plain and item.plain and not flag:
                yield item, _split_by_a_comma(before, item)


def _split_by_a_comma(before: Node, after: Node) -> str:
    return (
        f"Inside brackets or braces a comma ends a value, so {quoted(after.text)} is not part of "
        f"{quoted(before.text)}. "
        "Put quotes around the whole value."
    )


def _value(node: Node, path: FieldPath, document: Document, origin: str) -> Any:
    document.problems += [
        Problem(Position(origin, where.line), path, why) for where, why in _find_misreadings(node, path)
    ]
    if node.text is not None and node.plain and is_kubernetes_data(path):
        return _resolve_scalar(node.text)
    if node.text is not None:
        return None if node.null == "yes" or (node.null == "maybe" and not is_verbatim(path)) else node.text
    if node.mapping:
        members: list[tuple[Any, int, Node]] = list(_members(node, path, document, origin).values())
    else:
        members = [(index, item.line, item) for index, item in enumerate(node.children)]
    result = {}
    for step, line, child in members:
        document.positions[(*path, step)] = Position(origin, line)
        result[step] = _value(child, (*path, step), document, origin)
    return result if node.mapping else list(result.values())


def _resolve_scalar(text: str) -> Any:
    """Resolves a scalar as YAML 1.1 and kubectl do, but with no dates, base-60 numbers or infinities."""
    scalar = r"(?i)true|false|yes|no|on|off|null|~||[-+]?(?:0x[0-9a-f]{1,16}|[0-9]{1,19}(?:\.[0-9]*)?)"
    return yaml.safe_load(text) if re.fullmatch(scalar, text) else text


def _members(node: Node, path: FieldPath, document: Document, origin: str) -> dict[str, tuple[str, int, Node]]:
    """A mapping's keys, each with its line and value. Its own keys override those merged in with `<<`."""
    own: dict[str, tuple[str, int, Node]] = {}
    inherited: dict[str, tuple[str, int, Node]] = {}
    for key, value in zip(node.children[::2], node.children[1::2], strict=True):
        position, bases = Position(origin, key.line), [value] if value.mapping else value.children
        if key.text is None:
            raise invalid_job(
                [Problem(position, path, f"YAML reads this as a key made of several values. {QUOTE_ADVICE}")]
            )
        if key.text == "<<" and bases and all(base.mapping for base in bases):
            for base in bases:
                inherited = _members(base, path, document, origin) | inherited
        elif key.text in own:
            message = f"This key is repeated; line {own[key.text][1]} has it too. Keep one: a file holds one job."
            document.problems.append(Problem(position, (*path, key.text), message))
        else:
            own[key.text] = (key.text, key.line, value)
    return inherited | own
