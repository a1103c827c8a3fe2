"""Reads YAML or JSON into plain data, keeping every value as it was typed and the line that it was on.

YAML would turn `no` into False and `0755` into 493. Here each scalar stays text, and its field decides what it means.
"""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from mpiflow.errors import InvalidJob
from mpiflow.job import command
from mpiflow.job.problems import FieldPath, Place, Problem, refusal
from mpiflow.job.units import quoted

MAX_BYTES = 256 * 1024
MAX_VALUES = 10_000
MAX_DEPTH = 20

NULLS = ("", "~", "null", "Null", "NULL")

_TOO_LARGE = f"This is over the limit of {MAX_BYTES // 1024} KiB for a job. Put long scripts and data under `code`."
_NOT_UTF8 = (
    "This is not UTF-8 text. It may be UTF-16, which Windows PowerShell's `>` writes, or a Windows code page. "
    "Save it as UTF-8; in PowerShell, use `Set-Content -Encoding utf8`."
)
_QUOTE = "Put quotes around a value that holds ': ', '{', or ' #', or starts with one of * & ! @ % `."
_NULL_TAG = "tag:yaml.org,2002:null"
_TAGS = {None, "!", _NULL_TAG} | {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "map", "seq")}


@dataclass
class Document:
    """Data, where each part of it was written, and the problems that did not stop the reading."""

    data: Any
    places: dict[FieldPath, Place] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


@dataclass
class _Node:
    line: int
    text: str | None = None
    null: Literal["no", "maybe", "yes"] = "no"
    """Maybe: YAML's word for nothing, which is text in some fields."""
    plain: bool = False
    """Written with no quotes, so that YAML may take it for a number or a boolean."""
    children: list["_Node"] = field(default_factory=list)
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
        place = Place(origin, error.object.count(b"\n", 0, error.start) + 1)
        raise InvalidJob(f"{place}: {_NOT_UTF8}") from None


def parse(text: str, origin: str, at: FieldPath = ()) -> Document:
    """Reads the value for the field `at`. Stray `---` lines are passed over; text with no value gives None."""
    roots = _roots(text, origin)
    return _document(_joined(roots, origin), at, origin) if roots else Document(None, {at: Place(origin)})


def parse_each(text: str, origin: str) -> list[Document]:
    """Reads a file of Kubernetes objects."""
    return [_document(root, ("manifest",), origin) for root in _roots(text, origin)]


def is_kubernetes_data(path: FieldPath) -> bool:
    """True where values go to the API server as they are, which needs them typed."""
    return path[:1] == ("manifest",) or (path[:1] == ("pod_patch",) and len(path) > 1)


def _document(root: _Node, at: FieldPath, origin: str) -> Document:
    document = Document(None, {at: Place(origin, root.line)})
    document.data = _value(root, at, document, origin)
    return document


def _roots(text: str, origin: str) -> list[_Node]:
    if len(text) > MAX_BYTES:
        raise InvalidJob(f"{origin}: {_TOO_LARGE}")
    text = _json_as_yaml(_without_fence(text.lstrip("\ufeff")))
    if odd := re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text):
        place = Place(origin, text.count("\n", 0, odd.start()) + 1)
        message = f"The character U+{ord(odd[0]):04X} is not text. Remove it, or check the file's name."
        # UTF-16 without a byte order mark decodes as UTF-8 with NULs in it.
        raise InvalidJob(f"{place}: {_NOT_UTF8 if odd[0] == chr(0) else message}")
    try:
        return [root for root in _Composer(text, origin).roots() if root.text != ""]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None


def keeps_its_spelling(path: FieldPath) -> bool:
    """True for a word of the command or a variable's value, where even `null` and `[1]` are text."""
    return path[:-1] in (("command",), ("env",), ("rdma", "env"))


