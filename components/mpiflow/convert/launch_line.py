"""Finds the line that starts the ranks in a launcher's command, and what the script around it sets up."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise

from mpiflow.convert import arithmetic
from mpiflow.errors import BadInput
from mpiflow.job import shell_words
from mpiflow.job.launchers import programs
from mpiflow.job.launchers.scope import SETTING, Scope
from mpiflow.job.shell_parser import Unreadable, parse
from mpiflow.job.shell_words import Word
from mpiflow.job.units import quoted

_SHELL = re.compile(r"(?:\S*/)?(?:ba|da|z|k|a)?sh")
_COUNT_FLAG = re.compile(r"--?(?:np|n|c|N|num-proc|npernode|ppn|perhost|map-by)(=.*)?", re.DOTALL)
_NOT_WRAPPERS = {"echo", "printf", "which", "type", "command", "ls", "test", "[", "[["}


@dataclass
class LaunchLine:
    """`words` start with the launcher's program. `env` is its environment, and `folder` its working folder."""

    env: dict[str, Word]
    folder: str = ""
    launcher: str = ""
    words: list[Word] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    hosts: int = 0
    at_run_time: Collection[str] = ()
    """Variables that the pod has, with values from elsewhere."""


def find(
    command: Sequence[str], env: Mapping[str, str], folder: str, hosts: int, at_run_time: Collection[str] = ()
) -> LaunchLine:
    line = LaunchLine({name: Word(value) for name, value in env.items()}, folder, hosts=hosts, at_run_time=at_run_time)
    try:
        found = _read_command([Word(word) for word in command], line)
    except Unreadable as error:
        raise BadInput(f"In the launcher's script, {error}. Correct its syntax.") from None
    if not found:
        seen = f"runs {quoted(' '.join(command))}, with no mpirun" if command else "has no command, so no mpirun"
        raise BadInput(
            f"The launcher {seen}, mpiexec or horovodrun line to take a rank's command from. If a script in the image "
            "holds that line, put it in the launcher's command."
        )
    return line


def _read_command(words: list[Word], line: LaunchLine) -> bool:
    """Whether these words start the ranks, by themselves or through a shell."""
    if not words or words[0].text in _NOT_WRAPPERS:
        return False
    texts = [word.text for word in words]
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        flag = next((at for at, each in enumerate(rest[:-1]) if re.fullmatch("-[a-z]*c[a-z]*", each.text)), None)
        found = programs.at(texts, index)
        if found and found.launcher in programs.MPI and rest:
            if line.words:
                raise BadInput(
                    "The launcher starts ranks more than once. Keep one mpirun line, and convert each alone."
                )
            _read_prefix(words[:index], line)
            line.launcher, line.words = found.launcher, words[index:]
            return True
        if _SHELL.fullmatch(word.text) and flag is not None:
            _read_prefix(words[:index], line)
            line.left_out += [each.text for each in rest[flag + 2 :]]
            return _read_script(rest[flag + 1].text, line)
    return False


def _read_prefix(words: list[Word], line: LaunchLine) -> None:
    """Reads the wrappers and assignments before the program, as in `env A=1 entrypoint.sh mpirun`."""
    others = []
    for word in words:
        if assignment := SETTING.fullmatch(word.text):
            line.env[assignment[1]] = Word(assignment[2], word.source)
        elif word.text != "env":
            others.append(word.text)
    line.left_out += [" ".join(others)] if others else []


def _read_script(script: str, line: LaunchLine) -> bool:
    scope, found = Scope(line.env, line.folder), False
    for command in _commands(script):
        typed = list(dropwhile(lambda word: word in ("exec", "time"), command.words))
        bare = command._replace(words=_with_numbers(typed, scope, line))
        words = scope.words(bare)
        if not line.words and scope.follow(bare):
            line.env, line.folder = scope.env, scope.folder
            if command.conditional or any(word.source for word in words):
                line.left_out.append(str(command))
        elif _read_command(words, line):
            found = True
            line.left_out += command.redirections
            if command.conditional:
                line.left_out.append("the loop or condition around mpirun")
        elif words or command.redirections:
            line.left_out.append(str(command))
    return found


def _with_numbers(typed: list[str], scope: Scope, line: LaunchLine) -> list[str]:
    """Works out assignments and counts. A program's other arguments are left to each rank's shell."""
    if not any(mark in word for word in typed for mark in "$`"):
        return typed
    known: dict[str, str | None] = dict.fromkeys(line.at_run_time)
    known |= {name: None if word.source else word.text for name, word in scope.variables.items()}
    only_assigns = all(SETTING.fullmatch(word) or word == "export" for word in typed)
    return [
        arithmetic.fold(word, known, line.hosts)
        if only_assigns or _COUNT_FLAG.fullmatch(before) or _COUNT_FLAG.fullmatch(word)
        else word
        for before, word in pairwise(["", *typed])
    ]


def _commands(script: str) -> Iterator[shell_words.Command]:
    """`A=1 B=$A` comes as two, since each assignment sees the one before it."""
    for command in shell_words.flatten(parse(script).statements):
        if command.words and all(map(SETTING.fullmatch, command.words)):
            yield from (command._replace(words=[word]) for word in command.words)
        else:
            yield command
