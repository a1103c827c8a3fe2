"""A log of 100,000 lines in the dashboard, in Chromium. Prints Markdown. See docs/benchmarks.md."""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tables import machine, percentile, row, table

from dashboard import Dashboard, chromium, drawn, open_page
from mpiflow import MPIJob

# Every tenth line has colours, and every hundredth wraps.
PRINTING = r"""
for step in range(50_000):
    level = "\x1b[32mINFO\x1b[0m" if step % 10 == 0 else "INFO"
    details = "detail " * 60 if step % 100 == 0 else ""
    print(f"{level} trainer.py:212 batch {step:05} read from shard {step % 64} in 12 ms", details)
"""

# Scrolls up by `pixels` in each of 60 frames. Gives each frame's length in ms.
SCROLL = """async pixels => {
    const log = document.querySelector('[role=log]'), lengths = [];
    let last = await new Promise(requestAnimationFrame);
    while (lengths.length < 60) {
        log.scrollTop -= pixels;
        const now = await new Promise(requestAnimationFrame);
        lengths.push(now - last);
        last = now;
    }
    return lengths;
}"""


def visit(page, url, count):
    """Gives each figure's name and a measurement in ms."""

    def until(selector, text):
        return 1000 * (drawn(page, selector, text) - began)

    began = time.time()
    page.goto(url, wait_until="commit")
    yield "The log's end is on screen", until("[role=log]", "end outcome")
    yield "All lines are read", until("main", f"{count:,} lines")
    for figure, pixels in (("5 lines", 100), ("a new screenful", 10_000)):
        yield from ((f"A frame that scrolls by {figure}", length) for length in page.evaluate(SCROLL, pixels))
    search, ranks = page.get_by_label("Search the log"), page.get_by_label("Ranks")
    search.focus()
    began = time.time()
    page.keyboard.insert_text("batch 12345")
    yield "A search shows its match", until("[role=log] [aria-current]", "batch 12345")
    ranks.focus()
    began = time.time()
    page.keyboard.insert_text("1")
    yield "A filter by rank is applied", until("main", "50,000 of")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--repeat", type=int, default=5, help="visits to the page")
    repeat = max(parser.parse_args().repeat, 2)
    machine()
    with tempfile.TemporaryDirectory() as folder, Dashboard(Path(folder)) as dashboard, chromium() as browser:
        job = MPIJob.from_dict({"name": "chatty", "workers": 2, "command": ["python", "-c", PRINTING]})
        run = dashboard.client.submit(job)
        run.wait()
        count, figures = sum(1 for _ in run.logs()), defaultdict(list)
        for _ in range(repeat):
            with open_page(browser, dashboard) as page:
                for figure, value in visit(page, f"{dashboard.url}/ns/local/runs/{run.id}/logs", count):
                    figures[figure].append(value)
        table(f"A log of {count:,} lines in Chromium {browser.version}, {repeat} visits", "Figure", "Median", "p95")
        for figure, values in figures.items():
            row(figure, f"{statistics.median(values):,.0f} ms", f"{percentile(values, 0.95):,.0f} ms")


if __name__ == "__main__":
    main()
