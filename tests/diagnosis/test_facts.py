"""Diagnoses from what Kubernetes, Trainer and Kueue say, and the decisions that follow a diagnosis."""

from datetime import UTC, datetime, timedelta

import pytest

from mpiflow.diagnosis import (
    costs_restart,
    diagnose,
    is_unrecoverable,
    restart_in_place,
    should_restart,
    with_checkpoint,
)
from mpiflow.model.status import Collection, Fact
from mpiflow.report import failure_text

START = datetime(2026, 3, 1, 3, 0, tzinfo=UTC)
FLAVORS = "couldn't assign flavors to pod set node: "
TOO_BIG = "insufficient quota for nvidia.com/gpu in flavor a, request (20) > maximum capacity (16)"
BUSY = "insufficient unused quota for nvidia.com/gpu in flavor b, 8 more needed"
RAISED = 'Traceback (most recent call last):\n  File "t.py", line 1, in f\nValueError: bad row'


def on_worker(reason, message="", source="pod", at=60):
    time = START + timedelta(seconds=at)
    return Fact(
        source=source, reason=reason, message=message, subject="sft-node-0-1", worker=1, node="gpu-1", time=time
    )


def ours(reason, message=""):
    return Fact(source="mpiflow", reason=reason, message=message)


@pytest.mark.parametrize(
    ("kind", "source", "reason", "message"),
    [
        ("runtime-missing", "trainjob", "TrainingRuntimeNotSupported", "unsupported runtime"),
        ("refused", "event", "TrainJobResourcesCreationFailed", "JobSet name is too long"),
        ("queue-invalid", "workload", "Inadmissible", "LocalQueue reserch doesn't exist"),
        ("queue-invalid", "workload", "Pending", "workload namespace doesn't match ClusterQueue selector"),
        ("queue-invalid", "workload", "NoWorkload", "Kueue made no Workload"),
        ("never-admitted", "workload", "Pending", FLAVORS + TOO_BIG),
        ("never-admitted", "workload", "Pending", FLAVORS + "resource rdma/ib unavailable in ClusterQueue"),
        ("never-admitted", "workload", "Pending", FLAVORS + "flavor a doesn't match node affinity"),
        ("timeout", "workload", "DeactivatedDueToMaximumExecutionTimeExceeded", "deactivated"),
        ("deactivated", "workload", "Deactivated", "The workload is deactivated"),
        ("pods-refused", "event", "FailedCreate", 'pods "a" is forbidden: violates PodSecurity "restricted:latest"'),
        ("pods-refused", "event", "FailedCreate", 'pods "a" is forbidden: exceeded quota: team, requested: cpu=9'),
        ("image-pull", "pod", "ImagePullBackOff", 'Back-off pulling image "train:9"'),
        ("secret-missing", "pod", "CreateContainerConfigError", 'secret "wandb" not found'),
        ("volume-unavailable", "pod", "Unschedulable", 'persistentvolumeclaim "data" not found. not found'),
        (
            "volume-unavailable",
            "event",
            "FailedAttachVolume",
            'Multi-Attach error for volume "v" Volume is already used by pod(s) a',
        ),
        ("program-missing", "pod", "StartError", 'exec: "sh": executable file not found in $PATH'),
    ],
)
def test_what_can_never_start_is_fatal_and_not_retried(record, kind, source, reason, message):
    fact = Fact(source=source, reason=reason, message=message)

    found = diagnose(record(Fact(source="trainjob", reason="FailedJobs"), fact), [])

    assert is_unrecoverable(fact)
    assert (found.kind, found.worth_retrying) == (kind, False)
    assert message in found.evidence[0]
    assert found.next_step


@pytest.mark.parametrize(
    ("source", "reason", "message"),
    [
        ("workload", "Pending", FLAVORS + BUSY),
        ("workload", "Pending", f"{FLAVORS}{TOO_BIG}, {BUSY}"),
        ("workload", "Preempted", "Preempted to accommodate a workload"),
        ("pod", "Unschedulable", "0/3 nodes are available: 3 Insufficient nvidia.com/gpu, 1 had untolerated taint"),
        ("pod", "ErrImagePull", "dial tcp: i/o timeout"),
        ("pod", "CreateContainerConfigError", "failed to sync secret cache: timed out waiting for the condition"),
        ("event", "FailedMount", 'secret "sft-abc-1-mpi-ssh-auth" not found'),
        ("event", "FailedCreate", 'pods "a" is forbidden: status unknown for quota: team'),
        ("event", "TrainJobResourcesCreationFailed", "failed calling webhook: connection refused"),
    ],
)
def test_what_may_pass_is_not_fatal(source, reason, message):
    assert not is_unrecoverable(Fact(source=source, reason=reason, message=message))


