"""Parses an mpirun, mpiexec or horovodrun line into the rank's command, its variables, and the other flags."""

import posixpath
import re
from dataclasses import dataclass, field

from mpiflow.convert.launch_line import LaunchLine
from mpiflow.convert.result import Result
from mpiflow.convert.shell import Word, shell_source
from mpiflow.errors import BadInput

WHERE = "The mpirun line"

_RANKS = {"np", "n", "c", "num-proc"}
_PER_WORKER = {"N", "npernode", "ppn", "perhost"}
_SETTINGS = {"mca", "gmca", "omca", "prtemca", "pmixmca", "gpmixmca"}
_DROPPED = {
    **dict.fromkeys(
        ("H", "host", "hosts", "hostfile", "machinefile", "default-hostfile", "f"), (1, "mpiflow names the hosts.")
    ),
    **dict.fromkeys(("launcher", "launcher-exec", "bootstrap", "bootstrap-exec"), (1, "mpiflow sets up SSH.")),
    **dict.fromkeys(("bootstrap-exec-args", "ssh-port", "p"), (1, "mpiflow sets up SSH.")),
    **dict.fromkeys(("tag-output", "prepend-rank", "l"), (0, "mpiflow tags each line with its rank.")),
    **dict.fromkeys(("genvall", "envall"), (0, "Every rank gets the job's env.")),
    "allow-run-as-root": (0, "Pods never run as root."),
}
_VALUE_COUNTS = {
    **{flag: count for flag, (count, _) in _DROPPED.items()},
    **dict.fromkeys((*_SETTINGS, "genv", "env"), 2),
    **dict.fromkeys((*_RANKS, *_PER_WORKER, "x", "genvlist", "envlist", "wdir", "wd", "gwdir", "npersocket"), 1),
    **dict.fromkeys(("bind-to", "map-by", "rank-by", "cpu-set", "cpus-per-proc", "rankfile", "app", "configfile"), 1),
    **dict.fromkeys(("prefix", "path", "tune", "timeout", "stdin", "iface", "display", "output"), 1),
    **dict.fromkeys(("output-filename", "network-interface", "timeline-filename", "start-timeout"), 1),
    **dict.fromkeys(("oversubscribe", "nooversubscribe", "use-hwthread-cpus", "pernode", "report-bindings"), 0),
    **dict.fromkeys(("display-map", "display-allocation", "timestamp-output", "merge-stderr-to-stdout"), 0),
    **dict.fromkeys(("v", "verbose", "q", "quiet", "print-rank-map", "mpi", "gloo", "autotune"), 0),
}
"""How many words follow each flag."""
_PROGRAM = re.compile(r".*/.*|python[\d.]*|(ba)?sh|.*\.(py|sh)")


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
    folder, name = posixpath.split(program.text)
    if folder not in ("", "/usr/bin", "/usr/local/bin"):
        result.note(WHERE, f"mpiflow runs the mpirun on the image's PATH. Check that {folder} is on it.")
    ranks = Ranks()
    while words and words[0].text.startswith("-"):
        if words[0].text == "--":
            del words[0]
            break
        flag = _next_flag(words, result)
        if _handle_flag(flag, ranks, line, result):
            continue
        if name == "horovodrun":
            result.drop(_describe(flag), "It is horovodrun's own. Set the HOROVOD_ variable that it stands for in env.")
        else:
            result.set(_describe(flag), "mpirun_flags", [word.text for word in flag])
    ranks.command = _command(words, line.folder, result)
    return ranks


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


def _next_flag(words: list[Word], result: Result) -> list[Word]:
    """Removes a flag and its values from the front of `words`."""
    first = words.pop(0)
    spelling, equals, value = first.text.partition("=")
    count = _VALUE_COUNTS.get(spelling.lstrip("-"))
    if equals:
        return [Word(spelling), Word(value, first.source)] if count == 1 else [first]
    if count is None:
        count = int(len(words) > 1 and not words[0].text.startswith("-") and not _PROGRAM.fullmatch(words[0].text))
        taken = f"the value {words[0].text}" if count else "no value"
        result.note(WHERE, f"{spelling} is not a flag that convert knows. It is taken to have {taken}.")
    if spelling.lstrip("-") in ("genv", "env") and words and "=" in words[0].text:
        count = 1
    if len(words) < count:
        raise BadInput(f"{WHERE} ends in the middle of {spelling}. Give its value, and then a program.")
    return [first, *(words.pop(0) for _ in range(count))]


def _handle_flag(flag: list[Word], ranks: Ranks, line: LaunchLine, result: Result) -> bool:
    """Applies or drops a flag that mpiflow handles itself. False if it is to be passed to mpirun unchanged."""
    name, values = flag[0].text.lstrip("-"), [word.text for word in flag[1:]]
    per_worker = re.fullmatch(r"ppr:(\d{1,9}):node", values[0]) if name == "map-by" else None
    if name in ("x", "genv", "env") and values:
        variable, equals, value = "=".join(values).partition("=")
        if equals:
            ranks.env[variable] = Word(value, flag[-1].source)
        else:
            ranks.passed.add(variable)
    elif name in _DROPPED:
        result.drop(_describe(flag), _DROPPED[name][1])
    elif name in _RANKS | _PER_WORKER and not re.fullmatch(r"\d{1,9}", values[0]):
        result.drop(_describe(flag), "It is not a plain number. Check workers and slots_per_worker.")
    elif any(word.source for word in flag):
        result.drop(_describe(flag), "Only the running script knows its value. Add it to mpirun_flags.")
    elif name in _RANKS:
        ranks.total = int(values[0])
    elif name in _PER_WORKER or name == "pernode" or per_worker:
        ranks.per_worker = int(per_worker[1] if per_worker else values[0] if values else 1)
    elif name in ("genvlist", "envlist"):
        ranks.passed.update(values[0].split(","))
    elif name in ("wdir", "wd", "gwdir"):
        line.folder = posixpath.join(line.folder, values[0])
    elif name in _SETTINGS and re.match(r"plm_(rsh|ssh)_|orte_(rsh_agent|default_hostfile)", values[0]):
        result.drop(_describe(flag), "mpiflow sets up SSH.")
    elif name == "map-by" and re.match(r"node\b", values[0]):
        result.drop(_describe(flag), "mpiflow fills one worker after another, so ranks are numbered differently.")
    else:
        return (name, *values) in (("bind-to", "none"), ("map-by", "slot"))  # mpiflow's defaults.
    return True


def _command(words: list[Word], folder: str, result: Result) -> list[str]:
    if not words:
        raise BadInput(f"{WHERE} names no program. Put what one rank runs after its flags.")
    if any(word.text == ":" for word in words):
        raise BadInput(f"{WHERE} starts several programs, with ':'. Start one script that chooses by $RANK.")
    if words[0].source and re.fullmatch(r"\$\{?[\w@*]+\}?|\$\(.*\)|`.*`", words[0].text):
        raise BadInput(
            f"{WHERE} has {words[0].text} before its program, and only a running shell knows it. Write it out."
        )
    if unknown := [word.text for word in words if word.source]:
        result.note(WHERE, f"Each rank's shell now expands {', '.join(unknown)}. Check that all get the same value.")
    elif not folder:
        return [word.text for word in words]
    change_folder = ["cd", shell_source(Word(folder)), "&&"] if folder else []
    return ["sh", "-c", " ".join([*change_folder, "exec", *map(shell_source, words)])]


def _describe(flag: list[Word]) -> str:
    return f"{WHERE}, `{' '.join(word.text for word in flag)}`"
