"""Reads a launcher's shell script far enough to find its commands and their words. Nothing is run."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mpiflow.errors import BadInput
from mpiflow.job.shell_parser import Unreadable, end_of_group

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
_GAP = re.compile(r"(?:[ \t\r]|\\\n|#[^\n]*)*")
_REDIRECTION = re.compile(r"(?:\d*|&)(?:<<<|<<-?|>>|[<>]&?)[ \t]*")
_OPENERS = ("$(", "${", "`", '"', "'", "(")


class Word(NamedTuple):
    text: str
    source: str | None = None
    """Set if only a running shell can know the word: how to write it for that shell."""


class Statement(NamedTuple):
    """One simple command, with its words and redirections as they were typed."""

    words: list[str]
    redirections: list[str]

    def __str__(self) -> str:
        return " ".join(" ".join([*self.words, *self.redirections]).split())


def statements(script: str) -> list[Statement]:
    found = [Statement([], [])]
    here_documents: list[str] = []
    position = 0
    while (position := _skip(_GAP, script, position)) < len(script):
        start = position
        if redirection := _REDIRECTION.match(script, position):
            position = _end_of_word(script, redirection.end())
            found[-1].redirections.append(script[start:position])
            if redirection[0].strip() in ("<<", "<<-"):
                here_documents.append(script[redirection.end() : position].strip("'\"\\"))
        elif script[position] in ";&|()\n":
            found.append(Statement([], []))
            position += 1
            while script[start] == "\n" and here_documents:
                body = re.compile(rf"(?ms).*?(?:^\t*{re.escape(here_documents.pop(0))}$|\Z)")
                position = _skip(body, script, position)
        else:
            position = _end_of_word(script, position)
            found[-1].words.append(script[start:position])
    return [statement for statement in found if str(statement)]


def expand(typed: str, variables: Mapping[str, str], *, split: bool = True) -> list[Word]:
    """The words that a shell makes of one, given the variables whose values are known."""
    words: list[list[Word]] = [[]]
    for piece, quoted in _pieces(typed):
        variable = _VARIABLE.fullmatch(piece)
        value = variables.get(variable[1] or variable[2]) if variable else None
        if value is not None and split and not quoted:
            for index, part in enumerate(re.split(r"\s+", value)):
                words += [[]] if index else []
                words[-1] += [Word(part)] if part else []
        elif value is not None:
            words[-1].append(Word(value))
        elif piece[0] == "'":
            words[-1].append(Word(piece[1:-1]))
        elif piece[0] in "$`" or (split and not quoted and re.search(r"[*?]|^~", piece)):
            words[-1].append(Word(piece, f'"{piece}"' if quoted else piece))
        else:
            words[-1].append(Word(piece))
    return [_joined(parts) for parts in words if parts]


def for_a_shell(word: Word) -> str:
    return word.source or shlex.quote(word.text)


def _joined(parts: list[Word]) -> Word:
    source = "".join(for_a_shell(part) for part in parts if part.text)
    return Word("".join(part.text for part in parts), source if any(part.source for part in parts) else None)


def _pieces(typed: str, quoted: bool = False) -> Iterator[tuple[str, bool]]:
    """Expansions, bare text, and literal text in single quotes; each with whether double quotes surround it."""
    position = 0
    while position < len(typed):
        start, character = position, typed[position]
        if character == "\\":
            position += 2
            escaped = typed[start + 1 : position]
            keeps_backslash = quoted and escaped not in '$`"\\'
            if escaped != "\n":
                yield f"'{typed[start:position] if keeps_backslash else escaped}'", quoted
        elif character == '"':
            position = _end_of_group(typed, position)
            yield from [("''", True), *_pieces(typed[start + 1 : position - 1], True)]
        elif typed.startswith(("$(", "${", "`"), position) or (character == "'" and not quoted):
            position = _end_of_group(typed, position)
            yield typed[start:position], quoted
        elif character == "$":
            position = _skip(re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!])?"), typed, position)
            yield typed[start:position] if position > start + 1 else "'$'", quoted
        else:
            position = _skip(re.compile(r'[^\\"$`]+' if quoted else r"""[^\\"'$`]+"""), typed, position)
            yield f"'{typed[start:position]}'" if quoted else typed[start:position], quoted


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    return match.end() if (match := pattern.match(text, position)) else position


def _end_of_word(script: str, position: int) -> int:
    while position < len(script) and script[position] not in " \t\r\n;&|()<>":
        if script.startswith(_OPENERS, position):
            position = _end_of_group(script, position)
        else:
            position += 2 if script[position] == "\\" else 1
    return position


def _end_of_group(script: str, position: int) -> int:
    try:
        return end_of_group(script, position)
    except Unreadable as error:
        raise BadInput(f"In the launcher's script, {error}. Close it.") from None
