"""Finds the line that starts the ranks in a launcher's command, and what the script around it sets up."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from mpiflow.convert import shell
from mpiflow.convert.shell import Word
from mpiflow.errors import BadInput
from mpiflow.job.shell_parser import Unreadable, parse
from mpiflow.job.units import quoted

_LAUNCHER = re.compile(r"(?:\S*/)?(?:(?:mpirun|mpiexec)(?:\.(?:hydra|openmpi|mpich))?|orterun|prterun|horovodrun)")
_SHELL = re.compile(r"(?:\S*/)?(?:ba|da|z|k|a)?sh")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_NOT_WRAPPERS = {"echo", "printf", "which", "type", "command", "ls", "test", "[", "[["}


@dataclass
class LaunchLine:
    """`words` start with the launcher's program. `env` is its environment, and `folder` its working folder."""

    env: dict[str, Word]
    folder: str = ""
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
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        flag = next((at for at, each in enumerate(rest[:-1]) if re.fullmatch("-[a-z]*c[a-z]*", each.text)), None)
        if _LAUNCHER.fullmatch(word.text) and rest and rest[0].text not in ("--version", "-V", "--help"):
            if line.words:
                raise BadInput(
                    "The launcher starts ranks more than once. Keep one mpirun line, and convert each alone."
                )
            _read_prefix(words[:index], line)
            line.words = words[index:]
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
        if assignment := _ASSIGNMENT.fullmatch(word.text):
            line.env[assignment[1]] = Word(assignment[2], word.source)
        elif word.text != "env":
            others.append(word.text)
    line.left_out += [" ".join(others)] if others else []


def _read_script(script: str, line: LaunchLine) -> bool:
    variables = dict(line.env)
    found = False
    for command in shell.flatten(parse(script).statements):
        typed = list(dropwhile(lambda word: word in ("exec", "time"), command.words))
        known = {name: word.text for name, word in variables.items() if not word.source}
        words = [word for each in typed for word in shell.expand(each, known, split=not _ASSIGNMENT.fullmatch(each))]
        exported = typed[:1] == ["export"]
        settings = words[exported:]
        if not line.words and settings and (exported or all(map(_ASSIGNMENT.fullmatch, typed))):
            for word in settings:
                name, equals, value = word.text.partition("=")
                if equals:  # Inside a loop or a condition, the value is known only at run time.
                    variables[name] = Word(value, word.text if command.conditional else word.source)
                if name in variables and (exported or name in line.env):
                    line.env[name] = variables[name]
            if command.conditional or any(word.source for word in settings):
                line.left_out.append(str(command))
        elif not (line.words or command.conditional) and len(words) == 2 and typed[0] == "cd" and not words[1].source:
            line.folder = posixpath.join(line.folder, words[1].text)
        elif _read_command(words, line):
            found = True
            line.left_out += command.redirections
            if command.conditional:
                line.left_out.append("the loop or condition around mpirun")
        elif words or command.redirections:
            line.left_out.append(str(command))
    return found
