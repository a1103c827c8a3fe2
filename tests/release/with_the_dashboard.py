"""A wheel and a git URL, each with the newest dependencies and a dashboard built on the way. `make test-install`."""

import os
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from playwright.sync_api import expect

from support.checkout import run
from support.dashboard import chromium


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_install_far_from_the_checkout_trains_and_shows_its_run(uv, clone, tmp_path, form):
    source, programs = f"git+{clone.as_uri()}", tmp_path / "env/bin"
    if form == "wheel":
        run(uv, "build", clone, "--python", sys.executable, "--out-dir", tmp_path)
        [source] = (wheel.as_uri() for wheel in tmp_path.glob("*.whl"))
    run(uv, "venv", "--python", sys.executable, programs.parent, cwd=tmp_path)
    run(uv, "pip", "install", "--python", programs / "python", f"mpiflow[local] @ {source}", cwd=tmp_path)
    mpiflow = programs / "mpiflow"
    as_a_user = {
        "cwd": tmp_path,
        "env": {"PATH": os.defpath, "HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"},
    }

    assert version("mpiflow") in run(mpiflow, "--version", **as_a_user)
    run(mpiflow, "demo", **as_a_user)
    run(mpiflow, "run", "mpiflow-demo/job.yaml", "--local", "--set", "name=mine", **as_a_user)

    command = [mpiflow, "ui", "--local", "--no-browser", "--port", "0"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **streams, **as_a_user) as server, chromium() as browser:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http\S+token=\S+", line)))
            (page := browser.new_page()).goto(address)
            page.get_by_role("link", name=re.compile("^mine-")).click(timeout=120_000)
            for text in ("Succeeded", "accuracy"):
                expect(page.get_by_role("main").get_by_text(text).first).to_be_visible(timeout=120_000)
        finally:
            server.kill()
