"""How long `mpiflow status` takes for a live run."""

import os
import sys
from pathlib import Path

from commands import compare, importing
from set_up import fresh_space, leading_controller, settle, standing_in, start_runs


def measure(cluster, options):
    with fresh_space(cluster) as space, leading_controller(space):
        (name,) = start_runs(space, standing_in(space, "one"), 1)
        peers = {
            "`kubectl get trainingrun RUN`": ["kubectl", "get", "trainingrun", name, "-n", space.namespace],
            "Importing typer, pydantic and kubernetes": importing("typer, kubernetes"),
        }
        status = [Path(sys.executable).with_name("mpiflow"), "status", name, "-n", space.namespace]
        settle()
        compare({"`mpiflow status RUN`": status}, peers, os.environ | {"KUBECONFIG": str(space.kubeconfig)})
