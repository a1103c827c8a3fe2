"""What is sent for an attempt and for a task. tests/cluster/ runs the same objects on real controllers."""

import copy
import json
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiflow import MPIJob
from mpiflow.backends.kubernetes.render.attempt import render_attempt
from mpiflow.backends.kubernetes.render.common import AGENT, RECOVERY
from mpiflow.backends.kubernetes.render.runtimes import PACKAGED, base_runtime_name, packaged_runtime
from mpiflow.backends.kubernetes.render.task_job import render_task, restore_uris
from mpiflow.backends.kubernetes.site import Site
from mpiflow.errors import InvalidJob
from mpiflow.model.record import Attempt, Record, run_name
from mpiflow.model.status import Diagnosis
from mpiflow_initializers.tasks.spec import Task

REPOSITORY = Path(__file__).parents[4]
NOW = datetime(2026, 1, 1, tzinfo=UTC)
SITE = Site.from_config({"helper_image": "helper:1", "workspace": "pvc://shared/team", "pull_secrets": "site-registry"})


def record(key="key", attempt=None, **fields):
    job = SITE.apply(MPIJob.from_dict({"name": "train", "image": "train:1", "command": ["train"]} | fields))
    attempts = (Attempt(**{"number": 1, "not_before": NOW} | (attempt or {})),)
    return Record(id=run_name(job.name, key), key=key, job=job, created=NOW, history=(), attempts=attempts, uid="uid-1")


def jobs_of(runtime):
    return {job["name"]: job for job in runtime["spec"]["template"]["spec"]["replicatedJobs"]}


def template_of(runtime, role):
    return jobs_of(runtime)[role]["template"]["spec"]["template"]


class Rendered:
    def __init__(self, base=None, site=SITE, openshift=False, policies=(), **fields):
        self.record = record(**fields)
        self.objects = render_attempt(self.record, site, base, namespace="ml", openshift=openshift, policies=policies)
        *self.policies, self.runtime, self.trainjob = self.objects
        self.policy = self.policies[0]
        self.worker, self.launcher = template_of(self.runtime, "node"), template_of(self.runtime, "launcher")


def main(template):
    return template["spec"]["containers"][0]


def environment(template):
    return {item["name"]: item.get("value", "") for item in main(template).get("env", ())}


def leaves(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return [leaf for child in children for leaf in leaves(child)] if children else [value]


def test_the_trainjob_only_points_at_its_runtime():
    rendered = Rendered(workers=4, resources={"gpus": 8}, scheduling={"queue": "research", "priority": "high"})

    assert rendered.trainjob["spec"] == {
        "runtimeRef": {
            "apiGroup": "trainer.kubeflow.org",
            "kind": "TrainingRuntime",
            "name": f"{rendered.record.id}-1",
        },
        "trainer": {"numNodes": 4, "numProcPerNode": 8},
    }
    labels = rendered.trainjob["metadata"]["labels"]
    assert (labels["kueue.x-k8s.io/queue-name"], labels["kueue.x-k8s.io/priority-class"]) == ("research", "high")
    assert "priorityClassName" not in rendered.worker["spec"]
    assert {item["metadata"]["ownerReferences"][0]["uid"] for item in rendered.objects} == {"uid-1"}


@settings(derandomize=True, max_examples=20, deadline=None)
@given(key=st.text())
def test_any_key_leaves_room_for_the_longest_pod_name(key):
    name = Rendered(key=key, name="a" * 30, attempt={"number": 9999}).trainjob["metadata"]["name"]

    assert re.fullmatch("[a-z][a-z0-9-]{0,62}", f"{name}-launcher-0-0-abcde")


def test_nothing_that_kueue_would_drop_is_sent():
    rendered = Rendered(env={"EMPTY": ""}, volumes=[{"mount": "/data", "pvc": "data"}], rdma="rdma/ib")

    assert {"name": "EMPTY"} in main(rendered.worker)["env"]
    assert not [leaf for leaf in leaves(rendered.objects) if leaf in ("", [], None)]


def test_secrets_and_volumes_go_to_the_workers_alone():
    rendered = Rendered(secrets=["wandb"], volumes=[{"mount": "/keys", "secret": "keys"}])

    assert main(rendered.worker)["envFrom"] == [{"secretRef": {"name": "wandb"}}]
    assert {"name": "mpiflow-volume-0", "secret": {"secretName": "keys"}} in rendered.worker["spec"]["volumes"]
    assert not re.search("wandb|secretName", json.dumps(rendered.launcher))


@pytest.mark.parametrize("mount", ["/mpiflow/inputs", "/run", "/etc", "/run/mpiflow-ssh"])
def test_a_volume_may_not_hide_what_mpiflow_mounts(mount):
    with pytest.raises(InvalidJob, match="Mount it elsewhere"):
        Rendered(volumes=[{"mount": mount, "pvc": "data"}])


def test_a_workspace_may_not_lead_out_of_its_claim():
    with pytest.raises(InvalidJob, match="leads out of its volume"):
        Rendered(workspace="pvc://shared/../other")


def test_openshift_chooses_the_uid_unless_the_job_does():
    chosen = Rendered(openshift=True).worker["spec"]["securityContext"]
    asked = Rendered(openshift=True, run_as_user=1234).launcher["spec"]["securityContext"]

    assert not {"runAsUser", "fsGroup"} & set(chosen)
    assert chosen["runAsNonRoot"]
    assert asked["runAsUser"] == 1234


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({}, "mpiflow-cpu"),
        ({"rdma": "rdma/ib"}, "mpiflow-cpu"),
        ({"resources": {"gpus": 1}}, "mpiflow-gpu"),
        ({"resources": {"gpus": 1}, "rdma": "rdma/ib"}, "mpiflow-gpu-rdma"),
        ({"runtime": "theirs"}, "theirs"),
    ],
)
def test_the_base_runtime_follows_the_job(fields, name):
    assert base_runtime_name(record(**fields).job) == name


