"""What an admin applies from runtimes/, beyond the runtimes and roles."""

import json
import os
import tomllib
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from cluster.harness.host import REPOSITORY
from mpiflow import MPIJob
from mpiflow.backends.kubernetes.site import Site
from support.cluster_runs import NO_WORKSPACE, PATIENCE, mpiflow, shell_job
from support.waiting import until

KIT = REPOSITORY / "runtimes"
FOLDERS = sorted(str(path.parent.relative_to(KIT)) for path in KIT.rglob("kustomization.yaml"))
NOT_IN_THE_TEST_CLUSTER = {"NetworkAttachmentDefinition", "MachineConfig", "ServiceMonitor", "PrometheusRule"}


@pytest.fixture(scope="module")
def built(cluster):
    return {folder: list(yaml.safe_load_all(cluster.kubectl("kustomize", KIT / folder))) for folder in FOLDERS}


def of_kind(objects, kind):
    return [item for item in objects if item["kind"] == kind]


def site_of(objects):
    [config] = (item for item in objects if item["metadata"]["name"] == "mpiflow-config")
    return Site.from_config(config["data"])


def test_the_server_accepts_every_object(built, space):
    absent = NOT_IN_THE_TEST_CLUSTER | (set() if space.queue else {item["kind"] for item in built["queues"]})
    objects = {json.dumps(item) for each in built.values() for item in each if item["kind"] not in absent}

    flags = ("--namespace=default", "--dry-run=server", "--validate=strict", "--output=name")
    accepted = space.cluster.kubectl("apply", *flags, "-f", "-", input="\n".join(objects))

    assert len(accepted.split()) == len(objects)


@pytest.mark.parametrize("fabric", ["infiniband", "roce", "sriov"])
def test_a_fabric_gives_a_job_devices_that_the_queue_covers_and_networks_that_exist(built, fabric):
    objects = built[f"overlays/{fabric}"]

    job = site_of(objects).apply(MPIJob.from_dict({"name": "a", "image": "b", "command": ["c"], "rdma": True}))

    [queue] = of_kind(built["queues"], "ClusterQueue")
    assert job.rdma.resource in queue["spec"]["resourceGroups"][0]["coveredResources"]
    networks = of_kind(objects, "NetworkAttachmentDefinition")
    assert job.rdma.networks == tuple(item["metadata"]["name"] for item in networks)
    assert job.rdma.networks == tuple(json.loads(item["spec"]["config"])["name"] for item in networks)


def test_overlays_compose_and_set_the_helper_image(built):
    team, disconnected = site_of(built["examples/team"]), site_of(built["overlays/disconnected"])

    assert team.helper_image == f"registry.example/{site_of(built['site']).helper_image}"
    assert team.rdma == site_of(built["overlays/roce"]).rdma
    assert team.mirrors == disconnected.mirrors
    assert yaml.safe_load(team.mirrors)["offline"]
    [policy] = of_kind(built["examples/team"], "NetworkPolicy")
    assert policy["spec"]["egress"] == list(team.egress) != [{}]


def test_openshift_chooses_every_uid_and_its_nodes_are_changed_only_on_request(built):
    for word in ("runAsUser", "fsGroup"):
        assert word in str(built["cluster"])
        assert word not in str(built["overlays/openshift"] + built["examples/team"])
    assert [folder for folder in built if of_kind(built[folder], "MachineConfig")] == ["overlays/openshift-memlock"]
    [file] = built["overlays/openshift-memlock"][0]["spec"]["config"]["storage"]["files"]
    settings = tomllib.loads(unquote(file["contents"]["source"].removeprefix("data:,")))
    assert settings == {"crio": {"runtime": {"default_ulimits": ["memlock=-1:-1"]}}}


def test_the_exporter_counts_a_run_and_the_cron_job_prunes_it(cluster, tmp_path):
    space = cluster.new_space(config=NO_WORKSPACE)
    run = space.client().submit(shell_job(space, "counted", "true"))
    # The test cluster has no kube-proxy, so the API server's cluster IP leads nowhere.
    server = urlsplit(yaml.safe_load(space.kubeconfig.read_text())["clusters"][0]["cluster"]["server"])
    address = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port or 443)}
    env = [{"name": name, "value": value} for name, value in address.items()]

    def patch(kind, spec, **fields):
        path = f"{spec}/template/spec/containers/0"
        steps = [{"op": "add", "path": f"{path}/{key}", "value": value} for key, value in fields.items()]
        return {"target": {"kind": kind}, "patch": json.dumps(steps)}

    overlay = {
        "resources": [os.path.relpath(KIT / folder, tmp_path) for folder in ("metrics", "prune")],
        "images": [{"name": "mpiflow-kfp", "newName": cluster.images["kfp"].removesuffix(":test"), "newTag": "test"}],
        "patches": [
            patch("Deployment", "/spec", env=env),
            patch("CronJob", "/spec/jobTemplate/spec", env=env, args=["--older-than=0s"]),
        ],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    space.kubectl("apply", "-k", tmp_path)
    run.wait(timeout=PATIENCE)
    space.kubectl("rollout", "status", "deployment/mpiflow-metrics", f"--timeout={PATIENCE}s")

    def succeeded(text):
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        wanted = {"namespace": space.namespace, "queue": space.queue or "", "phase": "Succeeded"}
        return {sample.name: sample.value for sample in samples if wanted.items() <= sample.labels.items()}

    def scraped():
        selector = space.get("service", "mpiflow-metrics")["spec"]["selector"]
        [pod] = space.get("pods", selector=",".join(map("=".join, selector.items())))
        path = f"/api/v1/namespaces/{space.namespace}/pods/{pod['metadata']['name']}:9464/proxy/metrics"
        return succeeded(space.kubectl("get", "--raw", path))

    assert scraped()["mpiflow_runs"] == 1
    both = mpiflow(space, "metrics", "--once", "-n", "default", code=1)
    assert succeeded(both.stdout)["mpiflow_runs"] == 1
    assert 'mpiflow_up{namespace="default"} 0' in both.stdout
    assert "The runs in default could not be read" in both.stderr

    space.kubectl("create", "job", "tonight", "--from=cronjob/mpiflow-prune")
    until(lambda: {"succeeded", "failed"} & space.get("job", "tonight")["status"].keys(), "the pruning", PATIENCE)

    assert "Removed 1 expired run" in space.kubectl("logs", "job/tonight")
    after = scraped()
    assert ("mpiflow_runs" in after, after["mpiflow_runs_finished_total"]) == (False, 1)
