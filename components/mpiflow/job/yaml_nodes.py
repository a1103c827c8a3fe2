"""Reads YAML or JSON text into a tree of nodes that know their lines, within limits, and explains syntax errors."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from mpiflow.errors import InvalidJob
from mpiflow.job.problems import Position

MAX_BYTES = 256 * 1024
MAX_VALUES = 10_000
MAX_DEPTH = 20

NULLS = ("", "~", "null", "Null", "NULL")

_TOO_LARGE = f"This is over the limit of {MAX_BYTES // 1024} KiB for a job. Put long scripts and data under `code`."
_NOT_UTF8 = (
    "This is not UTF-8 text. It may be UTF-16, which Windows PowerShell's `>` writes, or a Windows code page. "
    "Save it as UTF-8; in PowerShell, use `Set-Content -Encoding utf8`."
)
QUOTE_ADVICE = "Put quotes around a value that holds ': ', '{', or ' #', or starts with one of * & ! @ % `."
_NULL_TAG = "tag:yaml.org,2002:null"
_TAGS = {None, "!", _NULL_TAG} | {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "map", "seq")}


@dataclass
class Node:
    position: Position
    text: str | None = None
    tagged_null: bool = False
    plain: bool = False
    """Written with no quotes, so that YAML may take it for a number or a boolean."""
    children: list["Node"] = field(default_factory=list)
    """A list's items, or a mapping's keys and values in turn."""
    mapping: bool = False
    folded: str = ""
    """The lines as they were typed, if under `>`."""
    gap: str | None = None
    """Inside brackets or braces, the text between the node before it and this one."""
    values: int = 1
    characters: int = 0
    depth: int = 0


def read_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), str(path))
    except IsADirectoryError:
        raise InvalidJob(f"{path} is a folder. Give the job file, such as {path / 'job.yaml'}.") from None
    except OSError as error:
        raise InvalidJob(f"Cannot read the job file {path}: {error.strerror}. Check the path.") from None


def decode(content: bytes, origin: str) -> str:
    if len(content) > MAX_BYTES:
        raise InvalidJob(f"{origin}: {_TOO_LARGE}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Position(origin, error.object.count(b"\n", 0, error.start) + 1).error(_NOT_UTF8) from None


def compose(text: str, origin: str) -> list[Node]:
    if len(text) > MAX_BYTES:
        raise InvalidJob(f"{origin}: {_TOO_LARGE}")
    text = _json_as_yaml(_without_fence(text.lstrip("\ufeff")))
    if odd := re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text):
        position = Position(origin, text.count("\n", 0, odd.start()) + 1)
        message = f"The character U+{ord(odd[0]):04X} is not text. Remove it, or check the file's name."
        # UTF-16 without a byte order mark decodes as UTF-8 with NULs in it.
        raise position.error(_NOT_UTF8 if odd[0] == "\0" else message)
    try:
        return [root for root in _Composer(text, origin).roots() if root.text != ""]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None


class _Composer:
    """Builds the tree from the parser's events, so that parsing stops as soon as a limit is exceeded."""

    def __init__(self, text: str, origin: str) -> None:
        self._events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._text, self._origin = text, origin
        self._anchors: dict[str, Node] = {}
        self._values = self._characters = 0

    def roots(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> Node:
        position = Position(self._origin, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise position.error(f"This alias names no anchor that is complete above it. {QUOTE_ADVICE}")
            return self._check_limits(self._anchors[event.anchor], position, depth)
        if event.tag not in _TAGS:
            raise position.error(f"YAML tags are not supported. {QUOTE_ADVICE}")
        if isinstance(event, yaml.ScalarEvent):
            node = self._check_limits(Node(position, event.value, characters=len(event.value)), position, depth)
            node.plain = not (event.style or event.tag)
            node.tagged_null = event.tag == _NULL_TAG
            if event.style == ">" and event.start_mark and event.end_mark:
                node.folded = self._text[event.start_mark.index : event.end_mark.index].partition("\n")[2]
        else:
            node = Node(position, mapping=isinstance(event, yaml.MappingStartEvent))
            self._check_limits(node, position, depth)
            self._fill(node, depth, flow=event.flow_style)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: Node, depth: int, *, flow: bool) -> None:
        end = None
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            child = self._node(event, depth + 1)
            if flow and end and event.start_mark and isinstance(event, yaml.ScalarEvent):
                child.gap = self._text[end.index : event.start_mark.index]
            end = event.end_mark
            node.children.append(child)
            node.values += child.values
            node.characters += child.characters
            node.depth = max(node.depth, child.depth + 1)

    def _check_limits(self, node: Node, position: Position, depth: int) -> Node:
        self._values += node.values
        self._characters += node.characters
        if depth + node.depth > MAX_DEPTH:
            raise position.error(f"This is nested over the limit of {MAX_DEPTH} levels. Check the brackets.")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES // 1024} KiB"
            raise position.error(f"With its aliases expanded, the job is over the limit of {limit}. Shorten it.")
        return node


def _without_fence(text: str) -> str:
    """Drops the Markdown fence around a job that was copied from a page or a chat."""
    fence = re.match(r"(\s*)```\w*", text)
    body = text[fence.end() :].rstrip() if fence else ""
    return fence[1] + body.removesuffix("```") if fence and body.endswith("```") else text


def _json_as_yaml(text: str) -> str:
    """YAML parsers read most JSON, but not every tab or escape in it. Lines keep their numbers."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text

    def escaped(string: re.Match[str]) -> str:
        if string[0] == "null":
            return " !!null null"
        return '"' + re.sub(r'[^ -~]|["\\]', lambda odd: f"\\U{ord(odd[0]):08x}", json.loads(string[0])) + '"'

    return re.sub(r'"(?:[^"\\]|\\.)*"|null', escaped, text).replace("\t", " ")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, origin: str) -> InvalidJob:
    lines = text.splitlines() or [""]
    unfinished = "simple key" in (error.context or "") or "end of stream" in (error.problem or "")
    mark = error.context_mark if unfinished and error.context_mark else error.problem_mark
    number = min(mark.line + 1, len(lines)) if mark else 1
    if odd := _first_line(lines, "[:-]\xa0|^ *\xa0"):
        number, advice = odd, "This line has a no-break space, as web pages do. Type its spaces again."
    elif odd := _first_line(lines, r"^\s*(//|/\*)"):
        number, advice = odd, "A comment starts with '#'."
    elif re.match(r" *\t", lines[number - 1]):
        advice = "Indent with spaces; YAML allows no tabs there."
    elif "flow" in (error.context or "") and error.context_mark:
        advice = (
            f"Check the commas, and that the bracket on line {error.context_mark.line + 1} is closed. {QUOTE_ADVICE}"
        )
    else:
        advice = f"Check the indentation, and that a colon and a space follow each key. {QUOTE_ADVICE}"
    return Position(origin, number).error(f"This is not valid YAML or JSON ({error.problem}). {advice}")


def _first_line(lines: list[str], pattern: str) -> int | None:
    return next((number for number, line in enumerate(lines, 1) if re.search(pattern, line)), None)
