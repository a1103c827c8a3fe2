"""A real Prometheus scrapes `mpiflow metrics` over real local runs, with the shipped rules and dashboard."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from mpiflow import JobFailed
from support.local_runs import MPIFLOW, SLEEPER, python_job, rank_processes
from support.minio import free_port
from support.needs import missing
from support.servers import serving
from support.waiting import until

KIT = Path(__file__).parents[2] / "runtimes/metrics/prometheus"
RULES = yaml.safe_load((KIT / "rules.yaml").read_text())["spec"]


@pytest.fixture
def dcgm():
    """Stands in for DCGM's exporter, which needs a GPU. Gives its port, and its gauge."""
    gauge = Gauge("DCGM_FI_DEV_GPU_UTIL", "", ["namespace", "pod"], registry=(registry := CollectorRegistry()))
    server, _ = start_http_server(0, "127.0.0.1", registry)
    yield server.server_port, gauge
    server.shutdown()
    server.server_close()


@pytest.fixture
def api(client, dcgm, tmp_path):
    program = shutil.which("prometheus") or shutil.which(Path.home() / ".cache/mpiflow-prometheus/bin/prometheus")
    if not program:
        missing("Prometheus is not installed: run `make prometheus`, or put `prometheus` on PATH")
    ours, theirs = free_port(), f"127.0.0.1:{free_port()}"

    def job(name, port, **options):
        target = {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": "monitoring", "pod": name}}
        return {"job_name": name, "static_configs": [target], **options}

    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [job("mpiflow-metrics", ours, honor_labels=True), job("dcgm", dcgm[0])],
    }
    (tmp_path / "rules.yaml").write_text(json.dumps(RULES))
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    flags = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]

    def get(path, **fields):
        reply = urllib3.request("GET", f"http://{theirs}/api/v1/{path}", fields=fields).json()
        assert reply["status"] == "success", (fields, reply)
        return reply["data"]

    with ExitStack() as stack:
        exporter = [MPIFLOW, "metrics", "--local", f"--port={ours}"]
        stack.enter_context(serving(exporter, f"http://127.0.0.1:{ours}/metrics", tmp_path / "exporter.log"))
        prometheus = [program, *flags, f"--web.listen-address={theirs}"]
        stack.enter_context(serving(prometheus, f"http://{theirs}/-/ready", tmp_path / "prometheus.log"))
        yield get


def test_runs_reach_the_alerts_and_every_panel_of_the_dashboard(client, api, dcgm):
    def values(query):
        return [float(series["value"][1]) for series in api("query", query=query)["result"]]

    fields = {"workers": 1, "resources": {"gpus": 1}, "scheduling": {"queue": "research"}}
    live = client.submit(python_job(SLEEPER, **fields))
    rank_processes(live, count=1)
    until(lambda: values('mpiflow_runs{namespace="local", queue="research", phase="Running"}') == [1], "a scrape")
    [worker] = api("query", query=f'mpiflow_worker_info{{run="{live.id}"}}')["result"]
    dcgm[1].labels("local", worker["metric"]["pod"]).set(3)
    dcgm[1].labels("local", "somebody-else").set(90)
    with pytest.raises(JobFailed) as failure:
        client.submit(python_job("1 / 0", **fields)).wait()

    def alerts():
        return {alert["labels"]["alertname"]: alert["state"] for alert in api("alerts")["alerts"]}

    until(lambda: alerts() == {"MpiflowRunFailed": "firing", "MpiflowGpusIdle": "pending"}, "just these alerts")
    assert values(f'mpiflow:run_gpu_utilization:percent{{run="{live.id}"}}') == [3]
    assert values(f'mpiflow_failures_total{{kind="{failure.value.diagnosis.kind}"}}') == [1]
    assert values("mpiflow_gpu_seconds_total")[0] > 0
    [group] = api("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(RULES["groups"][0]["rules"])
    for name in ('mpiflow_run_phase_seconds{phase="Running"}', "mpiflow_run_restarts", 'up{job="mpiflow-metrics"}'):
        assert values(name), f"{name}, which an alert reads, is not served"
    for panel in json.loads((KIT / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$namespace", "local").replace("$queue", ".*").replace("$__range", "1h")
            assert any(value >= 0 for value in values(query)), panel["title"]
