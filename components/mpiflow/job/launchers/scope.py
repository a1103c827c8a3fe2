"""Follows a script's variables and working folder up to its launch line."""

import posixpath
import re
from collections.abc import Mapping

from mpiflow.job import shell_words
from mpiflow.job.shell_words import Command, Word

SETTING = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MAX_EXPANDED = 256 * 1024
"""Past this many characters in all, variables count as unknown. A few lines of `A=$A$A` would fill the memory."""


class Scope:
    def __init__(self, env: Mapping[str, Word], folder: str = "") -> None:
        self.env = dict(env)
        """The variables that are exported."""
        self.variables = dict(env)
        self.folder = folder
        self._expanded = 0

    def expand(self, typed: str) -> list[Word]:
        """A variable that holds flags is split into them even if some of their values are unknown."""
        names = [name for name in re.findall(r"\$\{?(\w+)", typed) if name in self.variables]
        self._expanded += sum(len(self.variables[name].text) for name in names)
        values = {name: self.variables[name] for name in names if self._expanded < _MAX_EXPANDED}
        flags = {name for name, word in values.items() if word.source and re.fullmatch(r"\s*-[^(`]*", word.text)}
        known = {name: word.text for name, word in values.items() if not word.source or name in flags}
        words = shell_words.expand(typed, known, split=not SETTING.fullmatch(typed))
        return [Word(word.text, word.source or word.text) if flags and "$" in word.text else word for word in words]

    def words(self, command: Command) -> list[Word]:
        return [word for typed in command.words for word in self.expand(typed)]

    def follow(self, command: Command) -> bool:
        """Applies an assignment, an `export` or a `cd` to a known folder. False for any other command."""
        typed, words = command.words, self.words(command)
        exported = typed[:1] == ["export"]
        if words[exported:] and (exported or all(map(SETTING.fullmatch, typed))):
            for word in words[exported:]:
                name, equals, value = word.text.partition("=")
                if equals:  # Inside a loop or a condition, the value is known only at run time.
                    unknown = command.conditional
                    self.variables[name] = Word(f"${name}", word.text) if unknown else Word(value, word.source)
                if name in self.variables and (exported or name in self.env):
                    self.env[name] = self.variables[name]
            return True
        if not command.conditional and len(words) == 2 and typed[0] == "cd" and not words[1].source:
            self.folder = posixpath.join(self.folder, words[1].text)
            return True
        return False
