"""What an admin applies from runtimes/, beyond the runtimes and roles."""

import json
import re
import shutil
import tomllib
from urllib.parse import unquote

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from cluster.harness.host import REPOSITORY
from cluster.harness.mpiflow_controller import NAME, NAMESPACE
from mpiflow import MPIJob, Phase
from mpiflow.backends.kubernetes.site import Site
from support.cluster_runs import NO_NODE, NO_WORKSPACE, PATIENCE, shell_job
from support.waiting import until

KIT = REPOSITORY / "runtimes"
FOLDERS = sorted(str(path.parent.relative_to(KIT)) for path in KIT.rglob("kustomization.yaml"))
NOT_IN_THE_TEST_CLUSTER = {"NetworkAttachmentDefinition", "MachineConfig", "ServiceMonitor", "PrometheusRule"}
NOT_IN_THE_TEST_CLUSTER |= {"Route", "OAuthClient"}


@pytest.fixture(scope="module")
def built(cluster):
    return {folder: list(yaml.safe_load_all(cluster.kubectl("kustomize", KIT / folder))) for folder in FOLDERS}


def of_kind(objects, kind):
    return [item for item in objects if item["kind"] == kind]


def selected(cluster, kind, labels):
    selector = ",".join(map("=".join, labels.items()))
    return json.loads(cluster.controller.kubectl("get", kind, f"--selector={selector}", "--output=json"))["items"]


def site_of(objects):
    [config] = (item for item in objects if item["metadata"]["name"] == "mpiflow-config")
    return Site.from_config(config["data"])


def test_the_server_accepts_every_object(built, space):
    absent = NOT_IN_THE_TEST_CLUSTER | (set() if space.queue else {item["kind"] for item in built["queues"]})
    if "admissionregistration.k8s.io/v1beta1" not in space.kubectl("api-versions").split():
        absent |= {item["kind"] for item in built["components/record-callers"]}
    objects = {json.dumps(item) for each in built.values() for item in each if item["kind"] not in absent}
    text = "\n".join(objects).replace('"namespace": "ml"', f'"namespace": "{space.namespace}"')

    flags = ("--dry-run=server", "--validate=strict", "--output=name")
    accepted = space.cluster.kubectl("apply", *flags, "-f", "-", input=text)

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


def test_the_controller_meets_the_restricted_standard_as_shipped(built, space):
    [deployment] = of_kind(built["overlays/openshift"], "Deployment")
    spec = deployment["spec"]["template"]["spec"] | {"serviceAccountName": "mpiflow"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "controller"}, "spec": spec}

    assert space.kubectl("create", "--dry-run=server", "--output=name", "-f", "-", input=json.dumps(pod))


def test_the_service_that_the_monitor_selects_counts_a_run_once(built, cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    run = space.client().submit(shell_job(space, "counted", "true", scheduling=NO_NODE))
    run.cancel()
    [monitor] = of_kind(built["metrics/prometheus"], "ServiceMonitor")
    [service] = selected(cluster, "services", monitor["spec"]["selector"]["matchLabels"])
    [port] = (port for port in service["spec"]["ports"] if port["name"] == monitor["spec"]["endpoints"][0]["port"])

    def counts():
        pods = (pod["metadata"]["name"] for pod in selected(cluster, "pods", service["spec"]["selector"]))
        paths = (f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}:{port['port']}/proxy/metrics" for pod in pods)
        families = (f for path in paths for f in text_string_to_metric_families(cluster.kubectl("get", "--raw", path)))
        wanted = {"namespace": space.namespace, "phase": "Cancelled"}.items()
        samples = (sample for family in families if family.name == "mpiflow_runs" for sample in family.samples)
        return [sample.value for sample in samples if wanted <= sample.labels.items() and sample.value]

    cluster.controller.scale(2)
    try:
        assert until(counts, "the run to be counted") == [1]
    finally:
        cluster.controller.scale(1)


def test_kubectl_shows_and_explains_a_run(bare):
    run = bare.client().submit(shell_job(bare, "shown", "true", workers=2, resources={"gpus": 3}, scheduling=NO_NODE))
    run.cancel()

    heading, row = (line.split() for line in bare.kubectl("get", "trun", run.id, "--output=wide").splitlines())

    shown = dict(zip(heading, row, strict=False))
    assert [shown[key] for key in ("PHASE", "WORKERS", "GPUS", "RESTARTS")] == ["Cancelled", "2", "6", "0"]
    assert shown["SUBMITTED-BY"] == f"system:serviceaccount:{bare.namespace}:mpiflow"
    assert "retry a failed or cancelled run" in bare.kubectl("explain", "trainingrun.spec.submission")


@pytest.mark.thorough
def test_a_controller_that_is_limited_to_a_namespace_has_no_rights_in_another(cluster, tmp_path):
    served, other = (cluster.new_space(config=NO_WORKSPACE) for _ in range(2))
    kit = shutil.copytree(KIT, tmp_path / "runtimes")
    for path in (kit / "components/namespaced").iterdir():
        path.write_text(re.sub(r"\bml\b", served.namespace, path.read_text()))
    job = shell_job(other, "ignored", "true").to_dict()
    by_hand = {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingRun", "metadata": {"name": "ignored"}}

    try:
        cluster.kubectl("delete", "clusterrolebinding", "mpiflow-controller", "mpiflow-migration")
        cluster.install(kit=kit / "overlays/namespaced")
        other.apply(by_hand | {"spec": {"job": job}})

        status = served.client().submit(shell_job(served, "served", "true")).wait(timeout=PATIENCE)

        assert status.phase == Phase.SUCCEEDED
        assert "status" not in other.get("trainingrun", "ignored")
        with pytest.raises(RuntimeError, match="Forbidden"):
            other.kubectl("get", "pods", f"--as=system:serviceaccount:{NAMESPACE}:{NAME}")
        assert "forbidden" not in cluster.controller.log().lower()
    finally:
        other.kubectl("delete", "trainingrun", "ignored", "--ignore-not-found")
        cluster.install()
