"""Lists the commands of a launcher's shell script, and expands their words as far as possible without running it."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mpiflow.job import shell_parser
from mpiflow.job.shell_parser import Pipeline, Statement, end_of_group

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!])?")
_QUOTED_TEXT = re.compile(r'[^\\"$`]+')
_BARE_TEXT = re.compile(r"""[^\\"'$`]+""")


class Word(NamedTuple):
    text: str
    source: str | None = None
    """The word as shell source, if its value is known only at run time."""


class Command(NamedTuple):
    """A command's words and redirections as they were typed."""

    words: list[str]
    redirections: list[str]
    conditional: bool
    """Inside a loop or a condition."""
    repeated: bool
    """Inside a loop."""
    parsed: shell_parser.Command
    pipeline: Pipeline

    def __str__(self) -> str:
        return " ".join(" ".join([*self.words, *self.redirections]).split())


def flatten(statements: list[Statement], *, conditional: bool = False, repeated: bool = False) -> Iterator[Command]:
    for pipeline in (each for statement in statements for each in statement.pipelines):
        for command in pipeline.commands:
            words = [token.text for token in command.words or command.header]
            yield Command(words, [each.text for each in command.redirections], conditional, repeated, command, pipeline)
            yield from flatten(
                [*command.conditions, *command.body],
                conditional=conditional or command.kind not in ("(", "{", "function"),
                repeated=repeated or command.kind in ("for", "while", "until", "select"),
            )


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
        elif piece[0] in "$`" or (split and not quoted and re.search(r"[*?(]|^~", piece)):
            words[-1].append(Word(piece, f'"{piece}"' if quoted else piece))
        else:
            words[-1].append(Word(piece))
    return [_join(parts) for parts in words if parts]


def shell_source(word: Word) -> str:
    return word.source or shlex.quote(word.text)


def _join(parts: list[Word]) -> Word:
    source = "".join(shell_source(part) for part in parts if part.text)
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
            position = end_of_group(typed, position)
            yield from [("''", True), *_pieces(typed[start + 1 : position - 1], True)]
        elif typed.startswith(("$(", "${", "`"), position) or (character == "'" and not quoted):
            position = end_of_group(typed, position)
            yield typed[start:position], quoted
        elif parameter := _PARAMETER.match(typed, position):
            position = parameter.end()
            yield "'$'" if parameter[0] == "$" else parameter[0], quoted
        elif text := (_QUOTED_TEXT if quoted else _BARE_TEXT).match(typed, position):
            position = text.end()
            yield f"'{text[0]}'" if quoted else text[0], quoted