@pytest.mark.parametrize(
    ("kind", "fact", "node"),
    [
        ("evicted", on_worker("Evicted", "The node was low on resource: memory."), "gpu-1"),
        ("evicted", on_worker("EvictionByEvictionAPI"), "gpu-1"),
        ("preempted", on_worker("PreemptionByScheduler"), None),
        ("bad-gpu", on_worker("UnexpectedAdmissionError", "Allocate failed: GPU is lost"), "gpu-1"),
        ("worker-lost", on_worker("worker-lost", "the pod was deleted", "mpiflow"), "gpu-1"),
        ("node-unreachable", on_worker("node-unreachable", "not ready", "mpiflow"), "gpu-1"),
    ],
)
def test_a_fault_of_the_cluster_is_restarted_away_from_its_node(record, log, kind, fact, node):
    lines = log(60, "[mpiflow] stopping", (0, RAISED), "[mpiflow] exit rank=0 code=1")

    found = diagnose(record(fact), lines)

    assert (found.kind, found.worker, found.suspect_node) == (kind, 1, node)
    assert should_restart(record(fact), found) is not None


def test_a_sigkill_is_out_of_memory_only_with_evidence(record, log):
    lines = log(60, "[mpiflow] exit rank=3 code=137")
    killed_for_memory = record(
        on_worker("OOMKilled"), on_worker("worker-lost", source="mpiflow"), resources={"memory": "64Gi"}
    )

    found = diagnose(killed_for_memory, lines)

    assert (found.kind, found.rank, should_restart(killed_for_memory, found)) == ("host-oom", 3, None)
    assert "`resources.memory` (now 64Gi)" in found.next_step
    assert diagnose(record(), lines).kind == "killed"


def test_the_launchers_memory_has_its_own_setting(record, log):
    assert "launcher.memory" in diagnose(record(Fact(source="pod", reason="OOMKilled")), log()).next_step


def test_the_teardown_after_a_ranks_own_error_does_not_make_it_worth_retrying(record, log):
    lines = log(30, (0, RAISED), "[mpiflow] exit rank=0 code=1")

    assert diagnose(record(on_worker("worker-lost", source="mpiflow")), lines).kind == "application-error"


def test_an_error_that_follows_the_loss_of_a_worker_is_not_the_users(record, log):
    lines = log(90, (0, RAISED), "[mpiflow] exit rank=0 code=1")

    assert diagnose(record(on_worker("worker-lost", source="mpiflow")), lines).kind == "worker-lost"


def test_what_the_job_got_past_before_its_ranks_started_is_no_cause(record, log):
    old = [on_worker("ImagePullBackOff", at=-60), on_worker("Preempted", source="workload", at=-300)]

    assert diagnose(record(*old), log("[mpiflow] exit rank=1 code=137")).kind == "killed"


def test_a_start_timeout_says_why_the_pods_waited(record):
    unplaced = on_worker("Unschedulable", "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.")

    found = diagnose(record(ours("start-timeout"), unplaced), [])

    assert found.kind == "start-timeout"
    assert "Insufficient nvidia.com/gpu" in found.evidence[0]


@pytest.mark.parametrize("kind", ["staging-failed", "collect-failed"])
def test_a_store_that_cannot_be_reached_is_named(record, kind):
    message = "Cannot reach https://s3.example:9000 (timed out). Check the address."

    found = diagnose(record(Fact(source="mpiflow", reason=kind, message=message)), [])

    assert found.kind == kind
    assert "the store at https://s3.example:9000 cannot be reached" in found.summary


def test_a_mesh_sidecar_is_blamed_only_when_ssh_fails(record, log):
    meshed = record(on_worker("MeshSidecar", "istio-proxy"))

    assert diagnose(meshed, log("[mpiflow] fault kind=ssh-failed -- reset", started=False)).kind == "mesh-sidecar"
    assert diagnose(meshed, log((0, RAISED), "[mpiflow] exit rank=0 code=1")).kind == "application-error"


def test_a_link_that_is_down_is_told_from_a_missing_device(record, log):
    found = diagnose(record(), log("[mpiflow] fault kind=rdma-missing worker=1 -- no port is active: a port 1 is DOWN"))

    assert (found.kind, found.summary) == ("rdma-missing", "worker 1 has an RDMA device whose link is down")


def test_a_wrappers_fault_comes_before_the_exit_that_it_causes(record, log):
    lines = log("[mpiflow] fault kind=rdma-missing worker=1 -- no device", "[mpiflow] exit rank=2 code=1")

    found = diagnose(record(), lines)

    assert (found.kind, found.worker, found.evidence) == ("rdma-missing", 1, ("no device",))


def test_a_rank_that_hangs_after_its_traceback_is_not_restarted_as_a_stall(record, log):
    found = diagnose(record(ours("stall")), log((2, RAISED), 600, "[mpiflow] stopping"))

    assert (found.kind, found.rank, found.worth_retrying) == ("application-error", 2, False)


