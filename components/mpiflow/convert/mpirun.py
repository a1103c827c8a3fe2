"""Carries an mpirun, mpiexec or horovodrun line over to the job: the rank's command, its variables and its flags."""

import posixpath
from dataclasses import dataclass, field

from mpiflow.convert import rank_count
from mpiflow.convert.launch_line import LaunchLine
from mpiflow.convert.rank_count import WHERE, Asked
from mpiflow.convert.result import Result
from mpiflow.errors import BadInput
from mpiflow.job.launchers import hosts, mpirun, translate
from mpiflow.job.launchers.line import Line, Untranslatable
from mpiflow.job.shell_words import Word, shell_source


@dataclass
class Ranks:
    """`env` holds what the line gives a value, and `passed` the variables that it only names."""

    command: list[str] = field(default_factory=list)
    env: dict[str, Word] = field(default_factory=dict)
    passed: set[str] = field(default_factory=set)
    count: Asked = field(default_factory=Asked)


def parse(line: LaunchLine, result: Result) -> Ranks:
    """Flags that the job has no field for go to its `mpirun_flags`."""
    program, *words = line.words
    folder = posixpath.dirname(program.text)
    if folder not in ("", "/usr/bin", "/usr/local/bin"):
        result.note(WHERE, f"mpiflow runs the mpirun on the image's PATH. Check that {folder} is on it.")
    read = Line(line.launcher, words, folder=line.folder)
    try:
        translate.read(read)
        count = rank_count.asked(read, line.env)
    except Untranslatable as error:
        raise BadInput(f"{WHERE}: {error}") from None
    for flag in filter(None, (read.hosts, read.hostfile)):
        read.replace(flag, hosts.CHOSEN)
    if unknown := read.unknown_counts.get("slots"):
        read.ignore(unknown, "It is not a plain number. Check workers and slots_per_worker.")
    for note in read.notes:
        if note.about:
            result.drop(f"{WHERE}, {note.about}", note.text)
        else:
            result.note(WHERE, note.text)
    for flag in read.mpirun_flags:
        result.set(f"{WHERE}, {flag}", "mpirun_flags", mpirun.words_of(flag))
    return Ranks(_command(read.words, read.folder, result), read.env, read.passed, count)


def _command(words: list[Word], folder: str, result: Result) -> list[str]:
    if unknown := [word.text for word in words if word.source]:
        result.note(WHERE, f"Each rank's shell now expands {', '.join(unknown)}. Check that all get the same value.")
    elif not folder:
        return [word.text for word in words]
    change_folder = ["cd", shell_source(Word(folder)), "&&"] if folder else []
    return ["sh", "-c", " ".join([*change_folder, "exec", *map(shell_source, words)])]
