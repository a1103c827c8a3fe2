"""The dashboard in Chromium, against `mpiflow ui --local`. Prints Markdown. See docs/benchmarks.md."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from tables import machine, percentile, row, table, verdict

from mpiflow import MPIJob
from support.dashboard import Dashboard, chromium, copy_run

TRAINING = "for step in 1 2 3; do echo loss=0.$step accuracy=0.9$step step=$step; done"

# Resolves, with the time since the epoch in ms, once the frame has been drawn in which `selector` has `text`.
DRAWN = """([selector, text]) => new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`${selector} never showed ${text}`)), 120000);
    const look = () => [...document.querySelectorAll(selector)].some(each => each.textContent.includes(text))
        ? setTimeout(() => resolve(performance.timeOrigin + performance.now()))
        : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""


def drawn(page, selector, text):
    return page.evaluate(DRAWN, [selector, text]) / 1000


def open_page(browser, dashboard):
    return browser.new_page(viewport={"width": 1440, "height": 900}, storage_state=dashboard.signed_in())


def first_visit(browser, dashboard, count):
    """With an empty cache: from the request for the page until it has counted every run and a row's menu is there."""
    with open_page(browser, dashboard) as page:
        began = time.time()
        page.goto(f"{dashboard.url}/ns/local/runs", wait_until="commit")
        return drawn(page, "main:has(tbody button) [aria-label=Status]", f"All {count:,}") - began


def changes(browser, dashboard, count):
    """From a run's change of phase, by the time in its record, until its row shows it. Each run makes two."""
    with open_page(browser, dashboard) as page:
        page.goto(f"{dashboard.url}/ns/local/runs")
        end = dashboard.folder / "end"
        job = MPIJob.from_dict({"name": "live", "command": f"until [ -e {end} ]; do sleep 0.1; done; rm {end}"})
        for _ in range(count // 2):
            run = dashboard.client.submit(job)
            line = f'tr:has(a[href$="{run.id}"])'
            shown = {"Running": drawn(page, line, "Running")}
            time.sleep(random.random())  # So that changes fall anywhere between two of the page's requests.
            end.touch()
            shown["Succeeded"] = drawn(page, line, "Succeeded")
            times = {change.phase: change.time.timestamp() for change in reversed(run.view().history)}
            yield from (moment - times[phase] for phase, moment in shown.items())
            run.delete()


def report(figure, seconds, target):
    p95 = percentile(seconds, 0.95)
    row(figure, f"{statistics.median(seconds):.2f} s", f"{p95:.2f} s", verdict(p95 < target, f"{target} s"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--repeat", type=int, default=20, help="measurements for each figure")
    repeat = max(parser.parse_args().repeat, 2)
    machine()
    with tempfile.TemporaryDirectory() as folder, Dashboard(Path(folder)) as dashboard, chromium() as browser:
        real = dashboard.client.submit(MPIJob.from_dict({"name": "train", "workers": 2, "command": TRAINING}))
        real.wait()
        table(f"Chromium {browser.version}, {repeat} measurements each", "Figure", "Median", "p95", "Target")
        made = 1
        for count, target in ((100, 2), (1000, 3)):
            for number in range(made, count):
                copy_run(real, dashboard.home, f"train-{number:08}")
            made = count
            visits = [first_visit(browser, dashboard, count) for _ in range(repeat)]
            report(f"The list of {count:,} runs is usable", visits, target)
        report(f"A change of state is on screen, among {made:,}", list(changes(browser, dashboard, repeat)), 2)


if __name__ == "__main__":
    main()
