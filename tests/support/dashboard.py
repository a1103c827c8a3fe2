"""`mpiflow ui --local` as a process, and a real browser for it."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from mpiflow import Client
from support.checkout import REPOSITORY
from support.local_runs import MPIFLOW
from support.minio import free_port
from support.needs import missing
from support.waiting import until

AXE = REPOSITORY / "dashboard/node_modules/axe-core/axe.min.js"
WCAG_AA = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"]


class Dashboard:
    """A server with a home of its own. It works in `folder`, and `client` sees the same runs."""

    def __init__(self, folder):
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = Client.local(self.home)

    def __enter__(self):
        if not (REPOSITORY / "components/mpiflow/web/static/index.html").exists():
            missing("the dashboard's build: run `make dashboard`")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        for status in self.client.list():
            if not status.phase.final:
                self.client.get(status.run).cancel()

    def start(self):
        log = self.folder / "ui.log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [MPIFLOW, "ui", "--local", "--no-browser", "--port", str(self.port)],
                cwd=self.folder,
                env=os.environ | {"MPIFLOW_HOME": str(self.home)},
                stdout=output,
                stderr=subprocess.STDOUT,
            )

        def printed():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"\?token=([\w-]+)\s", log.read_text())

        self.token = until(printed, "the dashboard's address")[1]

    def stop(self):
        self.process.kill()
        self.process.wait()

    def signed_in(self):
        """A browser's `storage_state`, as opening the printed address leaves it."""
        return {"origins": [{"origin": self.url, "localStorage": [{"name": "mpiflow.token", "value": self.token}]}]}


def copy_run(run, home, name):
    """Another finished run, made of the record of one that really ran."""
    folder = home / "runs" / name
    folder.mkdir()
    (folder / "record.json").write_text(run.record().to_json().replace(run.id, name))
    return name


@contextmanager
def chromium():
    """While this is open, the thread cannot run another event loop."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program or missing("chromium on PATH"))
        yield browser
        browser.close()


def assert_accessible(page):
    """Checks the page as it is now against WCAG 2.1 AA, in light and then in dark at 768 px, where it must also fit."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    size = page.viewport_size
    for scheme, width in (("light", size["width"]), ("dark", 768)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": size["height"]})
        page.locator("html.pf-v6-theme-dark" if scheme == "dark" else "html:not(.pf-v6-theme-dark)").wait_for()
        # A page that is being redrawn can be at fault for a moment, so only what stays counts.
        assert any(not (found := _faults(page)) for _ in range(5)), f"In {scheme} at {width} px:\n" + "\n".join(found)
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)


def _faults(page):
    # A colour that is still fading has no contrast to speak of.
    page.evaluate("document.getAnimations().forEach(a => a instanceof CSSTransition && a.finish())")
    options = {"runOnly": WCAG_AA, "resultTypes": ["violations"]}
    violations = page.evaluate("async options => (await axe.run(options)).violations", options)
    found = [f"{v['id']}: {node['html']}\n{node['failureSummary']}" for v in violations for node in v["nodes"]]
    overflow = page.evaluate("[document.body, main].map(e => e.scrollWidth - e.clientWidth)")
    return found + ["The page scrolls sideways."] * (max(overflow) > 1)
