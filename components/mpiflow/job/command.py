"""What one rank runs: a list of words, from a list or from one line of shell."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

_LAUNCHERS = re.compile(r"(mpirun|mpiexec)([.-]\w+)?|orterun|prterun|horovodrun|torchrun|deepspeed")
_LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_PREFIXES = {"env", "exec", "time", "nice", "nohup", "timeout", "stdbuf", "uv", "poetry", "conda", "pixi", "run"}
_KEYWORDS = {"if", "then", "else", "do", "while", "!", "{"}
_BUILTINS = {"cd", "exec", "exit", "export", "source", "set", "ulimit", "."}
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_REFERENCE = re.compile(r"\$\(([A-Z_][A-Z0-9_]*)\)")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)


def words(command: object) -> object:
    """Splits one string as a shell would. One that needs a shell, for `&&` or `$HOME`, is run by `sh -c`."""
    if not isinstance(command, str):
        return command
    line = command.strip()
    if _needs_a_shell(line):
        return ["sh", "-c", _with_shell_variables(line)]
    try:
        return shlex.split(_QUOTED.sub(_joined, line))
    except ValueError:
        raise ValueError("A quote is not closed. Close it, or write the command as a list of words.") from None


def checked(command: tuple[str, ...]) -> tuple[str, ...]:
    if not command or not command[0].strip():
        raise ValueError("This is empty. Give what one rank runs, such as [python, train.py].")
    if command[0][0] in _CURLY_QUOTES:
        raise ValueError("This starts with a curly quote, which quotes nothing. Remove it, or use a straight one.")
    for simple in _simple_commands(command):
        if launcher := _launcher(simple):
            raise ValueError(
                f"Every rank would start {launcher}, and mpiflow already starts the ranks. "
                f"Give what one rank runs{_example(simple)}, and set the number of ranks with workers and "
                "slots_per_worker. Each rank gets RANK, WORLD_SIZE, LOCAL_RANK and MASTER_ADDR."
            )
    if re.match(r"[^\s/]+\s", command[0]):
        raise ValueError("The first item holds several words. List one word in each item, or write one string.")
    return command


def _joined(quoted: re.Match[str]) -> str:
    """A backslash at the end of a line joins it to the next, except inside single quotes."""
    text = quoted[0]
    return text if text[0] == "'" else re.sub(r"(\\\\)|\\\n", r"\1", text)


def _needs_a_shell(line: str) -> bool:
    line = _REFERENCE.sub("_", line)
    bare = _QUOTED.sub("_", line)
    double_quoted = (re.sub(r"\\[^$`]", "", part) for part in _QUOTED.findall(line) if part.startswith('"'))
    first = next(iter(bare.split()), "")
    return bool(
        re.search(r"[|&;<>$`\n]|(^|\s)[~#]", bare)
        or any(re.search("[$`]", part) for part in double_quoted)
        or first in _BUILTINS
        or _ASSIGNMENT.fullmatch(first)
    )


def _with_shell_variables(script: str) -> str:
    """Lets the shell expand `$(NAME)`, so that a value stays one word and is never read as code."""

    def expanded(match: re.Match[str]) -> str:
        form = {"'": r"""'"${\1}"'""", '"': r"${\1}", "$": r'"${\1}"'}.get(match[0][0])
        return _REFERENCE.sub(form, match[0]) if form else match[0]

    return re.sub(f"{_QUOTED.pattern}|{_REFERENCE.pattern}", expanded, script, flags=re.DOTALL)


def _simple_commands(command: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command itself and, where it gives a shell a script, each command in that."""
    command = _without_prefixes(command)
    if command:
        yield command[0].split() if len(command) == 1 else command
    flags = [index for index, word in enumerate(command[:-1]) if re.fullmatch("-[a-z]*c[a-z]*", word)]
    if flags and PurePosixPath(command[0]).name in _SHELLS:
        for part in _script_parts(command[flags[0] + 1]):
            yield from _simple_commands(part)


def _script_parts(script: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    token = rf"(?<!\S)#[^\n]*|[;&|\n()]|(?:{_QUOTED.pattern}|\$\(\w+\)|[^\s;&|()])+"
    for word in re.findall(token, script.replace("\\\n", " "), re.DOTALL):
        if word in ";&|\n()":
            parts.append([])
        elif not word.startswith("#"):
            parts[-1].append(word[1:-1] if _QUOTED.fullmatch(word) and word[0] != "\\" else word)
    return parts


def _without_prefixes(command: Sequence[str]) -> Sequence[str]:
    """Passes over what only leads up to the program, as in `env A=1 timeout 1h PROGRAM`."""
    for index, word in enumerate(command):
        leads = PurePosixPath(word).name in _PREFIXES or word in _KEYWORDS or _ASSIGNMENT.fullmatch(word)
        if not leads and not (index and re.match(r"-|\d", word)):
            return command[index:]
    return ()


def _launcher(command: Sequence[str]) -> str | None:
    if not command or tuple(command[1:2]) in (("--version",), ("--help",)):
        return None
    program = PurePosixPath(command[0]).name
    if _LAUNCHERS.fullmatch(program):
        return program
    if program == "accelerate" and "launch" in command[1:2]:
        return "accelerate launch"
    if program.startswith("python") and "-m" in command[1:4]:
        return next((module for module in _LAUNCHER_MODULES if module in command[2:5]), None)
    return None


def _example(command: Sequence[str]) -> str:
    """What the launcher was to run, where that is plain to see."""
    for index, word in enumerate(command[1:], 1):
        if re.fullmatch(r"(\S*/)?python[\d.]*|[^-\s]\S*\.py", word):
            rest = ["python", *command[index:]] if word.endswith(".py") else command[index:]
            return f", such as `{' '.join(rest[:2])}{' ...' if rest[2:] else ''}`"
    return ""
