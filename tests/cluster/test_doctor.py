"""`mpiflow doctor`, the roles, and what a run tells the cluster about itself."""

import json

import pytest

from mpiflow import BadInput, InvalidJob, MPIJob
from support.cluster_runs import (
    FOR_EVER,
    PATIENCE,
    mpiflow,
    shell_job,
    start_mpiflow,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.user_manifests import mpi_job
from support.waiting import until


def core(kind, name, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def said(checks, state):
    return "\n".join(f"{check.name}: {check}" for check in checks if check.state == state)


@side_by_side
def test_every_obstacle_is_listed_at_once_and_what_may_not_be_read_is_not_checked(cluster):
    space = cluster.new_space()
    space.apply(
        core("ResourceQuota", "team", hard={"requests.nvidia.com/gpu": 8, "pods": 50}),
        core("LimitRange", "sizes", limits=[{"type": "Container", "max": {"memory": "4Gi"}}]),
        core(
            "PersistentVolumeClaim", "solo", accessModes=["ReadWriteOnce"], resources={"requests": {"storage": "1Gi"}}
        ),
    )
    job = shell_job(
        space,
        "hopeless",
        "true",
        workers=3,
        resources={"gpus": 8, "memory": "8Gi", "extended": {"example.com/nic": 1}, "claims": "no-claim"},
        workspace="pvc://solo/work",
        secrets=["store", "no-secret"],
        rdma={"resource": "rdma/ib", "networks": "ib-net"},
        scheduling={"priority": "no-priority"},
        pod_patch={"worker": {"spec": {"hostNetwrok": True}}},
    )
    admin = space.client(space.account("mpiflow-admin", everywhere=True))

    as_user, as_admin = space.client().doctor(job), admin.doctor(job)

    for words in (
        "no WorkloadPriorityClass named no-priority",
        "needs Multus",
        'unknown field "spec.template.spec.replicatedJobs[0].template.spec.template.spec.hostNetwrok"',
        "no ResourceClaimTemplate named no-claim",
        "requests.nvidia.com/gpu 24 requested, 0 used, 8 free",
        "the worker asks for memory 8Gi, over the maximum of 4Gi",
    ):
        assert words in said(as_user, "failed")
    assert "solo is not ReadWriteMany" in said(as_user, "warning")
    assert {c.name for c in as_user if c.state == "not-checked"} == {"secret", "cluster-queue", "nodes"}
    assert not {"secret", "cluster-queue", "nodes"} & {c.name for c in as_user if c.state != "not-checked"}
    for words in (
        "does not cover example.com/nic",
        "nvidia.com/gpu 24 requested, 0 used, 16 free",
        "no example.com/nic",
    ):
        assert words in said(as_admin, "failed")
    secrets = space.client(cluster.admin_kubeconfig).doctor(job)
    assert "no Secret named no-secret" in said(secrets, "failed")
    assert "The Secret store exists" in said(secrets, "ok")
    assert all(check.fix for check in as_admin if check.state == "failed")
    assert space.client().list() == []


@side_by_side
def test_a_kueue_that_does_not_match_trainer_or_ignores_the_kind_is_found(bare):
    labels = {"app.kubernetes.io/name": "kueue"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "m", "image": "example/kueue:v0.16.2"}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}
    bare.apply(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "k", "labels": labels}, "spec": spec}
    )
    job, manifest = shell_job(bare, "queued", "true"), mpi_job(bare.image, "pass")
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": bare.queue}
    try:
        as_admin = bare.client(bare.cluster.admin_kubeconfig).doctor(job)
    finally:
        bare.kubectl("delete", "deployment", "k")

    assert "Kueue 0.16.2 does not match Trainer 2.2 or later" in said(as_admin, "failed")
    assert "kueue: Kueue manages TrainJobs" in said(bare.client().doctor(job), "ok")
    with pytest.raises(InvalidJob, match="Kueue does not manage MPIJobs"):
        bare.client().submit(MPIJob.from_dict(manifest))


@side_by_side
def test_pods_that_the_namespace_or_the_server_would_refuse_are_found(bare):
    def patched(**spec):
        return shell_job(bare, "patched", "true", pod_patch={"worker": {"spec": spec}})

    doctor = bare.client().doctor

    assert "pods: The pods are valid" in said(doctor(shell_job(bare, "plain", "true")), "ok")
    assert "runAsUser=0" in said(doctor(MPIJob.from_dict(mpi_job(bare.image, "pass"))), "failed")
    on_the_host = patched(volumes=[{"name": "host", "hostPath": {"path": "/data"}}])
    assert "restricted Pod Security Standard, which the namespace enforces" in said(doctor(on_the_host), "failed")
    assert "refuses the worker's pod: spec.template.spec.dnsPolicy" in said(doctor(patched(dnsPolicy="No")), "failed")


