"""mpirun and mpiexec, of Open MPI, MPICH and Intel MPI."""

import posixpath
import re

from mpiflow.job.launchers.line import SSH, Count, Flag, Line, Untranslatable
from mpiflow.job.shell_words import Word

_RANKS = {"np", "n", "c"}
_PER_WORKER = {"N", "npernode", "ppn", "perhost"}
_SETTINGS = {"mca", "gmca", "omca", "prtemca", "pmixmca", "gpmixmca"}
_HOSTS = ("H", "host", "hosts")
_HOSTFILES = ("hostfile", "machinefile", "default-hostfile", "f")
_FOLDERS = ("wdir", "wd", "gwdir")
_REPLACED = {
    **dict.fromkeys(("launcher", "launcher-exec", "bootstrap", "bootstrap-exec", "bootstrap-exec-args"), (1, SSH)),
    **dict.fromkeys(("tag-output", "prepend-rank", "l"), (0, "mpiflow tags each line with its rank.")),
    **dict.fromkeys(("genvall", "envall"), (0, "Every rank gets the job's env.")),
    "allow-run-as-root": (0, "Pods never run as root."),
}
_VALUE_COUNTS = {
    **{flag: count for flag, (count, _) in _REPLACED.items()},
    **dict.fromkeys((*_SETTINGS, "genv", "env"), 2),
    **dict.fromkeys((*_RANKS, *_PER_WORKER, *_HOSTS, *_HOSTFILES, *_FOLDERS, "x", "genvlist", "envlist"), 1),
    **dict.fromkeys(("bind-to", "map-by", "rank-by", "cpu-set", "cpus-per-proc", "rankfile", "app", "configfile"), 1),
    **dict.fromkeys(("prefix", "path", "tune", "timeout", "stdin", "iface", "display", "output"), 1),
    **dict.fromkeys(("output-filename", "npersocket"), 1),
    **dict.fromkeys(("oversubscribe", "nooversubscribe", "use-hwthread-cpus", "pernode", "report-bindings"), 0),
    **dict.fromkeys(("display-map", "display-allocation", "timestamp-output", "merge-stderr-to-stdout"), 0),
    **dict.fromkeys(("v", "verbose", "q", "quiet", "print-rank-map"), 0),
}
"""How many words follow each flag."""
_PROGRAM = re.compile(r".*/.*|python[\d.]*|(ba)?sh|.*\.(py|sh)")


def read(line: Line) -> None:
    read_flags(line.words, line)
    if any(word.text == ":" for word in line.words):
        raise Untranslatable("This starts several programs, with ':'. Start one script that chooses by $RANK.")


def read_flags(words: list[Word], line: Line, *, program_follows: bool = True) -> None:
    """Removes the flags from the front of `words`. Those that the job has no field for go to its `mpirun_flags`."""
    while words and words[0].text.startswith("-"):
        if words[0].text == "--":
            del words[0]
            return
        if not _apply(flag := _next_flag(words, line, program_follows), line):
            line.mpirun_flags.append(flag)


def words_of(flag: Flag) -> list[str]:
    return [flag.typed.partition(" ")[0], *(word.text for word in flag.values)]


def _next_flag(words: list[Word], line: Line, program_follows: bool) -> Flag:
    first = words.pop(0)
    spelling, equals, value = first.text.partition("=")
    name = spelling.lstrip("-")
    count = _VALUE_COUNTS.get(name)
    if equals and count == 1:
        return Flag(name, [Word(value, first.source and first.source.partition("=")[2])], f"{spelling} {value}")
    if equals:
        return Flag(first.text.lstrip("-"), [], first.text)
    if count is None:
        count = int(len(words) > program_follows and words[0].text[:1] != "-" and not _PROGRAM.fullmatch(words[0].text))
        taken = f"the value {words[0].text}" if count else "no value"
        line.warn(f"{spelling} is not a flag that mpiflow knows. It is taken to have {taken}, and given to mpirun.")
    if name in ("genv", "env") and words and "=" in words[0].text:
        count = 1
    if len(words) < count:
        raise Untranslatable(f"This ends in the middle of {spelling}. Give its value, and then a program.")
    values = [words.pop(0) for _ in range(count)]
    return Flag(name, values, " ".join([spelling, *(word.text for word in values)]))


def _apply(flag: Flag, line: Line) -> bool:
    """False for a flag that is to be passed to mpirun unchanged."""
    name, values = flag.name, [word.text for word in flag.values]
    per_worker = re.fullmatch(r"ppr:([^:]+):node(:.+)?", values[0]) if name == "map-by" else None
    if name in ("x", "genv", "env"):
        variable, equals, value = "=".join(values).partition("=")
        source = flag.values[-1].source
        if equals:
            line.env[variable] = Word(value, source and source.removeprefix(f"{variable}="))
        else:
            line.passed.add(variable)
    elif name in _REPLACED:
        line.replace(flag, _REPLACED[name][1])
    elif name in _HOSTS:
        line.hosts = line.hosts._replace(values=[Word(f"{line.hosts.value},{flag.value}")]) if line.hosts else flag
    elif name in _HOSTFILES:
        line.hostfile = flag
    elif name in _RANKS | _PER_WORKER:
        line.count("total" if name in _RANKS else "slots", flag)
    elif name == "pernode":
        line.slots = Count(1, str(flag))
    elif per_worker:
        line.count("slots", flag._replace(values=[Word(per_worker[1])]))
        if per_worker[2]:  # Such as :PE=4, which pins each rank to four cores.
            line.mpirun_flags.append(flag._replace(values=[Word(f"slot{per_worker[2]}")]))
    elif name in _FOLDERS and not flag.values[0].source:
        line.folder = posixpath.join(line.folder, flag.value)
    elif name in _SETTINGS and re.match(r"plm_(rsh|ssh)_|orte_(rsh_agent|default_hostfile)", values[0]):
        line.replace(flag, SSH)
    elif any(word.source for word in flag.values):
        line.ignore(flag, "Only the running script knows its value. Write it out.")
    elif name in ("genvlist", "envlist"):
        line.passed.update(values[0].split(","))
    elif name == "map-by" and re.match(r"node\b", values[0]):
        line.ignore(flag, "mpiflow fills one worker after another, so ranks are numbered differently.")
    elif (name, *values) in (("bind-to", "none"), ("map-by", "slot")):
        line.replace(flag, "That is mpiflow's default.")
    else:
        return False
    return True
