"""Many submits at once, until each has returned and until each has its TrainJob."""

import statistics

import by_hand
from bare_api import TRAIN_JOBS, BareApi, run_of
from set_up import PATIENCE, all_at_once, fresh_space, leading_controller, standing_in
from stand_in import PLACEMENT
from tables import percentile, row, table, verdict

from support.waiting import until


def measure(cluster, options):
    count = options.jobs
    with fresh_space(cluster, PLACEMENT) as space:
        api = BareApi(space.kubeconfig, space.namespace)
        bodies = [by_hand.train_job(f"bare-{number}", 1, space.queue) for number in range(count)]
        *_, bare = all_at_once(count, lambda number: api.call("POST", TRAIN_JOBS, bodies[number]))
    with fresh_space(cluster) as space, leading_controller(space) as controller:
        client, job, idle_cpu = space.client(), standing_in(space, "many"), controller.cpu_seconds()
        with BareApi(space.kubeconfig, space.namespace).first_seen(TRAIN_JOBS, run_of) as created:
            began, runs, ours = all_at_once(count, lambda number: client.submit(job, key=str(number)))
            until(lambda: len(created) == count, "the TrainJobs", PATIENCE)
        launched, cpu = [created[run.id] - began for run in runs], controller.cpu_seconds() - idle_cpu
    p99, bare_p99 = percentile(ours, 0.99), percentile(bare, 0.99)
    table(f"{count} jobs submitted at once, seconds each:", "Until", "Median", "p99", "Times bare", "Target")
    for what, times, target in (
        ("A bare `create` of a TrainJob returns", bare, ""),
        ("`submit` returns", ours, verdict(p99 < 5 and p99 <= 1.5 * bare_p99, "Under 5, and 1.5 times bare")),
        ("The controller has created the run's TrainJob", launched, ""),
    ):
        slowest = percentile(times, 0.99)
        row(what, f"{statistics.median(times):.2f}", f"{slowest:.2f}", f"{slowest / bare_p99:.2f}", target)
    print(f"\nUntil then the controller used {cpu / count * 1000:.0f} ms of CPU for each run.")
