"""This tree as a user would get it, and the tool that builds it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.needs import missing

REPOSITORY = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uv():
    return shutil.which("uv", path=REPOSITORY / ".venvs/uv/bin") or missing("uv: run `make setup`")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository with one commit: this tree, with any changes that are not yet committed."""
    folder = tmp_path_factory.mktemp("clone")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).split("\0")
    for name in filter(lambda name: (REPOSITORY / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--message=Release"]):
        run(*git, *command, cwd=folder, env={"PATH": os.environ["PATH"]})
    return folder
