"""Makes a shell command fail when a program in it fails, by adding checks between its words.

`set -eo pipefail` would miss a crash before `&&` or behind `wait`, and would fail `cmd | head` and a `grep` that finds
nothing. Not every sh has it either. The checks call the functions of shell.sh, and keep each line's number.
"""

import itertools
import re
from contextlib import suppress
from typing import NamedTuple

from mpiflow.job import shell_parser
from mpiflow.job.command import script_index
from mpiflow.job.shell_parser import ASSIGNMENT, Command, Pipeline, Statement
from mpiflow.job.spec import MAX_WORD_BYTES

PRELUDE = '. "$MPIFLOW_SHELL"; '

_TEST_COMMANDS = (
    r"(?:\[\[?|\(\(.*|test|let|expr|read|[efz]?grep|rg|diff|cmp|ls|which|type|hash|command -[vV]|pgrep|p?kill|killall"
    r"|break|continue|return|exit)(?=[\s)`]|$)"
)
"""Commands whose exit code is a test result or the script's own control flow, and not a crash."""
_MAY_FAIL = ("mkdir", "rmdir", "rm", "ulimit")
"""These fail harmlessly when an earlier attempt or another rank has done the work, or a pod does not allow it."""
_TEST = re.compile(_TEST_COMMANDS, re.DOTALL)
_CAPTURES_A_TEST = re.compile(rf"(?:\$\(|`|\|)\s*{_TEST_COMMANDS}[^|]*$")
_RANK_TEST = re.compile(r"(?:\[\[?|test) [^\n(`|]*RANK[^\n(`|]*")
_BASH_SYNTAX = re.compile(r"source|\[\[|function|pipefail|shopt|declare|pushd|\|&|&>.*|\d*<<<.*|[<>(]\(.*|\w+\+?=\(.*")


class CheckedScript(NamedTuple):
    text: str
    needs_bash: bool


def add_checks(text: str) -> CheckedScript:
    """Falls back to `set -eo pipefail` if the script cannot be parsed, or would become too long for one argument."""
    with suppress(shell_parser.Unreadable):
        script = shell_parser.parse(text)
        checked = PRELUDE + _Checks(text, script).apply()
        if len(checked.encode()) <= MAX_WORD_BYTES:
            return CheckedScript(checked, needs_bash=any(_BASH_SYNTAX.fullmatch(token.text) for token in script.tokens))
    return CheckedScript(f"set -eo pipefail; {text}", needs_bash=True)