def test_restarts_back_off_and_run_out(record, log):
    run = record(max_restarts=9)
    found = diagnose(run, log("[mpiflow] exit rank=1 code=137"))

    delays = [should_restart(run.changed(restarts=n).with_attempt(number=n + 1), found) for n in range(10)]

    assert [delay and delay.total_seconds() for delay in delays] == [5, 10, 20, 40, 80, 160, 300, 300, 300, None]
    assert should_restart(run.changed(restarts=3), found).total_seconds() == 5  # Restarts in place add no wait.
    assert should_restart(run.changed(cancel="enough"), found) is None


@pytest.mark.parametrize(
    ("backend", "steps"),
    [("kubernetes", [(0, False), (5, False), (10, True), None]), ("local", [(0, False), (1, False), (2, False), None])],
)
def test_a_fault_that_repeats_gets_a_wait_then_a_new_pod_then_a_new_attempt(record, log, backend, steps):
    run = record(backend=backend)
    found = diagnose(run, log("[mpiflow] exit rank=1 code=137"))

    restarts = [restart_in_place(run, found, repeats) for repeats in range(4)]

    assert [each and (each.wait.total_seconds(), each.new_pod) for each in restarts] == steps


def test_nothing_restarts_in_place_that_would_not_get_a_new_attempt(record, log):
    run = record(max_restarts=2)
    killed, raised = diagnose(run, log("[mpiflow] exit rank=1 code=137")), diagnose(run, log((2, RAISED)))

    assert restart_in_place(run.changed(restarts=1), killed, 0)
    assert restart_in_place(run.changed(restarts=2), killed, 0) is None
    assert restart_in_place(run.changed(cancel="enough"), killed, 0) is None
    assert restart_in_place(run, raised, 0) is None


@pytest.mark.parametrize(
    ("kind", "printed"),
    [
        ("bad-gpu", "RuntimeError: CUDA error: uncorrectable ECC error encountered"),
        ("fabric-fault", "a:1:2 [0] NCCL WARN Call to ibv_modify_qp failed with error Network is unreachable"),
    ],
)
def test_faulty_hardware_restarts_in_place_only_where_there_is_no_other_node(record, log, kind, printed):
    found = diagnose(record(), log((2, printed), "[mpiflow] exit rank=2 code=1"))

    assert found.kind == kind
    assert should_restart(record(), found) is not None
    assert restart_in_place(record(), found, 0) is None
    assert restart_in_place(record(backend="local"), found, 0)


def test_preemption_costs_no_restart(record, log):
    run = record(on_worker("PreemptionByScheduler"), max_restarts=0)
    found = diagnose(run, log())

    assert not costs_restart(found)
    assert should_restart(run, found) is not None


def test_a_failure_reads_as_what_happened_the_evidence_what_is_safe_and_what_to_do(record, log):
    run = record(on_worker("OOMKilled", "at its 64Gi limit"))
    run = run.changed(collection=Collection(checkpoint="s3://ckpt/sft-abc/checkpoints/step-4000"))
    found = with_checkpoint(diagnose(run, log(60, "[mpiflow] exit rank=3 code=137")), run)

    assert with_checkpoint(found, run) == found
    assert failure_text(run.changed(diagnosis=found).status()).splitlines() == [
        "sft-abc failed: rank 3 on worker 1 ran out of memory (host-oom; not restarted).",
        "  Evidence: pod sft-node-0-1: OOMKilled: at its 64Gi limit",
        "  Saved:    s3://ckpt/sft-abc/checkpoints/step-4000",
        "  Next:     Raise `resources.memory`, or use fewer data loader processes. Files in /dev/shm count towards it. "
        "To go on from step-4000, use `mpiflow retry sft-abc --local`, or a new job with `resume_from: sft-abc`.",
    ]


@pytest.mark.parametrize("kind", ["worker-lost", "launcher-lost", "program-missing", "host-oom", "start-timeout"])
def test_advice_for_a_local_run_mentions_no_cluster(record, kind):
    advice = diagnose(record(ours(kind), backend="local"), []).next_step

    assert advice
    assert not [word for word in ("kubectl", "pod", "image", "node", "resources.memory") if word in advice]


def test_a_traceback_that_the_job_trained_on_after_does_not_explain_a_stall(record, log):
    lines = log((2, RAISED), 600, (0, '{"step": 900}'), 600, "[mpiflow] stopping")

    assert diagnose(record(ours("stall")), lines).kind == "stall"


def test_workers_that_are_stopped_for_a_stall_are_not_lost(record, log):
    lines = log(600, "[mpiflow] stopping", "[mpiflow] fault kind=worker-lost worker=0 -- told to stop")

    assert diagnose(record(ours("stall")), lines).kind == "stall"


def test_workers_that_give_up_on_a_failed_launcher_do_not_hide_why_it_failed(record, log):
    lines = log("[mpiflow] fault kind=program-missing -- the image has no mpirun", started=False)

    assert diagnose(record(on_worker("launcher-lost", source="mpiflow")), lines).kind == "program-missing"
