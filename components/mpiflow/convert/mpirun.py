"""Carries an mpirun, mpiexec or horovodrun line over to the job: the rank's command, its variables and its flags."""

import posixpath
from dataclasses import dataclass, field

from mpiflow.convert.launch_line import LaunchLine
from mpiflow.convert.result import Result
from mpiflow.errors import BadInput
from mpiflow.job.launchers import hosts, mpirun, translate
from mpiflow.job.launchers.line import Line, Untranslatable
from mpiflow.job.shell_words import Word, shell_source

WHERE = "The mpirun line"


@dataclass
class Ranks:
    """`env` holds what the line gives a value, and `passed` the variables that it only names."""

    command: list[str] = field(default_factory=list)
    env: dict[str, Word] = field(default_factory=dict)
    passed: set[str] = field(default_factory=set)
    total: int | None = None
    per_worker: int | None = None


def parse(line: LaunchLine, result: Result) -> Ranks:
    """Flags that the job has no field for go to its `mpirun_flags`."""
    program, *words = line.words
    folder = posixpath.dirname(program.text)
    if folder not in ("", "/usr/bin", "/usr/local/bin"):
        result.note(WHERE, f"mpiflow runs the mpirun on the image's PATH. Check that {folder} is on it.")
    read = Line(line.launcher, words, folder=line.folder)
    try:
        translate.read(read)
    except Untranslatable as error:
        raise BadInput(f"{WHERE}: {error}") from None
    for flag in filter(None, (read.hosts, read.hostfile)):
        read.replace(flag, hosts.CHOSEN)
    for flag in read.unknown_counts.values():
        read.ignore(flag, "It is not a plain number. Check workers and slots_per_worker.")
    for note in read.notes:
        if note.about:
            result.drop(f"{WHERE}, {note.about}", note.text)
        else:
            result.note(WHERE, note.text)
    for flag in read.mpirun_flags:
        result.set(f"{WHERE}, {flag}", "mpirun_flags", mpirun.words_of(flag))
    total, slots = (count.value if count else None for count in (read.total, read.slots))
    return Ranks(_command(read.words, read.folder, result), read.env, read.passed, total, slots)


def fit_slots(ranks: Ranks, workers: int, slots: int, result: Result) -> tuple[int, int]:
    """The workers and slots that give as many ranks as the line started."""
    slots, total = ranks.per_worker or slots, ranks.total
    if not total or total == workers * slots:
        return workers, slots
    before = f"It starts {total} ranks on {workers} workers of {slots} slots, and mpiflow fills every slot."
    if total % workers == 0 and not ranks.per_worker:
        slots = total // workers
    elif total % slots == 0 or total < slots:
        workers, slots = max(total // slots, 1), min(slots, total)
    result.note(WHERE, f"{before} The job has workers: {workers} and slots_per_worker: {slots}.")
    return workers, slots


def _command(words: list[Word], folder: str, result: Result) -> list[str]:
    if unknown := [word.text for word in words if word.source]:
        result.note(WHERE, f"Each rank's shell now expands {', '.join(unknown)}. Check that all get the same value.")
    elif not folder:
        return [word.text for word in words]
    change_folder = ["cd", shell_source(Word(folder)), "&&"] if folder else []
    return ["sh", "-c", " ".join([*change_folder, "exec", *map(shell_source, words)])]
