"""Turns a command that holds a launch line into the job's fields."""

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mpiflow.job import command as commands
from mpiflow.job.launchers import accelerate, counts, deepspeed, files, horovodrun, mpirun, programs, script, torchrun
from mpiflow.job.launchers.line import RENDEZVOUS, Flag, Line, Untranslatable
from mpiflow.job.launchers.scope import SETTING, Scope
from mpiflow.job.shell_words import Word, shell_source

if TYPE_CHECKING:
    from mpiflow.job.spec import MPIJob

_READERS: dict[str, Callable[[Line], None]] = {
    "torchrun": torchrun.read,
    "torch.distributed.launch": torchrun.read,
    "accelerate": accelerate.read,
    "deepspeed": deepspeed.read,
    "horovodrun": horovodrun.read,
    "mpirun": mpirun.read,
}
_SHARED_FOLDERS = re.compile(r"|/usr/bin|/usr/local/bin|.*\.local/bin")
"""A launcher in any other folder belongs to an environment, with its Python beside it."""
_FOR_MPIRUN = ("OMPI_MCA_", "PRTE_MCA_", "PMIX_MCA_", "HYDRA_", "I_MPI_")
_MAX_NOTES = 30
_MAX_COMMAND = 128 * 1024


def read(line: Line) -> None:
    """Reads the launcher's flags, up to its program."""
    _READERS[line.launcher](line)
    if not line.words:
        raise Untranslatable(f"{line.launcher} is given no program. Put what one rank runs after its flags.")
    first, *rest = line.words
    if first.source and re.fullmatch(r"\$\{?[\w@*\[\]]+\}?|\$\(.*\)|`.*`", first.text):
        may_be_flags = not line.before_program or (rest and not rest[0].text.startswith("-")) or "[" in first.text
        if may_be_flags and line.resolve(first.text) is None:
            raise Untranslatable(
                f"This has {first.text} before its program, and only a running shell knows it. Write it out."
            )
    if first.text.startswith("#"):
        raise Untranslatable("A comment follows a backslash, which must be the last thing on its line. Remove it.")
    if re.match(r"\.\.\.|[\u2013\u2014\u2026]", first.text):
        raise Untranslatable(
            f"{first.text} is neither a flag nor a program. Fill in any `...`, and start flags with --."
        )


def translate(job: "MPIJob", *, read_files: bool) -> dict[str, Any]:
    """The fields to set. Empty if the job's command starts no launcher."""
    command = job.command
    if sum(map(len, command)) > _MAX_COMMAND:  # The job's own checks name the limit, or the launcher.
        return {}
    words, found_in = list(map(Word, command)), None
    scope = Scope({name: Word(value) for name, value in job.env.items()})
    index = None if programs.find(command) else commands.script_index(command)
    if index and (found_in := script.find(command[index], job.env)):
        words, scope = found_in.words, found_in.scope
    if not (found := programs.find([word.text for word in words])):
        return {}

    line = Line(found.launcher, words[found.end :], scope.variables, job.env)
    if read_files:
        code = job.code.uri if job.code else None
        line.read_file = lambda name: files.read(_file_name(name, line), scope.folder, code)
    _choose_python(words[found.start : found.end], line)
    prefix = _read_prefix(words[: found.start], scope, line, hoist=not found_in or found_in.is_one_command)
    read(line)
    numbers = counts.fit(line, job)
    env, inline = _variables(line, scope, job, in_script=bool(found_in))
    flags = _mpirun_flags(line)

    in_folder = ["sh", "-c", 'cd "$0" && exec "$@"', line.folder] if line.folder else []
    head = [*prefix, *inline, *map(Word, in_folder), *line.before_program]
    local_rank = [Word(f"{line.local_rank_flag}=$(LOCAL_RANK)", f"{line.local_rank_flag}=$LOCAL_RANK")]
    inserted = local_rank if line.local_rank_flag else []
    if found_in:
        text = script.rewrite(found_in, head, len(words) - len(line.words), inserted, line)
        new = _with_script(command, text)
    else:
        new = [word.text for word in (*head, line.words[0], *inserted, *line.words[1:])]

    asked = {"workers": line.workers, "slots_per_worker": line.slots, "ranks": line.total}
    translation = {
        "line": commands.as_typed(command),
        "launcher": line.launcher,
        "filled": [
            *numbers,
            *(f"env.{name}" for name in env),
            *["mpirun_flags"] * bool(flags and not job.mpirun_flags),
        ],
        "counts": {name: count.value for name, count in asked.items() if count and not count.least},
        "expects_gpus": line.device != "cpu" and counts.leaves_gpus_out(job),
        "notes": _notes(line, "replaced", "remark"),
        "warnings": _notes(line, "ignored", "warning"),
    }
    return {
        **counts.as_fields(numbers, job),
        "command": new,
        "env": job.env | env,
        "mpirun_flags": [*job.mpirun_flags, *flags],
        "translated_from": translation,
    }


