"""Reads YAML or JSON into plain data, keeping every value as it was typed and the line that it was on.

YAML would turn `no` into False and `0755` into 493. Here each scalar remains text, and its field decides what it means.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from mpiflow.job import command
from mpiflow.job.problems import FieldPath, Mistake, Position
from mpiflow.job.units import quoted
from mpiflow.job.yaml_nodes import NULLS, QUOTE_ADVICE, Node, compose

Members = dict[str | int, tuple[Position, Node]]


@dataclass
class Document:
    """Parsed data, the position of each value, and the problems that did not stop the parsing."""

    data: Any
    positions: dict[FieldPath, Position] = field(default_factory=dict)
    problems: list[Mistake] = field(default_factory=list)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def dump(data: Any) -> str:
    """Text of several lines, such as a script, is written as a block wherever YAML allows one."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=120)


def parse(text: str, origin: str, at: FieldPath = ()) -> Document:
    """Reads the value for the field `at`.

    Parts with `---` between them make one job, so that two jobs show as repeated keys. Text with no value gives None.
    """
    roots = compose(text, origin)
    if len(roots) < 2:
        return read(roots[0], at) if roots else Document(None, {at: Position(origin)})
    if stray := [root for root in roots if not root.mapping]:
        raise stray[0].position.error("This is not part of a job. Remove it, or start it with '#'.")
    children = [child for root in roots for child in root.children]
    return read(Node(roots[0].position, children=children, mapping=True), at)


def read(root: Node, at: FieldPath) -> Document:
    document = Document(None, {at: root.position})
    document.data = _value(root, at, document)
    return document


def is_kubernetes_data(path: FieldPath) -> bool:
    """True where values go to the API server as they are, which needs them typed."""
    return path[:1] == ("manifest",) or (path[:1] == ("pod_patch",) and len(path) > 1)


def is_verbatim(path: FieldPath) -> bool:
    """True for a word of the command or a variable's value, where even `null` and `[1]` are text."""
    return path[:-1] in (("command",), ("env",), ("rdma", "env"), ("sagemaker", "hyperparameters"))


def _find_misreadings(node: Node, path: FieldPath) -> Iterator[Mistake]:
    """Reports valid YAML that cannot be what its author meant."""
    items = node.children
    if path == ("command",):
        index = command.script_index([item.text or "" for item in items])
        script = items[index] if index else node
        if script.folded and (line := command.stray_line(script.text or "")):
            advice = "Indent all lines alike to join them, or write `|` for several commands."
            message = f"Under `>`, the indented line {quoted(line)} would run as a command of its own. {advice}"
            yield Mistake(script.position, path, message)
        elif line := command.swallowed_line(script.folded):
            message = f"Under `>`, {quoted(line)} would join the line above it, and not run. Write `|` in its place."
            yield Mistake(script.position, path, message)
    if node.mapping and path[:1] != ("manifest",):
        for before, key, value in zip(items[1::2], items[2::2], items[3::2], strict=False):
            if value.gap is not None and ":" not in value.gap and key.text is not None:
                yield _split_by_a_comma(before, key, path)
    elif path in (("command",), ("mpirun_flags",)) and any(item.gap not in (None, ",") for item in items):
        for before, item in itertools.pairwise(items[1:]):
            flag = re.fullmatch("-[^=0-9]*", before.text or "") or re.match("-[^0-9.]", item.text or "")
            if item.gap == "," and before.plain and item.plain and not flag:
                yield _split_by_a_comma(before, item, path)


def _split_by_a_comma(before: Node, after: Node, path: FieldPath) -> Mistake:
    cause = f"a comma ends a value, so {quoted(after.text)} is not part of {quoted(before.text)}"
    return Mistake(after.position, path, f"Inside brackets or braces {cause}. Put quotes around the whole value.")


def _value(node: Node, path: FieldPath, document: Document) -> Any:
    document.problems += _find_misreadings(node, path)
    if node.text is not None and node.plain and is_kubernetes_data(path):
        return _resolve_scalar(node.text)
    if node.text is not None:
        return None if node.tagged_null or (node.plain and node.text in NULLS and not is_verbatim(path)) else node.text
    if node.mapping:
        members = _members(node, path, document)
    else:
        members = {index: (item.position, item) for index, item in enumerate(node.children)}
    result = {}
    for step, (position, child) in members.items():
        document.positions[(*path, step)] = position
        result[step] = _value(child, (*path, step), document)
    return result if node.mapping else list(result.values())


def _resolve_scalar(text: str) -> Any:
    """Resolves a scalar as YAML 1.1 and kubectl do, but with no dates, base-60 numbers or infinities."""
    scalar = r"(?i)true|false|yes|no|on|off|null|~||[-+]?(?:0x[0-9a-f]{1,16}|[0-9]{1,19}(?:\.[0-9]*)?)"
    return yaml.safe_load(text) if re.fullmatch(scalar, text) else text


def _members(node: Node, path: FieldPath, document: Document) -> Members:
    """A mapping's own keys override those merged in with `<<`."""
    own: Members = {}
    inherited: Members = {}
    for key, value in zip(node.children[::2], node.children[1::2], strict=True):
        bases = [value] if value.mapping else value.children
        if key.text is None:
            raise key.position.error(f"YAML reads this as a key made of several values. {QUOTE_ADVICE}", path)
        if key.text == "<<" and bases and all(base.mapping for base in bases):
            for base in bases:
                inherited = _members(base, path, document) | inherited
        elif key.text in own:
            message = f"This key is repeated; line {own[key.text][0].line} has it too. Keep one: a file holds one job."
            document.problems.append(Mistake(key.position, (*path, key.text), message))
        else:
            own[key.text] = (key.position, value)
    return inherited | own
