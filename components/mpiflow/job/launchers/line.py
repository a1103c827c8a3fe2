"""A launch line as it is read: the words that are left, and what the others asked for."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mpiflow.job.shell_words import Word
from mpiflow.job.units import quoted

RENDEZVOUS = "mpiflow tells the ranks where to meet."
SSH = "mpiflow sets up SSH."
LOG = "The run's log has every rank's output, and `mpiflow logs --rank N` shows one rank's."
NOT_ELASTIC = "The number of workers is fixed, and mpiflow replaces one that is lost."

_MAX_TEXT = 4096
_VARIABLE = re.compile(r"""\$(?:(\w+)|\((\w+)\)|\{(\w+)(?::?[-=]["']?(\w+)["']?)?\})""")


class Untranslatable(ValueError):
    """The message names the cause and the next step."""


class Flag(NamedTuple):
    name: str
    """Its usual spelling, with no dashes in front."""
    values: list[Word]
    typed: str

    @property
    def value(self) -> str:
        return self.values[0].text

    def __str__(self) -> str:
        return f"`{self.typed[:200]}`"


class Count(NamedTuple):
    value: int
    source: str
    """What asked for it, for a message."""
    least: int | None = None
    """Set for a range, which ends at `value`."""


class Note(NamedTuple):
    """`replaced` is for what mpiflow does in its own way, and `ignored` for what it cannot do."""

    kind: Literal["replaced", "ignored", "remark", "warning"]
    about: str
    text: str


@dataclass
class Line:
    launcher: str
    words: list[Word]
    """At first all that follows the launcher's name. Once it is read, the program and its arguments."""
    variables: Mapping[str, Word] = field(default_factory=dict)
    """What the job and the script have set."""
    job_env: Mapping[str, str] = field(default_factory=dict)
    read_file: Callable[[str], str | None] = lambda _: None
    """The text of a file that the line names, or None if it is not on this machine."""
    python: list[Word] = field(default_factory=lambda: [Word("python3")])

    before_program: list[Word] = field(default_factory=list)
    local_rank_flag: str = ""
    """The argument in which the launcher gives the program its local rank."""
    folder: str = ""
    env: dict[str, Word] = field(default_factory=dict)
    default_env: dict[str, str] = field(default_factory=dict)
    """Variables that the launcher sets unasked, so the job's `env` overrides them."""
    passed: set[str] = field(default_factory=set)
    """Variables that the line names with no value."""
    mpirun_flags: list[Flag] = field(default_factory=list)
    workers: Count | None = None
    slots: Count | None = None
    total: Count | None = None
    max_restarts: Count | None = None
    hosts: Flag | None = None
    hostfile: Flag | None = None
    unknown_counts: dict[str, Flag] = field(default_factory=dict)
    """For `workers`, `slots` or `total`, a flag whose value only a running shell knows."""
    device: Literal["gpu", "cpu"] | None = None
    """What the line says that each rank runs on."""
    notes: list[Note] = field(default_factory=list)

    def replace(self, flag: object, why: str) -> None:
        self.notes.append(Note("replaced", str(flag), why))

    def ignore(self, flag: object, why: str) -> None:
        self.notes.append(Note("ignored", str(flag), why))

    def remark(self, text: str) -> None:
        self.notes.append(Note("remark", "", text))

    def warn(self, text: str) -> None:
        self.notes.append(Note("warning", "", text))

    def resolve(self, text: str) -> str | None:
        """The text with its variables' values, or None if only a running shell knows them."""

        def value(match: re.Match[str]) -> str:
            name, default = match[1] or match[2] or match[3], match[4]
            known = self.variables.get(name)
            found = known.text if known and known.text != match[0] else self.job_env.get(name) or default or match[0]
            return found if len(found) <= _MAX_TEXT else match[0]

        for _ in range(4):  # A value may refer to another variable.
            text = _VARIABLE.sub(value, text) if len(text) <= _MAX_TEXT else text
        return None if re.search("[$`]", text) else text

    def number(self, flag: Flag, text: str, least: int = 1) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise Untranslatable(f"In {flag}, {quoted(text)} is not a number of {least} or more. Write the number.")
        return int(text)

    def count(self, what: Literal["workers", "slots", "total"], flag: Flag) -> None:
        if (text := self.resolve(flag.value)) is None:
            self.unknown_counts[what] = flag
        else:
            setattr(self, what, Count(self.number(flag, text), str(flag)))

    def restarts(self, flag: Flag) -> None:
        if (text := self.resolve(flag.value)) is None:
            self.ignore(flag, "Only a running shell knows its value. Set max_restarts.")
        else:
            self.max_restarts = Count(self.number(flag, text, least=0), str(flag))
            self.remark(f"{flag} is max_restarts, which covers infrastructure faults and not the program's errors.")

    def run_script(self, *, module: bool, no_python: bool) -> None:
        """The program is a Python script, a module, or an executable."""
        if module and no_python:
            raise Untranslatable(f"{self.launcher} cannot run a module with no Python. Remove one of the two flags.")
        self.before_program = [] if no_python else [*self.python, *[Word("-m")] * module]
