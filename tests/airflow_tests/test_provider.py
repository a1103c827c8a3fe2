"""The package as Airflow sees it: discovery, parsing and connections."""

import json
import subprocess
import sys
from importlib import import_module

import pytest

from mpiflow.airflow import MPIFlowHook
from mpiflow.errors import BadInput
from support.airflow_home import ROOT

# Airflow is loaded first, since it reads its own settings. Then every kind of I/O but importing is noted.
PARSE = """
import json, runpy, sys
from mpiflow.airflow.compat import DAG, IS_AIRFLOW_2, Asset, task
if IS_AIRFLOW_2:
    Asset("test://first")  # This makes it look for providers.
with DAG("first", schedule=None):
    task(lambda: None, task_id="first")()
heavy = {"kubernetes", "boto3", "numpy", "kfp"} - ({"kubernetes"} if IS_AIRFLOW_2 else set())  # It loads that itself.

def audit(event, arguments):
    is_file = event == "open" and not str(arguments[0]).endswith((".py", ".pyc", "entry_points.txt", "METADATA"))
    if IS_AIRFLOW_2 and event == "open" and "/site-packages/" in str(arguments[0]):
        return  # It reads its own schemas and providers while it parses.
    if is_file or event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "sqlite3.connect"):
        seen.append(f"{event} {arguments[0]}")

seen = []
sys.addaudithook(audit)
for file in sys.argv[1:]:
    runpy.run_path(file)
print(json.dumps({"io": seen, "heavy": sorted(heavy & set(sys.modules))}))
"""


@pytest.mark.oldest_airflow
def test_airflow_discovers_the_provider_and_all_that_it_names():
    from airflow.providers_manager import ProvidersManager

    manager = ProvidersManager()
    info = manager.providers["mpiflow"].data
    assert "mpiflow.airflow.links.ReportLink" in manager.extra_links_class_names
    for kind in ("hooks", "operators", "sensors", "triggers"):
        for module in info[kind][0]["python-modules"]:
            assert import_module(module).__doc__


def test_parsing_a_dag_does_no_io_and_loads_no_heavy_client():
    files = [*ROOT.glob("dags/*.py"), ROOT / "tests/airflow_tests/dags/scenarios.py"]
    output = subprocess.run([sys.executable, "-B", "-c", PARSE, *files], capture_output=True, text=True, check=True)
    assert json.loads(output.stdout.splitlines()[-1]) == {"io": [], "heavy": []}


def connect(monkeypatch, name, **fields):
    monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", json.dumps(fields))


def test_aws_and_hub_connections_become_the_variables_that_their_clients_read(monkeypatch):
    extra = {"region_name": "eu-north-1", "endpoint_url": "https://s3.invalid"}
    connect(monkeypatch, "aws", conn_type="aws", login="the-id", password="the-key", extra=extra)
    connect(monkeypatch, "hub", conn_type="http", host="hub.invalid", port=8443, password="the-token")
    hook = MPIFlowHook("local", aws_conn_id="aws", hub_conn_id="hub")

    assert hook.environment() == {
        "AWS_ACCESS_KEY_ID": "the-id",
        "AWS_SECRET_ACCESS_KEY": "the-key",
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "eu-north-1",
        "AWS_ENDPOINT_URL": "https://s3.invalid",
        "HF_ENDPOINT": "https://hub.invalid:8443",
        "HF_TOKEN": "the-token",
    }
    assert "the-" not in json.dumps(hook.arguments())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "slurm"}, "'kubernetes' or 'local'"),
        ({"backend": "local", "aws_conn_id": "absent"}, "absent.*Connections"),
        ({"kubernetes_conn_id": "absent"}, "absent.*Connections"),
    ],
)
def test_a_wrong_backend_or_connection_says_what_to_do(dags, arguments, message):
    with pytest.raises(BadInput, match=message):
        MPIFlowHook(**arguments).get_conn()


@pytest.mark.oldest_airflow
def test_a_kubernetes_connection_gives_its_namespace_and_leaves_no_global_behind(monkeypatch):
    from kubernetes.client import Configuration

    kubeconfig = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://cluster.invalid"}}],
    }
    connect(monkeypatch, "cluster", conn_type="kubernetes", extra={"kube_config": kubeconfig, "namespace": "ml"})
    hook = MPIFlowHook(kubernetes_conn_id="cluster")
    hook.get_conn()

    assert hook.namespace == "ml"
    assert Configuration.get_default_copy().host != "https://cluster.invalid"


def test_hooks_share_a_clusters_client_until_its_connection_is_edited(monkeypatch):
    def client_with(token):
        kubeconfig = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": "https://cluster.invalid"}}],
            "users": [{"name": "it", "user": {"token": token}}],
        }
        connect(monkeypatch, "cluster", conn_type="kubernetes", extra={"kube_config": kubeconfig})
        return MPIFlowHook(kubernetes_conn_id="cluster").get_conn()

    first = client_with("old")

    assert client_with("old") is first
    assert client_with("new") is not first
