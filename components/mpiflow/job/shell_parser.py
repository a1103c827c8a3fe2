"""Parses a shell script into statements, pipelines and commands, each with its offsets in the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^]]*\])?\+?=")

_MAX_DEPTH = 50
_GAP = re.compile(r"(?:[ \t\r]|\\\n|(?P<continuation>\\[ \t]+\n?)|#[^\n]*)*")
_OPERATOR = re.compile(r"&&|\|\||\|&?|;;&?|;&?|&(?!>)|\n|\((?!\()|\)")
_REDIRECTION = re.compile(r"(?:\d*|&)(?:<<<|<<-?|<>|>[>|]|[<>](?!\()&?)[ \t]*")
_END_OF_WORD = re.compile(r"[ \t\r\n;&|()<>]|\\[ \t]+[-\n]")
_GROUP = re.compile(r"""\$[({']|[`"']|[<>=@!+*?]\(""")
_CLOSERS = {"$(": ")", "${": "}", "`": "`", '"': '"', "$'": "'", "'": "'", "(": ")"}
_ENDINGS = {"", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&"}


class Unreadable(ValueError):
    """The script is not valid, or uses syntax that this parser does not support."""


class Token(NamedTuple):
    text: str
    start: int
    end: int
    kind: str = "word"
    """Or `operator` or `redirection`."""


@dataclass
class Command:
    """`kind` is `simple`, `function`, `(`, or the word that starts another compound command."""

    kind: str
    start: int
    end: int = 0
    words: list[Token] = field(default_factory=list)
    header: list[Token] = field(default_factory=list)
    """The first part of a `for`, `select` or `case`, or the whole of a `[[`."""
    redirections: list[Token] = field(default_factory=list)
    conditions: list["Statement"] = field(default_factory=list)
    body: list["Statement"] = field(default_factory=list)


@dataclass
class Pipeline:
    start: int
    commands: list[Command]
    negated: bool = False
    followed_by: str = ""
    """`&&`, `||`, or nothing at the end of its statement."""


@dataclass
class Statement:
    pipelines: list[Pipeline]
    background: Token | None = None


@dataclass
class Script:
    statements: list[Statement]
    joins: list[tuple[int, int]]
    """Spans to replace with a space: a backslash whose newline YAML has folded, or the newline before a flag."""
    tokens: list[Token]


def parse(text: str) -> Script:
    return _Parser(text).script()


def end_of_group(text: str, position: int) -> int:
    """The offset after the quote, expansion or bracket that starts at `position`."""
    opened: list[str] = []
    while position < len(text):
        inside = opened[-1] if opened else ""
        allowed = () if inside in ("'", "$'") else ("$(", "${", "`") if inside == '"' else _CLOSERS
        opener = next((each for each in allowed if text.startswith(each, position)), "")
        if inside and text[position] == _CLOSERS[inside]:
            opened.pop()
            if not opened:
                return position + 1
        elif opener and (opener, inside) != ("(", "${"):
            opened.append(opener)
            position += len(opener) - 1
        elif text[position] == "\\" and inside != "'":
            position += 1
        position += 1
    raise Unreadable(f"a {opened[0]} is not closed")


def _end_of_word(text: str, position: int) -> int:
    while position < len(text):
        if group := _GROUP.match(text, position):
            position = end_of_group(text, position + (group[0][0] not in "$`\"'"))
        elif _END_OF_WORD.match(text, position):
            break
        else:
            position += 2 if text[position] == "\\" else 1
    return min(position, len(text))


def _tokens(text: str, joins: list[tuple[int, int]]) -> Iterator[Token]:
    here_documents: list[str] = []
    position = 0
    while (gap := _GAP.match(text, position)) and (start := gap.end()) < len(text):
        if gap["continuation"]:
            joins.append(gap.span())
        if operator := _OPERATOR.match(text, start):
            position = operator.end()
            while operator[0] == "\n" and here_documents:
                body = re.compile(rf"(?ms).*?(?:^\t*{re.escape(here_documents.pop(0))}(?:\n|\Z)|\Z)")
                position = found.end() if (found := body.match(text, position)) else position
            yield Token(operator[0], start, position, "operator")
        elif redirection := _REDIRECTION.match(text, start):
            position = _end_of_word(text, redirection.end())
            if redirection[0].strip().lstrip("0123456789") in ("<<", "<<-"):
                here_documents.append(re.sub(r"""['"\\]""", "", text[redirection.end() : position]))
            yield Token(text[start:position], start, position, "redirection")
        else:
            position = end_of_group(text, start) if text[start] == "(" else _end_of_word(text, start)
            yield Token(text[start:position], start, position)
    yield Token("", len(text), len(text), "operator")


class _Parser:
    def __init__(self, text: str) -> None:
        self._joins: list[tuple[int, int]] = []
        self._tokens = list(_tokens(text, self._joins))
        self._at = self._depth = 0

    def script(self) -> Script:
        return Script(self._list(""), self._joins, self._tokens)

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def _take(self, *texts: str) -> Token | None:
        if (token := self._peek()).text not in texts:
            return None
        self._at += 1
        return token

    def _skip(self, *texts: str) -> None:
        while self._take(*texts):
            pass

    def _up_to(self, text: str) -> list[Token]:
        """Returns the tokens from the one last taken through `text`."""
        first = self._at - 1
        while not self._take(text):
            if not self._peek().text:
                raise Unreadable(f"{text} is missing")
            self._at += 1
        return self._tokens[first : self._at]

    def _list(self, closer: str | None = None) -> list[Statement]:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Unreadable("it is nested too deeply")
        statements = []
        self._skip("\n")
        while self._peek().text not in _ENDINGS:
            pipelines = [self._pipeline()]
            while operator := self._take("&&", "||"):
                pipelines[-1].followed_by = operator.text
                self._skip("\n")
                pipelines.append(self._pipeline())
            statements.append(Statement(pipelines, self._take("&")))
            self._skip(";", "\n")
        if closer is not None and not self._take(closer):
            found = self._peek().text
            raise Unreadable(f"{found} is not expected" if found else f"{closer} is missing")
        self._depth -= 1
        return statements

    def _pipeline(self) -> Pipeline:
        pipeline = Pipeline(self._peek().start, [], negated=bool(self._take("!")))
        if self._peek().text == "time" and self._peek(1).text in ("(", "{", "for", "while"):
            self._at += 1
        pipeline.commands.append(self._command())
        while self._take("|", "|&"):
            self._skip("\n")
            pipeline.commands.append(self._command())
        return pipeline

    def _command(self) -> Command:
        first = self._peek()
        command = Command(first.text, first.start)
        if self._take("(", "{"):
            command.body = self._list(")" if first.text == "(" else "}")
        elif self._take("if"):
            self._branches(command)
        elif self._take("while", "until"):
            command.conditions, command.body = self._list("do"), self._list("done")
        elif self._take("for", "select"):
            command.header = [token for token in self._up_to("do")[:-1] if token.kind == "word"]
            command.body = self._list("done")
        elif self._take("case"):
            self._cases(command)
        elif self._take("[["):
            command.header = self._up_to("]]")
        elif self._take("function") or (first.kind == "word" and self._peek(1).text == "("):
            self._at += 1
            if self._take("("):
                self._up_to(")")
            self._skip("\n")
            if self._peek().text not in ("(", "{"):
                raise Unreadable("a function has no body")
            command.kind, command.body = "function", self._command().body
        else:
            self._simple(command)
        while self._peek().kind == "redirection":
            command.redirections.append(self._peek())
            self._at += 1
        command.end = self._peek(-1).end
        return command

    def _branches(self, command: Command) -> None:
        while True:
            command.conditions += self._list("then")
            command.body += self._list()
            if not self._take("elif"):
                break
        self._take("else")
        command.body += self._list("fi")

    def _cases(self, command: Command) -> None:
        command.header = self._up_to("in")
        self._skip("\n")
        while not self._take("esac"):
            self._up_to(")")
            command.body += self._list()
            self._skip(";;", ";&", ";;&", "\n")

    def _simple(self, command: Command) -> None:
        command.kind = "simple"
        if self._peek().kind == "operator" or self._peek().text == "coproc":
            raise Unreadable(f"{self._peek().text or 'the end'} is not expected")
        while self._peek().kind != "operator" or self._join_flag_line():
            (command.words if self._peek().kind == "word" else command.redirections).append(self._peek())
            self._at += 1

    def _join_flag_line(self) -> bool:
        """Joins the next line if it starts with a dash. No program's name does, so it holds more flags."""
        ahead = 0
        while (token := self._peek(ahead)).text == "\n" and token.end == token.start + 1:
            ahead += 1
        if not (ahead and token.text.startswith("-")):
            return False
        start = self._peek(-1).end
        self._joins[:] = [*(join for join in self._joins if not start <= join[0] < token.start), (start, token.start)]
        self._at += ahead
        return True
