"""What a user installs works: with only the dependencies that it declares, and far from this checkout."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

import pytest

from support.needs import missing
from support.side_by_side import side_by_side, started  # noqa: F401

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


def accuracy(printed):
    return float(re.findall(r"accuracy\W+(\d\.\d+)", printed)[-1])


@pytest.mark.parametrize(("form", "extra", "examples"), [("wheel", "kfp", "pipelines"), ("git", "airflow", "dags")])
@side_by_side
def test_a_clean_install_runs_the_demo_and_with_an_extra_an_example(uv, clone, tmp_path, form, extra, examples):
    source, programs = f"git+{clone.as_uri()}", tmp_path / "env/bin"
    if form == "wheel":
        run(uv, "build", clone, "--python", sys.executable, "--out-dir", tmp_path)  # By way of the sdist.
        [source] = (wheel.as_uri() for wheel in tmp_path.glob("*.whl"))
    run(uv, "venv", "--python", sys.executable, programs.parent, cwd=tmp_path)
    # Constraints add no package. They only keep somebody else's new release from deciding this test.
    pins = tmp_path / "pins.txt"
    locked = ("--frozen", "--no-hashes", "--no-emit-project", "--extra=local", f"--extra={extra}")
    pins.write_text(run(uv, "export", *locked, cwd=clone))

    def install(extras):
        wanted = f"mpiflow[{extras}] @ {source}"
        run(uv, "pip", "install", "--python", programs / "python", "--constraints", pins, wanted, cwd=tmp_path)

    def as_a_user(program, *arguments):
        env = {"PATH": f"{programs}:{os.defpath}", "HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
        return run(programs / program, *arguments, cwd=tmp_path, env=env)

    install("local")
    assert not list(programs.parent.glob(f"lib/*/site-packages/{extra}"))
    assert as_a_user("python", "-c", "import mpiflow; print(mpiflow.__file__)").startswith(str(programs.parent))
    assert accuracy(as_a_user("mpiflow", "demo")) >= 0.95

    install(f"local,{extra}")
    shutil.copytree(clone / examples, tmp_path / examples)
    assert accuracy(as_a_user("python", f"{examples}/demo.py")) >= 0.95
    shutil.rmtree(programs.parent)


def test_the_tests_use_the_oldest_kubernetes_client_that_is_allowed():
    """tests/cluster/airflow_tests/ uses the newest."""
    assert f"kubernetes>={version('kubernetes').partition('.')[0]}" in requires("mpiflow")
