"""A real Prometheus, with the shipped rules and dashboard, scrapes `mpiflow metrics` and the controller's metrics."""

import json
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from mpiflow import JobFailed, Phase
from mpiflow.controller.metrics import HOUSEKEEPING_FAILING, RECONCILE_SECONDS, new_registry
from mpiflow.controller.run_metrics import RunMetrics
from support.local_runs import MPIFLOW, SLEEPER, python_job, rank_processes
from support.minio import free_port
from support.needs import missing
from support.servers import serving
from support.training_runs import made_up_record, training_run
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


class Replica:
    """Serves what a controller does, of the runs that a test hands to `runs`."""

    def __init__(self, leading):
        self.leading = leading
        self.runs = RunMetrics(lambda: {"": True} if self.leading else {})
        self.runs.listed("", set())
        registry = new_registry(lambda: self.leading)
        registry.register(self.runs)
        self.server, _ = start_http_server(0, "127.0.0.1", registry)


@pytest.fixture
def replicas():
    yield (both := [Replica(True), Replica(False)])
    for replica in both:
        replica.server.shutdown()
        replica.server.server_close()


@pytest.fixture
def api(client, dcgm, replicas, tmp_path):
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
        "scrape_configs": [
            job("exporter", ours, honor_labels=True),
            *(job(f"controller-{n}", each.server.server_port, honor_labels=True) for n, each in enumerate(replicas)),
            job("dcgm", dcgm[0]),
        ],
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
    RECONCILE_SECONDS.observe(0.1)
    until(lambda: sum(values("increase(mpiflow_controller_reconcile_seconds_count[5m])")), "a reconcile's time")
    for panel in json.loads((KIT / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$namespace", "local").replace("$queue", ".*").replace("$__range", "1h")
            assert any(value >= 0 for value in values(query)), panel["title"]


def test_a_failover_neither_ends_nor_doubles_an_alert_and_hides_no_failure(api, replicas, request):
    def alerts():
        found = api("alerts")["alerts"]
        return {(alert["labels"]["alertname"], alert["labels"].get("namespace")): alert["activeAt"] for alert in found}

    def until_only(*wanted):
        return until(lambda: (found := alerts()).keys() == set(wanted) and found, f"just the alerts {wanted}")

    first, second = replicas
    now = datetime.now(UTC)
    waiting = made_up_record("waiting", Phase.QUEUED, now - timedelta(hours=5)).changed(restarts=2)
    runs = [training_run(waiting), training_run(made_up_record("old", Phase.FAILED, now - timedelta(hours=1)))]
    lasting = [("MpiflowRunQueuedTooLong", "ml"), ("MpiflowRunKeepsRestarting", "ml")]
    for run in runs:
        first.runs.seen(run, False)
    before = until_only(*lasting)

    first.leading = False
    until_only(*lasting, ("MpiflowNoLeader", None))
    for run in (*runs, training_run(made_up_record("meanwhile", Phase.FAILED, now), "vision")):
        second.runs.seen(run, False)
    HOUSEKEEPING_FAILING.labels("ml", "pruning").set(1)
    request.addfinalizer(HOUSEKEEPING_FAILING.clear)
    second.leading = True

    after = until_only(*lasting, ("MpiflowRunFailed", "vision"), ("MpiflowHousekeepingFails", "ml"))
    assert before.items() <= after.items()
    assert len(api("alerts")["alerts"]) == len(after)
