"""Load on the test cluster's API server and controllers. Prints Markdown. See docs/benchmarks.md."""

import argparse
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "tests")]

from cases import agent, controller, dashboard, latency, listing, quiet, restart, start, status, submit, trigger  # noqa: E402
from stand_in import NAME, stand_in_node  # noqa: E402
from tables import machine  # noqa: E402

from cluster.harness.host import announced  # noqa: E402
from cluster.harness.spaces import Cluster  # noqa: E402

# The last three leave thousands of runs in the API server.
CASES = {
    "submit": submit,
    "latency": latency,
    "trigger": trigger,
    "status": status,
    "quiet": quiet,
    "start": start,
    "restart": restart,
    "agent": agent,
    "dashboard": dashboard,
    "list": listing,
    "controller": controller,
}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--jobs", type=int, default=100, help="live runs, for submit, latency, trigger and controller")
    parser.add_argument("--ends", type=int, default=40, help="launchers that end, for latency and trigger")
    parser.add_argument("--seconds", type=int, default=60, help="to count over, for quiet, agent and controller")
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 100], help="of each job, for quiet")
    parser.add_argument("--repeat", type=int, default=3, help="turns, for start, restart and list")
    parser.add_argument("--runs", type=int, default=1000, help="runs in all, for list and controller")
    parser.add_argument("--backlog", type=int, default=5000, help="lines already in each log, for controller")
    parser.add_argument("--viewers", type=int, default=50, help="of one log, for dashboard")
    parser.add_argument("--finished", type=int, nargs="*", default=[1000, 3000, 10000], help="runs, for controller")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}; choose from {', '.join(CASES)}")
    return options


def main():
    options = parse_options()
    cluster = Cluster(os.environ["MPIFLOW_TEST_KUBECONFIG"])
    cluster.install(replicas=0)  # Each case runs a controller of its own.
    machine()
    try:
        with stand_in_node(options.backlog):
            for name in options.cases or CASES:
                with announced(f"\nThe case {name}"):
                    CASES[name].measure(cluster, options)
    finally:
        cluster.close()
        cluster.kubectl("delete", "node", NAME, "--ignore-not-found")


main()
