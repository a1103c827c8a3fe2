"""Reads the flags of a launcher that is written with argparse."""

import difflib
from collections.abc import Iterator, Mapping

from mpiflow.job.launchers.line import Flag, Line, Untranslatable
from mpiflow.job.shell_words import Word


def take(line: Line, value_counts: Mapping[str, int], aliases: Mapping[str, str]) -> Iterator[Flag]:
    """Removes each flag from the front of the line. A name has `_` for `-`, and may be cut short as argparse allows."""
    while line.words and line.words[0].text.startswith("-"):
        first = line.words.pop(0)
        if first.text == "--":
            return
        spelling, equals, attached = first.text.partition("=")
        name = _name(spelling, line.launcher, value_counts, aliases)
        if equals and value_counts[name] != 1:
            raise Untranslatable(f"{spelling} takes {value_counts[name] or 'no'} values. Remove the `=`.")
        values = [Word(attached, first.source and first.source.partition("=")[2])] if equals else []
        while len(values) < value_counts[name]:
            if not line.words or line.words[0].text.startswith("--"):
                raise Untranslatable(f"{spelling} has no value. Give its value, and then a program.")
            values.append(line.words.pop(0))
        yield Flag(name, values, first.text if equals else " ".join(word.text for word in (first, *values)))


def to_translate(
    line: Line, given: Mapping[str, Flag], replaced: Mapping[str, str], ignored: Mapping[str, str]
) -> Iterator[tuple[str, Flag]]:
    """Notes each flag that mpiflow replaces or ignores, with the reason from those tables, and gives the others."""
    for name, flag in given.items():
        if name in replaced:
            line.replace(flag, replaced[name])
        elif name in ignored:
            line.ignore(flag, ignored[name])
        else:
            yield name, flag


def _name(spelling: str, launcher: str, known: Mapping[str, int], aliases: Mapping[str, str]) -> str:
    name = spelling.lstrip("-").replace("-", "_")
    if (name := aliases.get(name, name)) in known:
        return name
    longer = [each for each in known if each.startswith(name)]
    if spelling.startswith("--") and len(longer) == 1:
        return longer[0]
    close = longer or difflib.get_close_matches(name[:60], known, 1, 0.8)
    advice = f"Did you mean --{close[0]}?" if close else "Remove it, or if it is the program's, put it after that."
    raise Untranslatable(f"{spelling[:60]} is not a flag of {launcher} that mpiflow knows. {advice}")
