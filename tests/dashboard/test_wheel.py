"""A wheel holds the dashboard's pages. Where they cannot be built, it is still a wheel."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest

from support.checkout import REPOSITORY
from support.needs import missing

pytestmark = pytest.mark.thorough


def build(uv, source, folder, *options, **variables):
    command = [uv, "build", source, "--python", sys.executable, "--out-dir", folder, *options]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_a_wheel_holds_the_page_and_all_that_it_names(uv, clone, tmp_path):
    """With this tree's node_modules, since installing them again takes a minute."""
    modules, lock = REPOSITORY / "dashboard/node_modules", clone / "dashboard/package-lock.json"
    if not modules.exists():
        missing("the dashboard's packages: run `make dashboard`")
    os.utime(lock, (0, 0))
    (link := lock.with_name("node_modules")).symlink_to(modules)
    built = build(uv, clone, tmp_path, "--wheel", MPIFLOW_BUILD_DASHBOARD="1")
    link.unlink()

    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assets = re.findall(r'(?:src|href)="([^"]+)"', wheel.read("mpiflow/web/static/index.html").decode())
        assert any(asset.endswith(".js") for asset in assets)
        assert {f"mpiflow/web/static{asset}" for asset in assets} <= set(wheel.namelist())


def test_without_node_a_wheel_has_no_pages_unless_they_are_required(uv, clone, tmp_path):
    refused = build(uv, clone, tmp_path, "--wheel", PATH=str(tmp_path), MPIFLOW_BUILD_DASHBOARD="1")
    assert refused.returncode != 0
    assert "needs Node.js 20.19" in refused.stderr

    built = build(uv, clone, tmp_path, PATH=str(tmp_path))
    assert built.returncode == 0, built.stderr
    assert "The dashboard was not built" in built.stderr
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel, tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        assert "mpiflow/web/app.py" in wheel.namelist()
        assert not [name for name in wheel.namelist() if "/static/" in name]
        assert any(name.endswith("/dashboard/package-lock.json") for name in sdist.getnames())
