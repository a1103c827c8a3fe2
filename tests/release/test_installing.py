"""What a user installs works: with only the dependencies that it declares, and far from this checkout."""

import os
import re
import shutil
import sys
from importlib.metadata import requires, version

import pytest

from support.checkout import run
from support.side_by_side import side_by_side, started  # noqa: F401

WITHOUT_DASHBOARD = os.environ | {"MPIFLOW_BUILD_DASHBOARD": "0"}  # tests/dashboard builds a wheel with it.


def accuracy(printed):
    return float(re.findall(r"accuracy\W+(\d\.\d+)", printed)[-1])


@pytest.mark.parametrize(("form", "extra", "examples"), [("wheel", "kfp", "pipelines"), ("git", "airflow", "dags")])
@side_by_side
def test_a_clean_install_runs_the_demo_and_with_an_extra_an_example(uv, clone, tmp_path, form, extra, examples):
    source, programs = f"git+{clone.as_uri()}", tmp_path / "env/bin"
    if form == "wheel":  # By way of the sdist.
        run(uv, "build", clone, "--python", sys.executable, "--out-dir", tmp_path, env=WITHOUT_DASHBOARD)
        [source] = (wheel.as_uri() for wheel in tmp_path.glob("*.whl"))
    run(uv, "venv", "--python", sys.executable, programs.parent, cwd=tmp_path)
    # Constraints add no package. They only keep somebody else's new release from deciding this test.
    pins = tmp_path / "pins.txt"
    locked = ("--frozen", "--no-hashes", "--no-emit-project", "--extra=local", f"--extra={extra}")
    pins.write_text(run(uv, "export", *locked, cwd=clone))

    def install(extras):
        wanted = f"mpiflow[{extras}] @ {source}"
        options = ("--python", programs / "python", "--constraints", pins)
        run(uv, "pip", "install", *options, wanted, cwd=tmp_path, env=WITHOUT_DASHBOARD)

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
