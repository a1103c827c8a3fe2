"""The files of a code folder. A link is replaced by what it leads to, if that could be sent itself."""

import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from mpiflow.errors import BadInput
from mpiflow.packing.ignoring import Ignoring
from mpiflow_initializers.staging.globs import Globs

_LEAVE_IT_OUT = "list it in .gitignore or under `code.exclude`"


class File(NamedTuple):
    name: str
    """Its path in the code."""
    real: Path
    status: os.stat_result


class Listing:
    def __init__(self, root: Path, globs: Globs, outputs: Collection[Path]) -> None:
        self._root, self._globs = root, globs
        self._ignoring = Ignoring(root, outputs)
        self.linked: list[Path] = []
        """What the links that were followed so far lead to."""

    def __iter__(self) -> Iterator[File]:
        return self._visit(self._root, "", (self._root,))

    def _visit(self, folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[File]:
        for real in sorted(folder.iterdir()):
            name, status = prefix + real.name, real.lstat()
            is_link = stat.S_ISLNK(status.st_mode)
            # For git a link is never a folder. But whoever ignores `data/` does not want what `data` links to.
            is_folder = os.path.isdir(real)
            wanted = not self._globs.excludes(f"{name}/") if is_folder else self._globs.selects(name)
            if not wanted or self._ignoring.leaves_out(real, is_folder):
                continue
            if is_link:
                if not os.path.exists(real) and real.name.startswith(".#"):  # Emacs's lock on a file that is open.
                    continue
                real = self._target(name, real)
                status = real.stat()
            if is_folder and not any(each.is_relative_to(real) for each in above):
                yield from self._visit(real, f"{name}/", (*above, real))
            elif stat.S_ISREG(status.st_mode):
                yield File(name, real, status)

    def _target(self, name: str, link: Path) -> Path:
        target, top = Path(os.path.realpath(link)), self._ignoring.top
        if not os.path.exists(link):
            raise BadInput(f"{name} is a broken link. Remove it, or {_LEAVE_IT_OUT}.")
        if not target.is_relative_to(top) or self._ignoring.hides(target):
            why = "is left out itself" if target.is_relative_to(top) else f"is outside {top}"
            raise BadInput(f"{name} is a link to {target}, which {why}. Replace it with a copy, or {_LEAVE_IT_OUT}.")
        self.linked.append(target)
        return target
