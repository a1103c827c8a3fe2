"""Finds the line that starts the ranks in a launcher's command, and what the script around it sets up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from mpiflow.errors import BadInput
from mpiflow.job import shell_words
from mpiflow.job.launchers import programs
from mpiflow.job.launchers.scope import SETTING, Scope
from mpiflow.job.shell_parser import Unreadable, parse
from mpiflow.job.shell_words import Word
from mpiflow.job.units import quoted

_SHELL = re.compile(r"(?:\S*/)?(?:ba|da|z|k|a)?sh")
_NOT_WRAPPERS = {"echo", "printf", "which", "type", "command", "ls", "test", "[", "[["}


@dataclass
class LaunchLine:
    """`words` start with the launcher's program. `env` is its environment, and `folder` its working folder."""

    env: dict[str, Word]
    folder: str = ""
    launcher: str = ""
    words: list[Word] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def find(command: Sequence[str], env: Mapping[str, str], folder: str) -> LaunchLine:
    line = LaunchLine({name: Word(value) for name, value in env.items()}, folder)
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
    for command in shell_words.flatten(parse(script).statements):
        bare = command._replace(words=list(dropwhile(lambda word: word in ("exec", "time"), command.words)))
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
