"""Parses and checks a job's `command` and `mpirun_flags`. Each is a list of words or a string of shell."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise
from pathlib import PurePosixPath

from mpiflow.job import shell_parser
from mpiflow.job.launchers import programs

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_PREFIXES = {"env", "exec", "time", "nice", "nohup", "timeout", "stdbuf", "uv", "poetry", "conda", "pixi", "run"}
_KEYWORDS = {"if", "then", "else", "do", "while", "!", "{"}
_BUILTINS = {"cd", "exec", "exit", "export", "source", "set", "ulimit", "."}
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_REFERENCE = re.compile(r"\$\(([A-Z_][A-Z0-9_]*)\)")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)
_PLACEMENT_FLAG = re.compile(
    r"--?(np|n|c|N|H|f|host|hosts|hostfile|machinefile|default-hostfile|rankfile|app|configfile"
    r"|npernode|npersocket|pernode|ppn|perhost)(=.*)?|:"
)
_ENVIRONMENT_FLAG = re.compile(r"--?(x|env|genv|envlist|genvlist)(=.*)?")


def split(command: object) -> object:
    return split_line(command) if isinstance(command, str) else command


def split_line(text: str) -> list[str]:
    """Splits one string as a shell would. One that needs a shell, for `&&` or `$HOME`, becomes `sh -c`."""
    line = text.strip().replace("\\\r\n", "\\\n")
    line = re.sub(r"\s+\\$", "", line)  # An example's last line may go on to nothing.
    if line.startswith("$ "):  # The prompts of a pasted example.
        line = re.sub(r"(?m)^[ \t]*\$ +", "", line)
    if _needs_a_shell(line):
        return ["sh", "-c", _with_shell_variables(line)]
    return _words(_QUOTED.sub(_join, line), "command")


def as_typed(command: Sequence[str]) -> str:
    """The command as text for people."""
    if len(command) == 3 and tuple(command[:2]) == ("sh", "-c"):
        return command[2]
    return " ".join(
        word if re.fullmatch(r"[\w@%+=:,./-]+", _REFERENCE.sub("_", word)) else shlex.quote(word) for word in command
    )


def split_flags(flags: object) -> object:
    return _words(flags, "flags") if isinstance(flags, str) else flags


def _words(line: str, what: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise ValueError(f"A quote is not closed. Close it, or write the {what} as a list of words.") from None


def validate(command: tuple[str, ...]) -> tuple[str, ...]:
    if not command or not command[0].strip():
        raise ValueError("This is empty. Give what one rank runs, such as [python, train.py].")
    if command[0][0] in _CURLY_QUOTES:
        raise ValueError("This starts with a curly quote, which quotes nothing. Remove it, or use a straight one.")
    if re.match(r"[^\s/]+\s", command[0]):
        raise ValueError("The first item holds several words. List one word in each item, or write one string.")
    return command


def validate_flags(flags: tuple[str, ...]) -> tuple[str, ...]:
    if flags and not flags[0].startswith("-"):
        raise ValueError("Give only mpirun's flags, such as [--mca, pml, ucx]. What a rank runs goes in command.")
    for flag in flags:
        if _PLACEMENT_FLAG.fullmatch(flag):
            raise ValueError(f"mpiflow places the ranks itself. Remove {flag}, and set workers and slots_per_worker.")
        if _ENVIRONMENT_FLAG.fullmatch(flag):
            raise ValueError(f"Every rank gets the job's env. Remove {flag}, and put the variable there.")
        if re.match(r"-[\w-]+\s", flag):
            raise ValueError("An item holds a flag and its value. List one word in each item, or write one string.")
    return flags


def script_index(command: Sequence[str]) -> int | None:
    """The index of the script in a command such as `env A=1 bash -lc SCRIPT`."""
    for at, word in enumerate(command):
        if PurePosixPath(word).name in _SHELLS and (not at or not _without_prefixes(command[:1])):
            for index in range(at + 1, len(command) - 1):
                if re.fullmatch("-[a-z]*c[a-z]*", command[index]):
                    return index + 1 + (command[index + 1] == "--" and index + 2 < len(command))
                if command[index][:1] not in ("-", "+") and not re.fullmatch("[-+][a-z]*[oO]", command[index - 1]):
                    break
    return None


def mistakes(command: Sequence[str]) -> Iterator[str]:
    """Mistakes that would let a run succeed without training, or train several times over."""
    if found := next(filter(None, map(programs.find, simple_commands(command))), None):
        yield (
            f"Every rank would start {found.launcher}, and mpiflow already starts the ranks. It translates one "
            "launcher, and none that is inside another one or a second shell. Give the inner line as the command."
        )
    statements = _statements(command[index]) if (index := script_index(command)) else []
    if not index and (operator := next((word for word in command if word in ("&&", "||", "2>&1")), None)):
        yield f"In a list, `{operator}` is only an argument. Give the command as one string, which a shell then reads."
    if statements and statements[-1].background:
        yield "This ends with `&`, so the rank and its program would end at once. Remove the `&`, or add `wait`."


def stray_line(folded: str) -> str | None:
    """The first line that YAML's `>` did not fold because it is indented, and that the shell would run as a command."""
    for statement in _statements(folded)[1:]:
        start = statement.pipelines[0].start
        if folded[folded.rfind("\n", 0, start) + 1 : start].isspace():
            return folded[start:].partition("\n")[0]
    return None