def _file_name(name: str, line: Line) -> str | None:
    return name if "MPIFLOW_CODE" in name else line.resolve(name)


def _choose_python(launcher: list[Word], line: Line) -> None:
    first = launcher[0]
    folder = posixpath.dirname(first.text)
    if programs.PYTHON.fullmatch(first.text):
        line.python = launcher[:-2]
    elif _SHARED_FOLDERS.fullmatch(folder):
        return
    elif line.launcher in programs.MPI:
        line.warn(f"mpiflow runs the mpirun on the image's PATH. Check that {folder} is on it.")
    else:
        line.python = [Word(f"{folder}/python3", first.source and f"{posixpath.dirname(first.source)}/python3")]


def _read_prefix(words: list[Word], scope: Scope, line: Line, *, hoist: bool) -> list[Word]:
    """What stays of the words before the launcher. With `hoist`, plain variables move to the job's `env`."""
    kept: list[Word] = []
    for index, word in enumerate(words):
        if posixpath.basename(word.text) == "srun":
            _read_srun(words[index:], line)
            break
        if not (setting := SETTING.fullmatch(word.text)):
            kept.append(word)
            continue
        name, value = setting[1], Word(setting[2], word.source)
        scope.variables[name] = value
        if name in script.PLACE:
            line.replace(f"`{word.text}`", RENDEZVOUS)
        elif hoist and "$" not in word.text and not word.source and [each.text for each in kept] in ([], ["env"]):
            line.env[name] = value
            scope.env.pop(name, None)
        else:
            kept.append(word)
            scope.env[name] = value
    return [] if [word.text for word in kept] == ["env"] else kept


def _read_srun(words: list[Word], line: Line) -> None:
    typed = " ".join(word.text for word in words)
    (line.ignore if words[1:] else line.replace)(f"`{typed}`", "mpiflow starts the workers, with the job's resources.")
    if nodes := re.search(r" (?:-N ?|--nodes[ =])(\S+)", typed):
        line.count("workers", Flag("nodes", [Word(nodes[1])], f"srun{nodes[0]}"))


def _variables(line: Line, scope: Scope, job: "MPIJob", *, in_script: bool) -> tuple[dict[str, str], list[Word]]:
    """Those for the job's `env`, and words that set the others, whose values the script makes or would override."""
    env, inline = {name: value for name, value in line.default_env.items() if name not in job.env}, []
    own = {name: word for name, word in scope.env.items() if word.text != job.env.get(name)}
    if line.launcher in programs.MPI:
        env |= {name: word.text for name, word in own.items() if name.startswith(_FOR_MPIRUN) and not word.source}
    for name, word in line.env.items():
        if not SETTING.fullmatch(f"{name}="):
            raise Untranslatable(f"{name[:60]!r} is not a variable's name. Use letters, digits and '_'.")
        if name in script.PLACE:
            line.replace(f"`{name}={word.text}`", RENDEZVOUS)
        elif name in own or word.source or (in_script and "$" in word.text):
            inline.append(Word(f"{name}={word.text}", f"{name}={shell_source(word)}"))
        elif name not in job.env:
            env[name] = word.text
        elif job.env[name] != word.text:
            raise Untranslatable(f"The line sets {name}, and `env.{name}` has another value. Remove one of the two.")
    if missing := sorted(line.passed - scope.variables.keys() - line.env.keys() - set(script.PLACE)):
        line.remark(f"The line passes on {', '.join(missing)}. Ranks get a worker's values; set others under env.")
    return env, [Word("env"), *inline] if inline else []


def _mpirun_flags(line: Line) -> list[str]:
    flags: list[str] = []
    for flag in line.mpirun_flags:
        try:
            flags += commands.validate_flags(tuple(mpirun.words_of(flag)))
        except ValueError as error:
            raise Untranslatable(f"{flag} cannot be kept. {error}") from None
    return flags


def _with_script(command: Sequence[str], text: str) -> list[str]:
    """A line that needed a shell only for its launcher's flags becomes a list of words."""
    if tuple(command[:-1]) == ("sh", "-c") and not re.search(r"[*?\[{(]", text):
        return commands.split_line(text)
    index = commands.script_index(command)
    return [text if at == index else word for at, word in enumerate(command)]


def _notes(line: Line, about_flags: str, other: str) -> list[str]:
    """Flags that share a reason share a note."""
    reasons: dict[str, list[str]] = {}
    for note in line.notes:
        if note.kind == about_flags:
            reasons.setdefault(note.text, []).append(note.about)
    verb = "Not needed" if about_flags == "replaced" else "Not applied"
    notes = [f"{verb}: {', '.join(flags)}. {why}" for why, flags in reasons.items()]
    notes += [note.text for note in line.notes if note.kind == other]
    return [note[:2000] for note in dict.fromkeys(notes)][:_MAX_NOTES]
