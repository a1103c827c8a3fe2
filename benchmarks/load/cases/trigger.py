"""The longest block of an event loop in which Airflow's triggers follow many runs."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bare_api import PODS, BareApi
from set_up import PATIENCE, fresh_space, leading_controller, script, settle, standing_in, start_runs
from stand_in import pod_status
from tables import row, table, verdict

from cases.latency import LAUNCHERS
from support.waiting import until

PYTHON = Path(__file__).parents[3] / ".venvs/airflow/bin/python"


def measure(cluster, options):
    if not PYTHON.exists():
        raise SystemExit("This case needs Airflow: run `make .venvs/airflow/ready`.")
    with fresh_space(cluster) as space, leading_controller(space), ExitStack() as stack:
        names = start_runs(space, standing_in(space, "many"), options.jobs)
        api = BareApi(cluster.admin_kubeconfig, space.namespace)
        launchers = space.get("pods", selector=LAUNCHERS)[: options.ends]
        connection = {"conn_type": "kubernetes", "extra": {"kube_config_path": str(space.kubeconfig)}}
        env = os.environ | {
            "AIRFLOW_HOME": stack.enter_context(tempfile.TemporaryDirectory()),
            "AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(connection),
        }
        settle()
        triggerer = script("triggerer.py", space.namespace, *names, python=PYTHON, env=env, stdout=subprocess.PIPE)
        stack.callback(triggerer.kill)
        assert "following\n" in triggerer.stdout
        for pod in launchers:
            api.call("PATCH", f"{PODS}/{pod['metadata']['name']}/status", pod_status(pod, ended=True))
            time.sleep(1)
        client = space.client()
        until(
            lambda: time.sleep(1) or sum(run.phase.final for run in client.list()) >= len(launchers),
            "the ends",
            PATIENCE,
        )
        time.sleep(2)
        triggerer.terminate()
        figures = json.loads(triggerer.stdout.readlines()[-1])
    table(
        f"One event loop with {len(names)} triggers, of which {figures['fired']} fired:", "Figure", "Measured", "Target"
    )
    for what, key, target in (
        ("Longest block with no trigger", "idle", None),
        ("While all start at once", "start", 50),
        ("While they follow, and runs end", "follow", 50),
        ("A full garbage collection before the first trigger", "collection", None),
    ):
        took = figures[key] * 1000
        row(what, f"{took:.0f} ms", verdict(took < target, f"{target} ms") if target else "")
    row("Peak memory", f"{figures['peak_mib']:.0f} MiB", "")