def test_an_admins_base_keeps_its_say_but_not_what_would_break_the_lifecycle():
    base = packaged_runtime("mpiflow-gpu")
    base["spec"]["mlPolicy"]["mpi"]["runLauncherAsNode"] = True
    base["spec"]["template"]["spec"].update(ttlSecondsAfterFinished=60, failurePolicy={"maxRestarts": 3})
    for role in ("node", "launcher"):
        pod = template_of(base, role)["spec"]
        pod.update(runtimeClassName="nvidia", restartPolicy="OnFailure")
        pod["containers"][0].update(args=["-D"], env=[{"name": "A", "value": "admin"}, {"name": "B", "value": "admin"}])
        pod["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "8", "cpu": "1"}}
    untouched = copy.deepcopy(base)

    rendered = Rendered(base, env={"B": "job"}, resources={"cpu": 4, "gpus": 2, "gpu_resource": "amd.com/gpu"})

    assert base == untouched
    assert rendered.worker["spec"]["runtimeClassName"] == "nvidia"
    assert environment(rendered.worker).items() >= {"A": "admin", "B": "job"}.items()
    assert main(rendered.worker)["resources"]["limits"] == {"cpu": "4", "amd.com/gpu": "2"}
    assert main(rendered.launcher)["resources"] == {"limits": {"cpu": "1"}}
    assert "args" not in main(rendered.worker)
    assert rendered.worker["spec"]["restartPolicy"] == "Never"
    assert rendered.runtime["spec"]["mlPolicy"]["mpi"]["runLauncherAsNode"] is False
    assert set(rendered.runtime["spec"]["template"]["spec"]) == {"network", "successPolicy", "replicatedJobs"}


def test_a_base_that_is_not_for_mpi_is_refused():
    base = packaged_runtime("mpiflow-cpu") | {"metadata": {"name": "torch-distributed"}}
    base["spec"]["template"]["spec"]["replicatedJobs"].pop()

    with pytest.raises(InvalidJob, match="torch-distributed is not an MPI runtime"):
        Rendered(base)


@pytest.mark.parametrize(
    ("gang", "scheduler"), [("coscheduling", "scheduler-plugins-scheduler"), ("volcano", "volcano")]
)
def test_a_pod_group_has_no_launcher_that_waits_for_the_workers(gang, scheduler):
    rendered = Rendered(scheduling={"gang": gang, "priority": "urgent"})

    assert list(rendered.runtime["spec"]["podGroupPolicy"]) == [gang]
    assert "dependsOn" not in jobs_of(rendered.runtime)["launcher"]
    for template in (rendered.worker, rendered.launcher):
        assert (template["spec"]["schedulerName"], template["spec"]["priorityClassName"]) == (scheduler, "urgent")
    assert "dependsOn" in jobs_of(Rendered().runtime)["launcher"]


def test_a_volcano_queue_is_not_given_to_kueue():
    rendered = Rendered(scheduling={"gang": "volcano", "queue": "batch"})

    assert rendered.runtime["spec"]["template"]["metadata"]["annotations"] == {
        "scheduling.volcano.sh/queue-name": "batch"
    }
    assert "kueue" not in json.dumps(rendered.trainjob)


@pytest.mark.parametrize("kind", ["required", "preferred"])
def test_topology_is_asked_for_the_workers(kind):
    rendered = Rendered(scheduling={"queue": "research", "topology": {kind: "example.com/rack"}})

    assert rendered.worker["metadata"]["annotations"][f"kueue.x-k8s.io/podset-{kind}-topology"] == "example.com/rack"


def test_rdma_goes_to_the_workers_and_forbids_tcp():
    rdma = {"resource": "openshift.io/mlx", "count": 2, "networks": ["ib0", "net/ib1"], "env": {"NCCL_IB_HCA": "mlx5"}}
    rendered = Rendered(resources={"gpus": 1}, rdma=rdma)

    assert main(rendered.worker)["resources"]["limits"] == {"nvidia.com/gpu": "1", "openshift.io/mlx": "2"}
    assert rendered.worker["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "ib0,net/ib1"
    assert environment(rendered.worker).items() >= {"NCCL_NET": "IB", "UCX_TLS": "^tcp", "NCCL_IB_HCA": "mlx5"}.items()
    assert environment(rendered.worker)["NCCL_SOCKET_IFNAME"] == "eth0"
    assert not re.search("openshift.io/mlx|cni.cncf.io", json.dumps(rendered.launcher))


@pytest.mark.parametrize("gpus", [0, 1])
def test_allow_tcp_forbids_nothing_and_still_has_open_mpi_try_ucx(gpus):
    rendered = Rendered(resources={"gpus": gpus}, rdma={"resource": "rdma/ib", "allow_tcp": True})

    assert not environment(rendered.worker).keys() & {"NCCL_NET", "UCX_TLS", "FI_PROVIDER"}
    assert environment(rendered.worker).items() >= {"OMPI_MCA_pml": "^v", "OMPI_MCA_opal_common_ucx_tls": "any"}.items()
    assert "OMPI_MCA_pml" not in environment(rendered.launcher)


@pytest.mark.parametrize(("asked", "added"), [(False, None), (True, ["IPC_LOCK"])])
def test_ipc_lock_is_added_only_on_request(asked, added):
    worker = main(Rendered(rdma={"resource": "rdma/ib", "ipc_lock": asked}).worker)

    assert worker["securityContext"]["capabilities"].get("add") == added


def test_a_restart_avoids_suspect_machines_and_has_only_the_time_that_is_left():
    rendered = Rendered(timeout="24h", attempt={"number": 2, "avoid_nodes": ("gpu-7",), "timeout": 600})

    [term] = rendered.worker["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert term["preference"]["matchFields"] == [{"key": "metadata.name", "operator": "NotIn", "values": ["gpu-7"]}]
    assert all(
        600 < job["template"]["spec"]["activeDeadlineSeconds"] < 3600 for job in jobs_of(rendered.runtime).values()
    )


def init_containers(template):
    return {container["name"]: container for container in template["spec"]["initContainers"]}


def test_both_pods_run_the_agent_that_comes_from_the_helper_image():
    rendered = Rendered()

    for template, role in ((rendered.worker, "worker"), (rendered.launcher, "launcher")):
        copier = init_containers(template)[AGENT]
        [filled] = copier["volumeMounts"]
        assert (copier["image"], main(template)["image"]) == ("helper:1", "train:1")
        assert filled | {"readOnly": True} in main(template)["volumeMounts"]
        assert main(template)["command"][-1].endswith(f"exec {filled['mountPath']}/agent {role}")
        for container in init_containers(template).values():
            assert container["securityContext"]["allowPrivilegeEscalation"] is False


def test_only_the_launchers_sidecar_gets_the_stores_secret():
    rendered = Rendered(checkpoints={"to": "s3://bucket/runs", "secret": "store-keys"})

    sidecar, pod = init_containers(rendered.launcher)[RECOVERY], rendered.launcher["spec"]
    [volume] = (volume["name"] for volume in pod["volumes"] if "store-keys" in json.dumps(volume))
    containers = (*pod["initContainers"], *pod["containers"])
    assert [each for each in containers if volume in {mount["name"] for mount in each["volumeMounts"]}] == [sidecar]
    assert "store-keys" not in json.dumps(rendered.worker)
    assert (sidecar["image"], sidecar["restartPolicy"]) == ("helper:1", "Always")
    task = json.loads(sidecar["command"][3])
    assert (task["kind"], task["run"], task["to"]) == ("resume", rendered.record.id, "s3://bucket/runs")


def job_specs(max_restarts, restarts):
    _, runtime, _ = render_attempt(
        record(max_restarts=max_restarts).changed(restarts=restarts), SITE, None, namespace="a"
    )
    return [jobs_of(runtime)[role]["template"]["spec"] for role in ("node", "launcher")]


def test_the_jobs_replace_as_many_pods_as_restarts_are_left_but_not_a_launcher_that_gave_its_verdict():
    workers, launcher = job_specs(max_restarts=5, restarts=2)

    assert (workers["completionMode"], workers["backoffLimitPerIndex"], workers["maxFailedIndexes"]) == (
        "Indexed",
        3,
        0,
    )
    assert not {"backoffLimit", "podFailurePolicy"} & workers.keys()
    assert launcher["backoffLimit"] == 3
    disrupted, verdict = launcher["podFailurePolicy"]["rules"]
    assert (disrupted["action"], disrupted["onPodConditions"][0]["type"]) == ("Count", "DisruptionTarget")
    assert verdict == {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [137, 143]}}


@pytest.mark.parametrize("restarts", [0, 2])
def test_with_no_restart_left_no_pod_is_replaced(restarts):
    for spec in job_specs(max_restarts=restarts, restarts=restarts):
        assert spec["backoffLimit"] == 0
        assert not {"backoffLimitPerIndex", "podFailurePolicy"} & spec.keys()


def test_the_network_policy_covers_every_pod_of_the_run_and_admits_only_those():
    store = {"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}
    rendered = Rendered(site=SITE.model_copy(update={"egress": (store,)}))
    task = render_task("stage", Task("stage"), "pvc://shared", SITE, rendered.record, namespace="ml")

    spec = rendered.policy["spec"]
    own = {"podSelector": spec["podSelector"]}
    for template in (rendered.worker, rendered.launcher, task["spec"]["template"]):
        assert template["metadata"]["labels"].items() >= spec["podSelector"]["matchLabels"].items()
        assert template["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    assert spec["ingress"] == [{"from": [own]}]
    peers, dns, rest = spec["egress"]
    assert (peers, rest) == ({"to": [own]}, store)
    assert {"protocol": "UDP", "port": 53} in dns["ports"]


def egress_policy(**selector):
    return {"metadata": {"name": "deny"}, "spec": {"podSelector": selector, "policyTypes": ["Egress"]}}


def is_task(operator):
    return {"matchExpressions": [{"key": "mpiflow.dev/task", "operator": operator}]}


@pytest.mark.parametrize(
    "existing",
    [
        [],
        [egress_policy(matchLabels={"app": "database"})],
        [{"metadata": {}, "spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}],
    ],
)
def test_egress_that_the_namespace_leaves_open_is_not_cut(existing):
    [policy] = Rendered(policies=existing).policies

    assert policy["spec"]["policyTypes"] == ["Ingress"]
    assert "egress" not in policy["spec"]


@pytest.mark.parametrize("selector", [{}, {"matchLabels": {"team": "vision"}}])
def test_restricted_egress_gains_only_the_runs_own_pods_and_dns(selector):
    [policy] = Rendered(policies=[egress_policy(**selector)], labels={"team": "vision"}).policies

    peers, dns = policy["spec"]["egress"]
    assert policy["spec"]["policyTypes"] == ["Ingress", "Egress"]
    assert peers == {"to": [{"podSelector": policy["spec"]["podSelector"]}]}
    assert {port["port"] for port in dns["ports"]} == {53, 5353}


@pytest.mark.parametrize(("restricted", "operator"), [("DoesNotExist", "In"), ("Exists", "NotIn")])
def test_where_only_some_pods_are_restricted_the_others_stay_open(restricted, operator):
    for_all, for_some = Rendered(policies=[egress_policy(**is_task(restricted))]).policies

    assert (for_all["spec"]["policyTypes"], for_some["spec"]["policyTypes"]) == (["Ingress"], ["Egress"])
    [rule] = for_some["spec"]["podSelector"]["matchExpressions"]
    assert (rule["operator"], rule["values"]) == (operator, ["launcher", "node"])


def test_the_shipped_policy_for_tasks_opens_nothing():
    spec = yaml.safe_load((REPOSITORY / "runtimes/namespace/tasks.yaml").read_text())["spec"]

    assert spec.keys() == {"podSelector", "policyTypes"}
    assert spec["policyTypes"] == ["Ingress"]


def claim_mounts(pod):
    claims = {volume["name"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume}
    mounts = (mount for each in (*pod.get("initContainers", ()), *pod["containers"]) for mount in each["volumeMounts"])
    return {mount.get("subPath", "/") for mount in mounts if mount["name"] in claims}


def test_training_pods_mount_only_the_runs_folder_unless_root_may_not_make_it():
    rendered, squashed = Rendered(), Rendered(site=SITE.model_copy(update={"root_squash": True}))

    for template in (rendered.worker, rendered.launcher):
        assert claim_mounts(template["spec"]) == {f"team/runs/{rendered.record.id}"}
    assert "/" in claim_mounts(squashed.worker["spec"])


@pytest.mark.parametrize(
    ("task", "folders"),
    [
        (Task("stage", "a", uri="s3://b/c"), {"team/inputs", "team/runs/a"}),
        (Task("stage", uri="pvc://shared/team/inputs/sha256-0"), {"team/inputs"}),
        (Task("stage", uri="pvc://shared/data/typo"), {"team/inputs", "data"}),
        (Task("restore", "a", resume_from="b"), {"team/runs"}),
        (Task("upload", "a", to="pvc://shared/results/x"), {"team/runs/a", "results/x"}),
        (Task("collect", "a", to="pvc://shared/team"), {"team"}),
        (Task("call", operation="prune"), {"/"}),
        (Task("call", operation="webhook", secret="hook"), set()),
    ],
)
def test_a_task_mounts_only_the_folders_that_it_works_on(task, folders):
    job = render_task("task", task, "pvc://shared/team", SITE, None, namespace="ml")

    assert claim_mounts(job["spec"]["template"]["spec"]) == folders


def test_a_task_with_no_run_has_the_identity_of_the_job_that_it_is_given():
    toleration = {"key": "pool", "operator": "Exists"}
    fields = {"service_account": "irsa", "run_as_user": 1234, "pull_secrets": ["own"], "labels": {"team": "vision"}}
    job = record(**fields, scheduling={"tolerations": [toleration]}).job

    template = render_task("a", Task("stage"), "pvc://shared", SITE, None, namespace="ml", job=job)["spec"]["template"]

    pod = template["spec"]
    assert (pod["serviceAccountName"], pod["securityContext"]["runAsUser"]) == ("irsa", 1234)
    assert (pod["tolerations"], pod["imagePullSecrets"][-1]) == ([toleration], {"name": "own"})
    assert template["metadata"]["labels"]["team"] == "vision"


@pytest.mark.parametrize(
    ("queue", "followed"), [("research", ["kubernetes.io/arch", "pool"]), (None, ["kubernetes.io/arch"])]
)
def test_the_launcher_may_go_wherever_the_workers_do_and_prefers_their_nodes(queue, followed):
    scheduling = {"queue": queue, "node_selector": {"kubernetes.io/arch": "arm64", "pool": "mi300"}}
    patch = {"worker": {"spec": {"tolerations": [{"key": "reserved", "operator": "Exists"}]}}}
    rendered = Rendered(resources={"gpus": 8, "gpu_resource": "amd.com/gpu"}, scheduling=scheduling, pod_patch=patch)

    launcher = rendered.launcher["spec"]
    assert {"amd.com/gpu", "reserved"} <= {toleration["key"] for toleration in launcher["tolerations"]}
    assert list(launcher["nodeSelector"]) == followed
    [term] = launcher["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert set(term["podAffinityTerm"]["labelSelector"]["matchLabels"].values()) == {f"{rendered.record.id}-1", "node"}


@pytest.mark.parametrize(("kind", "ruled_out"), [("bad-gpu", True), ("worker-lost", False)])
def test_with_a_topology_a_node_with_faulty_hardware_is_ruled_out(kind, ruled_out):
    first = record(scheduling={"queue": "research", "topology": {"required": "example.com/rack"}})
    first = first.with_attempt(diagnosis=Diagnosis(kind=kind, summary="", next_step="", suspect_node="gpu-7"))
    again = first.changed(attempts=(*first.attempts, Attempt(number=2, not_before=NOW, avoid_nodes=("gpu-7",))))

    _, runtime, _ = render_attempt(again, SITE, None, namespace="ml")

    affinity = template_of(runtime, "node")["spec"]["affinity"]["nodeAffinity"]
    assert ("gpu-7" in json.dumps(affinity.get("requiredDuringSchedulingIgnoredDuringExecution"))) == ruled_out


def test_a_pod_groups_time_in_its_queue_does_not_count_towards_its_deadline():
    rendered = Rendered(scheduling={"gang": "volcano"}, timeout="1h", attempt={"timeout": 3600})

    assert "activeDeadlineSeconds" not in jobs_of(rendered.runtime)["node"]["template"]["spec"]
    assert rendered.worker["spec"]["activeDeadlineSeconds"] > 3600


def test_a_task_sees_each_claim_and_its_secret_as_folders():
    site = SITE.model_copy(update={"mirrors": "offline: true"})
    task = Task("stage", uri="pvc://archive/a $(b)", to="pvc://shared/out", secret="s3")

    job = render_task("stage", task, "pvc://shared/team", site, None, namespace="ml")

    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    sent = json.loads(container["args"][1])
    assert (sent["workspace"], sent["uri"], sent["to"]) == (
        "/pvc/shared/team",
        "/pvc/archive/a $$(b)",
        "/pvc/shared/out",
    )
    mounted = [mount["mountPath"] for mount in container["volumeMounts"]]
    claims = ["/pvc/shared/team/inputs", "/pvc/archive/a $(b)", "/pvc/shared/out"]
    assert mounted == [*claims, f"{sent['secrets']}/s3", "/mpiflow/site"]
    assert container["env"] == [{"name": "MPIFLOW_MIRRORS", "value": "/mpiflow/site/mirrors"}]
    assert pod["imagePullSecrets"] == [{"name": "site-registry"}]
    assert restore_uris({"all": [{"uri": "/pvc/shared/out/x"}], "n": 1}) == {
        "all": [{"uri": "pvc://shared/out/x"}],
        "n": 1,
    }


def test_extended_resources_and_claims_go_to_the_workers_alone():
    extended = {"vpc.amazonaws.com/efa": "32", "hugepages-2Mi": "5120Mi"}
    rendered = Rendered(resources={"extended": extended, "claims": "imex"})

    [claim] = rendered.worker["spec"]["resourceClaims"]
    assert claim["resourceClaimTemplateName"] == "imex"
    claims = [{"name": claim["name"]}]
    assert main(rendered.worker)["resources"] == {"requests": extended, "limits": extended, "claims": claims}
    assert "com/efa" not in json.dumps(rendered.launcher)


def test_a_pod_patch_merges_by_name_replaces_a_volume_and_removes_with_null():
    patch = MPIJob.from_text("""
        name: a
        command: a
        pod_patch:
          worker:
            spec:
              hostIPC: true
              priority: 7
              enableServiceLinks: null
              volumes: [{name: mpiflow-shm, hostPath: {path: /dev/shm}}]
              containers: [{name: node, env: [{name: B, value: "1"}]}, {name: side, image: side}]
    """).pod_patch
    worker = Rendered(env={"A": "0"}, pod_patch=patch).worker

    assert (worker["spec"]["hostIPC"], worker["spec"]["priority"]) == (True, 7)
    assert "enableServiceLinks" not in worker["spec"]
    assert {"name": "mpiflow-shm", "hostPath": {"path": "/dev/shm"}} in worker["spec"]["volumes"]
    assert environment(worker).items() >= {"A": "0", "B": "1"}.items()
    assert [container["image"] for container in worker["spec"]["containers"]] == ["train:1", "side"]
    with pytest.raises(InvalidJob, match=r"no container named trainer\. Name the main one node"):
        Rendered(pod_patch={"worker": {"spec": {"containers": [{"name": "trainer", "workingDir": "/a"}]}}})


@pytest.mark.parametrize("name", PACKAGED)
def test_the_shipped_runtimes_are_the_packaged_ones(name):
    shipped = yaml.safe_load((REPOSITORY / f"runtimes/cluster/{name}.yaml").read_text())

    assert shipped == packaged_runtime(name), "Run runtimes/generate.py."


@pytest.mark.parametrize(
    "script", sorted((REPOSITORY / "components/mpiflow/launch").rglob("*.sh")), ids=lambda p: p.name
)
def test_the_pods_scripts_parse_as_posix_sh(script):
    assert subprocess.run(["sh", "-n", script], capture_output=True).stderr == b""