class _Checks:
    def __init__(self, text: str, script: shell_parser.Script) -> None:
        self._text, self._script = text, script
        self._edits = [(start, end, " ") for start, end in script.joins]
        self._numbers = itertools.count(1)
        self._on = True
        words = {token.text for token in script.tokens}
        self._waits = "wait" in words
        self._harmless = 143 if words & {"trap", "kill", "pkill"} else 0
        self._reads_pipestatus = "PIPESTATUS" in text

    def apply(self) -> str:
        *leading, last = self._script.statements or [Statement([])]
        self._list(leading, "exit")
        self._statement(last, "exit", ends_the_script=True)
        self._allow_rank_test(last)
        pieces, position = [], 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._text[position:start], new]
            position = end
        return "".join(pieces) + self._text[position:]

    def _insert(self, position: int, text: str) -> None:
        self._edits.append((position, position, text))

    def _list(self, statements: list[Statement], leave: str | None) -> None:
        """`leave` is the builtin that ends the list on a failure, or None if the script tests the result itself."""
        for statement in statements:
            self._statement(statement, leave)

    def _statement(self, statement: Statement, leave: str | None, *, ends_the_script: bool = False) -> None:
        last_or = max((at for at, each in enumerate(statement.pipelines) if each.followed_by == "||"), default=-1)
        for index, pipeline in enumerate(statement.pipelines):
            handled = index <= last_or or pipeline.negated
            self._pipeline(pipeline, None if handled else leave, check=not (statement.background or ends_the_script))
        if statement.background and self._waits:
            self._insert(statement.background.end, ' mpiflow_jobs="$mpiflow_jobs $!"; ')

    def _allow_rank_test(self, statement: Statement) -> None:
        """`[ "$RANK" = 0 ] && save`, at the end of a script or a function, must not fail the other ranks."""
        first, *rest = statement.pipelines or [Pipeline(0, [])]
        if not rest or statement.background or any(each.followed_by == "||" for each in statement.pipelines):
            return
        test, last = self._text[first.start : first.commands[-1].end], rest[-1].commands[-1]
        if _RANK_TEST.fullmatch(test) and not self._is_test(last):
            self._insert(last.end, f' || {{ mpiflow_last=$?; ! {test} || (exit "$mpiflow_last"); }}')

    def _pipeline(self, pipeline: Pipeline, leave: str | None, *, check: bool) -> None:
        *leading, last = pipeline.commands
        number, leave = next(self._numbers), leave if self._on else None
        keeps_pipestatus = bool(leading) and self._reads_pipestatus
        if keeps_pipestatus and (not leave or any(map(self._is_test, pipeline.commands))):
            return
        is_test, waits = self._is_test(last), [word.text for word in last.words[:1]] == ["wait"]
        recorded = [] if is_test and leave is None else [command for command in leading if not self._is_test(command)]
        may_fail = _program(last) in _MAY_FAIL and not pipeline.followed_by
        can_crash = last.kind in ("simple", "(") and not (is_test or waits or may_fail)
        if leave and check and (can_crash or recorded or waits or (leading and not is_test)):
            line = self._text.count("\n", 0, pipeline.start) + 1
            end = f'{{ mpiflow_check {number} {line} "${{_-}}"; }} 2>/dev/null || {leave}'
            if is_test or waits:
                end = f'mpiflow_last=$?; {end}; (exit "$mpiflow_last")'
            elif keeps_pipestatus:  # Restores PIPESTATUS, which was all zeros.
                end += "; " + " | ".join(":" * len(pipeline.commands))
        else:
            end = f"{{ mpiflow_status {number}; }} 2>/dev/null" if recorded or waits else ""
        if end:
            self._insert(pipeline.commands[0].start if pipeline.negated else pipeline.start, "{ ")
        for command in pipeline.commands:
            if any(command is each for each in recorded):
                self._record_failure(command, number)
            elif leading and _program(command) == "tee":  # It must outlive a SIGTERM, for the ranks' last lines.
                self._insert(command.start, " ( trap '' TERM; ")
                self._insert(command.end, " )")
            else:
                self._inside(command, "exit" if leading else leave)
        if waits:
            self._edits.append((last.words[0].start, last.words[0].end, f"mpiflow_wait {number} {self._harmless}"))
        if end:
            self._insert(last.end, f"; {end}; }}")

    def _record_failure(self, command: Command, number: int) -> None:
        stay = "''" if _program(command) == "tee" else ":"
        self._insert(command.start, f" ( trap {stay} TERM; trap '{{ mpiflow_note {number} $?; }} 2>/dev/null' EXIT; ")
        if command.words and command.words[0].text == "exec":  # exec would discard the trap.
            self._edits.append((command.words[0].start, command.words[0].end, ""))
        self._inside(command, "exit")
        self._insert(command.end, " )")

    def _inside(self, command: Command, leave: str | None) -> None:
        words = [word.text for word in command.words]
        if words[:1] == ["set"] and (
            switch := re.search(r"(?<= )([-+])(?:[a-z]*e[a-z]*\b|o errexit)", " ".join(words))
        ):
            self._on = switch[1] == "-"
        if (index := script_index(words)) and re.fullmatch(r"""'[^']*'|"[^"$`\\]*\"""", words[index]):
            inner = add_checks(words[index][1:-1]).text.replace("'", """'"'"'""")
            self._edits.append((command.words[index].start, command.words[index].end, f"'{inner}'"))
        self._list(command.conditions, None)
        self._list(command.body, {"(": "exit", "function": "return"}.get(command.kind, leave))
        if command.kind == "function" and command.body:
            self._allow_rank_test(command.body[-1])

    def _is_test(self, command: Command) -> bool:
        words = [word.text for word in command.words]
        if command.kind != "simple":
            return command.kind == "[["
        if program := _program(command):
            return bool(_TEST.match(" ".join([program, *_from_program(words)[1:2]])))
        captures = [word for word in words if "$(" in word or "`" in word]
        return bool(words) and (not captures or bool(_CAPTURES_A_TEST.search(captures[-1])))


def _from_program(words: list[str]) -> list[str]:
    return list(itertools.dropwhile(ASSIGNMENT.match, words))


def _program(command: Command) -> str:
    words = _from_program([word.text for word in command.words])
    return re.sub("^(/usr)?/bin/", "", words[0]) if words else ""
