"""Which files and folders are left out of the code: those that git ignores, and those that are never code."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mpiflow.packing import git
from mpiflow_initializers import files

try:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern
except ImportError:  # Its name in 0.12, which Airflow 2.11 and 3.0 pin.
    from pathspec.patterns.gitwildmatch import GitWildMatchPattern as GitIgnoreSpecPattern

_NEVER = (".git", ".env", "__pycache__", files.OURS)
_IN_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_BY_DEFAULT = (".env.*", "*.env", ".envrc", ".ipynb_checkpoints", ".DS_Store")
"""These rank below every .gitignore, so `!train.env` or `git add` keeps one."""


class _Rule(NamedTuple):
    folder: Path
    regex: re.Pattern[str]
    ignores: bool
    only_folders: bool

    def matches(self, path: Path, is_folder: bool) -> bool:
        if self.only_folders and not is_folder:
            return False
        found = self.regex.search(str(path)[len(str(self.folder).rstrip("/")) + 1 :])
        # pathspec also matches all below a folder, and then fills a group. Git judges each level by itself.
        return found is not None and not any(found.groupdict().values())


class Ignoring:
    """Judges the paths in and around `root`. All paths are real ones. `outputs` are folders that runs write to."""

    def __init__(self, root: Path, outputs: Collection[Path]) -> None:
        self._outputs = outputs
        self._rules: dict[Path, tuple[_Rule, ...]] = {}
        self._repositories: dict[Path, Ignoring] = {}
        self._repository = git.repository_of(root)
        self.top = self._repository or root
        """The folder whose rules are the outermost, and which no link may leave."""
        if self.hides(root):  # It was named, so `build/` or a home folder's `*` does not mean it.
            self.top, self._repository, self._rules = root, None, {}

    def hides(self, path: Path) -> bool:
        """Whether the path, or any folder between it and `top`, is left out."""
        steps = (each for each in (*reversed(path.parents), path) if self.top in each.parents)
        return any(self.leaves_out(each, each.is_dir()) for each in steps)

    def leaves_out(self, path: Path, is_folder: bool) -> bool:
        """For a path whose folder is not left out."""
        if path.name in _NEVER or path in self._outputs:
            return True
        if is_folder and any(os.path.lexists(path / name) for name in _IN_AN_ENVIRONMENT):
            return True
        return self._owner(path.parent)._is_ignored(path, is_folder)

    def _owner(self, folder: Path) -> "Ignoring":
        """A submodule, or any repository within the folder, has only its own rules."""
        if folder == self.top:
            return self
        if folder not in self._repositories:
            is_own = (folder / ".git").exists()
            self._repositories[folder] = Ignoring(folder, self._outputs) if is_own else self._owner(folder.parent)
        return self._repositories[folder]

    def _is_ignored(self, path: Path, is_folder: bool) -> bool:
        return self._matches(path, is_folder) and not (self._repository and path in self._tracked)

    def _matches(self, path: Path, is_folder: bool) -> bool:
        """A folder that is ignored may still be entered for its tracked files. All else in it stays ignored."""
        if path.parent != self.top and self._matches(path.parent, True):
            return True
        return next((rule.ignores for rule in self._rules_in(path.parent) if rule.matches(path, is_folder)), False)

    def _rules_in(self, folder: Path) -> tuple[_Rule, ...]:
        """The strongest first."""
        if folder not in self._rules:
            lines = _lines(folder / ".gitignore")
            if folder == self.top:
                lists = git.exclude_files(folder) if self._repository else ()
                lines = [*_BY_DEFAULT, *(line for file in lists for line in _lines(file)), *lines]
            outer = () if folder == self.top else self._rules_in(folder.parent)
            self._rules[folder] = (*_parse(reversed(lines), folder), *outer)
        return self._rules[folder]

    @cached_property
    def _tracked(self) -> set[Path]:
        return git.tracked(self.top)


def _lines(file: Path) -> list[str]:
    """PowerShell's `>` writes UTF-16. Git would then ignore nothing, which its author cannot have meant."""
    if not file.is_file():
        return []
    data = file.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", "replace") if wide else os.fsdecode(data.removeprefix(codecs.BOM_UTF8))
    return re.split(r"\r?\n", text)


def _parse(lines: Iterable[str], folder: Path) -> Iterator[_Rule]:
    for line in lines:
        text = line if line.endswith("\\ ") else line.rstrip(" ")
        text = f"\\{text}" if text[:1].isspace() else text  # pathspec 0.12 would strip it, and git does not.
        with suppress(ValueError, re.error):  # In git too, a pattern that is not valid matches nothing.
            pattern = GitIgnoreSpecPattern(text.removesuffix("/"))
            if pattern.regex is not None:
                yield _Rule(folder, pattern.regex, bool(pattern.include), text.endswith("/"))