def swallowed_line(typed: str) -> str | None:
    """The first line that YAML's `>` joins to a comment, or turns into arguments although it is a command."""
    for above, line in pairwise(typed.splitlines()):
        indents = {len(each) - len(each.lstrip()) for each in (above, line)}
        if not (above.strip() and line.strip()) or len(indents) > 1:
            continue
        with suppress(shell_parser.Unreadable):
            read = shell_parser.parse(above)
            commands = [pipeline.commands[-1] for statement in read.statements for pipeline in statement.pipelines]
            rest = above[read.tokens[-2].end :] if len(read.tokens) > 1 else above
            unterminated = above[commands[-1].start :] if commands and commands[-1].end == len(above.rstrip()) else ""
            if "#" in rest or (_WHOLE_COMMAND.match(unterminated) and _PROGRAM.match(line.strip())):
                return line.strip()
    return None


_PROGRAM = re.compile(r"(python[\d.]*|bash|sh|source|export|cd|echo|pip3?|exec)\s")
_WHOLE_COMMAND = re.compile(r"(python[\d.]*|bash|source|\.|export|cd|echo|pip3?|set|mkdir|ls)\s")
"""Unlike `env` or `timeout`, these do not run a program that their arguments name."""


def _statements(text: str) -> list[shell_parser.Statement]:
    try:
        return shell_parser.parse(text).statements
    except shell_parser.Unreadable:
        return []


def _join(quoted: re.Match[str]) -> str:
    """A backslash at the end of a line joins it to the next, except inside single quotes. YAML may have folded them."""
    text, start = quoted[0], quoted.start()
    starts_a_word = quoted.string[start - 1 : start] == " " and quoted.string[start - 2 : start] != "\\ "
    if text == "\\ " and (starts_a_word or quoted.string.startswith("-", quoted.end())):
        return " "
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


def _with_shell_variables(text: str) -> str:
    """Lets the shell expand `$(NAME)`, so that a value stays one word and is never read as code."""

    def expanded(match: re.Match[str]) -> str:
        form = {"'": r"""'"${\1}"'""", '"': r"${\1}", "$": r'"${\1}"'}.get(match[0][0])
        return _REFERENCE.sub(form, match[0]) if form else match[0]

    return re.sub(f"{_QUOTED.pattern}|{_REFERENCE.pattern}", expanded, text, flags=re.DOTALL)


def simple_commands(command: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command itself and, where it gives a shell a script, each command in that."""
    command = _without_prefixes(command)
    if command:
        yield command
    if command and PurePosixPath(command[0]).name in _SHELLS and (index := script_index(command)):
        for part in _script_parts(command[index]):
            yield from simple_commands(part)


def first_script(command: Sequence[str]) -> str | None:
    """The relative path of the file that the command starts by running, if that is certain."""
    index = script_index(command)
    words = next(filter(None, _script_parts(command[index])), []) if index else list(command)
    words = list(dropwhile(lambda word: word == "exec" or _ASSIGNMENT.fullmatch(word), words))
    if words and re.fullmatch(r"python[\d.]*", PurePosixPath(words[0]).name):
        path = next(dropwhile(re.compile("-[uBEIOsS]+").fullmatch, words[1:]), "")
    elif words and words[0] in _SHELLS:
        path = "".join(words[1:2]) if "/" in "".join(words[1:2]) else ""  # A shell looks for a bare name on PATH too.
    else:
        path = words[0] if words and "/" in words[0] else ""
    path = posixpath.normpath(path)
    return path if re.fullmatch(r"\w[\w./-]*", path) else None


def all_words(command: Sequence[str]) -> list[str]:
    """The command's words, with a shell's script replaced by those of its commands."""
    if not (index := script_index(command)):
        return list(command)
    inner = (word for part in _script_parts(command[index]) for word in part)
    unquoted = (re.sub(r"""(?s)^([\w.+-]+=)(["'])(.*)\2$""", r"\1\3", word) for word in inner)
    return [*command[: index - 1], *unquoted, *command[index + 1 :]]


def _script_parts(text: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    token = rf"(?<!\S)#[^\n]*|[;&|\n()]|(?:{_QUOTED.pattern}|\$\(\w+\)|[^\s;&|()])+"
    for word in re.findall(token, text.replace("\\\n", " "), re.DOTALL):
        if word in ";&|\n()":
            parts.append([])
        elif not word.startswith("#"):
            parts[-1].append(word[1:-1] if _QUOTED.fullmatch(word) and word[0] != "\\" else word)
    return parts


def _without_prefixes(command: Sequence[str]) -> Sequence[str]:
    """Skips wrappers and assignments before the program, as in `env A=1 timeout 1h PROGRAM`."""
    for index, word in enumerate(command):
        leads = PurePosixPath(word).name in _PREFIXES or word in _KEYWORDS or _ASSIGNMENT.fullmatch(word)
        if not leads and not (index and re.match(r"-|\d", word)):
            return command[index:]
    return ()