@side_by_side
def test_submit_names_every_cheap_problem_and_the_account(bare):
    job = shell_job(bare, "refused", "true", runtime="absent", scheduling={"queue": "trainign"})

    with pytest.raises(InvalidJob) as raised:
        bare.client().submit(job)

    assert f"system:serviceaccount:{bare.namespace}:mpiflow, the job has 2 problems" in str(raised.value)
    assert "no LocalQueue named trainign" in str(raised.value)
    assert "Use one of training" in str(raised.value)


@pytest.mark.thorough
@side_by_side
def test_a_probe_reports_what_the_ranks_see_and_leaves_nothing(bare, tmp_path):
    too_old = "def __getattr__(name): raise RuntimeError('The NVIDIA driver on your system is too old')"
    bare.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "torch"}, "data": {"torch.py": too_old}})
    torch = {"volumes": [{"mount": "/faulty", "config_map": "torch"}], "env": {"PYTHONPATH": "/faulty"}}
    job = shell_job(bare, "big", "false", workers=4, resources={"gpus": 2}, rdma="rdma/ib", **torch)
    (tmp_path / "job.yaml").write_text(job.to_yaml())

    result = json.loads(mpiflow(bare, "doctor", tmp_path / "job.yaml", "--probe", "-o", "json", code=1).stdout)

    probe = result["probe"]
    seen = [(host["ranks"], host["gpus"], host["rdma_devices"]) for host in probe["hosts"]]
    assert seen == [([0, 1], 0, []), ([2, 3], 0, [])]
    assert probe["latency_us"] > 0
    assert probe["bandwidth_mb_s"] > 0
    failures = " ".join(check["summary"] for check in result["checks"] if check["state"] == "failed")
    for words in ("sees 0 of its 2 GPUs", "has no RDMA device", f"may lock only {probe['hosts'][0]['locked_kib']} KiB"):
        assert words in failures
    assert "could not run a kernel on its GPU: RuntimeError: The NVIDIA driver" in failures
    assert probe["run"] not in [status.run for status in bare.client().list()]


@side_by_side
def test_a_viewer_follows_a_run_and_can_change_nothing_and_a_neighbour_sees_nothing(bare, space):
    origin = {"dag": "retrain", "dag_run": "scheduled__2026-12-01T00:00:00+00:00"}
    job = shell_job(bare, "watched", FOR_EVER)
    run = bare.client().submit(job, origin=origin)
    viewer, lines = bare.account("mpiflow-viewer"), []
    watching = start_mpiflow(bare, "status", run.id, "--watch", kubeconfig=viewer, stdout=-1)
    try:
        watch_until_printed(run, "ready")
        while "1/1 workers running\n" not in "".join(lines):
            lines.append(watching.stdout.readline())
            assert lines[-1], lines

        assert "[rank 0] ready" in mpiflow(bare, "logs", run.id, kubeconfig=viewer).stdout
        assert "1/1 workers running" in mpiflow(bare, "list", kubeconfig=viewer).stdout
        with pytest.raises(BadInput, match="may not create trainingruns") as refused:
            bare.client(viewer).submit(job)
        assert refused.value.code == "forbidden"
        for command in ("cancel", "delete"):
            assert "may not change the run" in mpiflow(bare, command, run.id, kubeconfig=viewer, code=2).stderr
        for outsider in (space.kubeconfig, space.account("mpiflow-viewer")):
            for attempt in (lambda client: client.list(), lambda client: client.get(run.id)):
                with pytest.raises(BadInput, match=r"refused \(403\)"):
                    attempt(bare.client(outsider))
        by_origin = "mpiflow.dev/dag=retrain,mpiflow.dev/dag-run=scheduled__2026-12-01T00-00-00-00-00"
        assert sorted(item["kind"] for item in bare.get("trainjobs,pods", selector=by_origin)) == [
            "Pod",
            "Pod",
            "TrainJob",
        ]

        run.cancel()
        assert watching.wait(PATIENCE) == 1
    finally:
        watching.kill()
    assert "was cancelled" in watching.stdout.read()

    def all_events():
        found = bare.get("events", selector=f"mpiflow.dev/run={run.id}")
        return found[-1]["reason"] == "Cancelled" and found

    events = until(all_events, "the last event")
    assert [event["reason"] for event in events] == [change.phase for change in run.record().history]
    assert {event["involvedObject"]["name"] for event in events} == {run.id}
