"""What only git knows of a folder. Without git, or outside a repository, every answer is empty."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from mpiflow.model.status import Git

_SECONDS = 30


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def exclude_files(repository: Path) -> list[Path]:
    """The user's and the repository's own lists of what to ignore, the weakest first."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
    users = _git(repository, "config", "--path", "core.excludesFile") or str(default)
    own = _git(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    return [repository / users, repository / own]


def tracked(repository: Path) -> set[Path]:
    """The tracked files and their folders, which no ignore rule applies to."""
    names = set((_git(repository, "ls-files", "-z") or "").split("\0")) - {""}
    folders = {parent for folder in {os.path.dirname(name) for name in names} for parent in Path(folder, "_").parents}
    return {repository / name for name in names | set(map(str, folders))}


def state(folder: Path, linked: Iterable[Path]) -> Git | None:
    """The commit, and whether the folder or what it links to differs from it. None if git ignores the whole folder."""
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if not commit:
        return None
    changes = _git(folder, "status", "--porcelain", "--untracked-files=normal", "--", str(folder), *map(str, linked))
    if changes == "" and not _git(folder, "ls-files", "--", str(folder)):
        return None
    return Git(commit=commit, dirty=changes != "")


def _git(folder: Path, *arguments: str) -> str | None:
    """None if it fails. It changes nothing, and ignores the variables with which a git hook names another tree."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=", *arguments]
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).removesuffix("\n")