class _Composer:
    """Builds the tree from the parser's events, so that a limit is noticed before any work is spent past it."""

    def __init__(self, text: str, origin: str) -> None:
        self._events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._text, self._origin = text, origin
        self._anchors: dict[str, _Node] = {}
        self._values = self._characters = 0

    def roots(self) -> Iterator[_Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(line, f"This alias names no anchor that is complete above it. {_QUOTE}")
            return self._counted(self._anchors[event.anchor], line, depth)
        if event.tag not in _TAGS:
            raise self._refuse(line, f"YAML tags are not supported. {_QUOTE}")
        if isinstance(event, yaml.ScalarEvent):
            node = self._counted(_Node(line, event.value, characters=len(event.value)), line, depth)
            node.plain = not (event.style or event.tag)
            if event.style == ">" and event.start_mark and event.end_mark:
                node.folded = self._text[event.start_mark.index : event.end_mark.index].partition("\n")[2]
            if event.tag == _NULL_TAG:
                node.null = "yes"
            elif event.value in NULLS and node.plain:
                node.null = "maybe"
        else:
            node = self._counted(_Node(line, mapping=isinstance(event, yaml.MappingStartEvent)), line, depth)
            self._fill(node, depth, flow=event.flow_style)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: _Node, depth: int, *, flow: bool) -> None:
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

    def _counted(self, node: _Node, line: int, depth: int) -> _Node:
        self._values += node.values
        self._characters += node.characters
        if depth + node.depth > MAX_DEPTH:
            raise self._refuse(line, f"This is nested over the limit of {MAX_DEPTH} levels. Check the brackets.")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES // 1024} KiB"
            raise self._refuse(line, f"With its aliases expanded, the job is over the limit of {limit}. Shorten it.")
        return node

    def _refuse(self, line: int, message: str) -> InvalidJob:
        return refusal([Problem(Place(self._origin, line), (), message)])


def _joined(roots: list[_Node], origin: str) -> _Node:
    """Parts with `---` between them make one job. Two jobs then show as repeated keys."""
    if len(roots) == 1:
        return roots[0]
    if stray := [root for root in roots if not root.mapping]:
        raise InvalidJob(f"{Place(origin, stray[0].line)}: This is not part of a job. Remove it, or start it with '#'.")
    return _Node(roots[0].line, children=[child for root in roots for child in root.children], mapping=True)


def _misread(node: _Node, path: FieldPath) -> Iterator[tuple[_Node, str]]:
    """Valid YAML that cannot be what its author meant."""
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


def _split_by_a_comma(before: _Node, after: _Node) -> str:
    return (
        f"Inside brackets or braces a comma ends a value, so {quoted(after.text)} is not part of "
        f"{quoted(before.text)}. "
        "Put quotes around the whole value."
    )


def _value(node: _Node, path: FieldPath, document: Document, origin: str) -> Any:
    document.problems += [Problem(Place(origin, where.line), path, why) for where, why in _misread(node, path)]
    if node.text is not None and node.plain and is_kubernetes_data(path):
        return _typed(node.text)
    if node.text is not None:
        return None if node.null == "yes" or (node.null == "maybe" and not keeps_its_spelling(path)) else node.text
    if node.mapping:
        members: list[tuple[Any, int, _Node]] = list(_members(node, path, document, origin).values())
    else:
        members = [(index, item.line, item) for index, item in enumerate(node.children)]
    result = {}
    for step, line, child in members:
        document.places[(*path, step)] = Place(origin, line)
        result[step] = _value(child, (*path, step), document, origin)
    return result if node.mapping else list(result.values())


def _typed(text: str) -> Any:
    """YAML 1.1's reading, as kubectl's is, but with no dates, base-60 numbers or infinities."""
    scalar = r"(?i)true|false|yes|no|on|off|null|~||[-+]?(?:0x[0-9a-f]{1,16}|[0-9]{1,19}(?:\.[0-9]*)?)"
    return yaml.safe_load(text) if re.fullmatch(scalar, text) else text


def _members(node: _Node, path: FieldPath, document: Document, origin: str) -> dict[str, tuple[str, int, _Node]]:
    """A mapping's keys, each with its line and value, over those that `<<` brings in."""
    own: dict[str, tuple[str, int, _Node]] = {}
    inherited: dict[str, tuple[str, int, _Node]] = {}
    for key, value in zip(node.children[::2], node.children[1::2], strict=True):
        place, bases = Place(origin, key.line), [value] if value.mapping else value.children
        if key.text is None:
            raise refusal([Problem(place, path, f"YAML reads this as a key made of several values. {_QUOTE}")])
        if key.text == "<<" and bases and all(base.mapping for base in bases):
            for base in bases:
                inherited = _members(base, path, document, origin) | inherited
        elif key.text in own:
            message = f"This key is repeated; line {own[key.text][1]} has it too. Keep one: a file holds one job."
            document.problems.append(Problem(place, (*path, key.text), message))
        else:
            own[key.text] = (key.text, key.line, value)
    return inherited | own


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
        advice = f"Check the commas, and that the bracket on line {error.context_mark.line + 1} is closed. {_QUOTE}"
    else:
        advice = f"Check the indentation, and that a colon and a space follow each key. {_QUOTE}"
    return InvalidJob(f"{Place(origin, number)}: This is not valid YAML or JSON ({error.problem}). {advice}")


def _first_line(lines: list[str], pattern: str) -> int | None:
    return next((number for number, line in enumerate(lines, 1) if re.search(pattern, line)), None)
