"""The controller's memory and CPU with live runs, and how its memory and its time to start grow with finished ones."""

import time
from contextlib import contextmanager

from bare_api import RUNS, BareApi
from finished_runs import copy_run, real_run
from set_up import PATIENCE, Controller, fresh_space, leading_controller, remove_pods, settle, standing_in, start_runs
from stand_in import PRINTING
from tables import row, table, verdict

from support.waiting import until

LAST = "zz-last"
"""The API server lists by name, so the controller comes to this run after all others."""


def measure(cluster, options):
    original, stored = real_run(cluster), max(0, options.runs - options.jobs)
    with fresh_space(cluster, config={}) as space:
        starts = {0: _start(space)}
        copy_run(original, space, range(stored))
        if options.jobs:
            _live(space, options, stored)
        for size in sorted(options.finished):
            copy_run(original, space, range(stored, size))
            stored = max(stored, size)
            starts[stored] = _start(space)
    _show_growth(starts)


def _live(space, options, finished):
    store = {"to": f"s3://{space.bucket}/results", "secret": space.secret}
    with _cordoned(space.cluster), leading_controller(space) as controller:
        names = start_runs(space, standing_in(space, PRINTING, checkpoints=store), options.jobs)

        def steps():
            time.sleep(2)
            return [status.metrics.get("step", -1) for status in space.client().list() if status.run in names]

        until(lambda: min(steps()) >= options.backlog, "the backlogs to be read", PATIENCE)
        before, cpu = min(steps()), controller.cpu_seconds()
        for _ in range(2):
            time.sleep(options.seconds / 2)
            controller.scrape()
        cpu, threads, (resident, peak) = controller.cpu_seconds() - cpu, controller.threads(), controller.memory()
        until(lambda: min(steps()) > before, "newer metrics", PATIENCE)
    space.kubectl("delete", "trainingruns", "--wait=false", *names)
    remove_pods(space)
    caption = f"The controller with {finished + len(names):,} runs, of which {len(names)} are live and printing:"
    table(caption, "Figure", "Measured", "Target")
    row("Resident memory", f"{resident:.0f} MiB", "")
    row("Peak memory", f"{peak:.0f} MiB", verdict(peak < 300, "300 MiB"))
    row(f"CPU over {options.seconds} s", f"{cpu / options.seconds:.0%} of a core", "")
    row("Threads", threads, "")


@contextmanager
def _cordoned(cluster):
    """A task has its job's tolerations but not its node selector. This leaves it only the stand-in node."""
    cluster.kubectl("cordon", "node0")
    try:
        yield
    finally:
        cluster.kubectl("uncordon", "node0")


def _start(space):
    """Seconds for a bare list and for a start, and then the controller's CPU seconds, resident and peak memory."""
    api = BareApi(space.cluster.admin_kubeconfig, space.namespace)
    spec = {"job": standing_in(space, LAST).to_dict(), "cancel": {}}
    last = {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingRun", "metadata": {"name": LAST}, "spec": spec}
    api.call("POST", RUNS, last)
    settle()
    began = time.perf_counter()
    api.list(RUNS)
    bare = time.perf_counter() - began
    watch = api.first_seen(RUNS, lambda run: "status" in run and LAST, fieldSelector=f"metadata.name={LAST}")
    with watch as seen, Controller(space) as controller:
        seconds = until(lambda: seen.get(LAST), "the last run", PATIENCE) - controller.started
        time.sleep(2)
        controller.scrape()
        figures = bare, seconds, controller.cpu_seconds(), *controller.memory()
    api.call("DELETE", f"{RUNS}/{LAST}")
    return figures


def _show_growth(starts):
    columns = ("A bare list, s", "Start, s", "CPU, s", "Resident, MiB", "Peak, MiB")
    table("A controller that starts among finished runs:", "Runs", *columns)
    for size, figures in starts.items():
        row(f"{size:,}", *(f"{figure:.1f}" for figure in figures))
    if len(sizes := list(starts)[-2:]) == len(starts):
        return
    smaller, larger = (
        [(full - empty) / size * 1000 for full, empty in zip(starts[size], starts[0], strict=True)] for size in sizes
    )
    for size, added in zip(sizes, (smaller, larger), strict=True):
        row(f"Added by each 1,000 of {size:,}", *(f"{figure:.2f}" for figure in added))
    linear = [verdict(many <= 1.5 * few, "Linear") for few, many in zip(smaller, larger, strict=True)]
    row("Target: the last row is at most 1.5 times the one before", "", *linear[1:])
