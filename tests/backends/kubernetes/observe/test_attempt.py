"""States of a cluster that the cluster tests cannot bring about at will: races, long waits and very large jobs."""

from datetime import UTC, datetime, timedelta

import pytest

from mpiflow import MPIJob
from mpiflow.backends.kubernetes.logs.tail import stamped
from mpiflow.backends.kubernetes.observe.attempt import Snapshot, observe

JOB = MPIJob(name="job", image="registry.example/train:1", command=["true"], workers=2)
NOW = datetime(2026, 12, 1, tzinfo=UTC)
RUNNING = {"running": {}}


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def thing(name, age=3600, role=None, **parts):
    labels = {"jobset.sigs.k8s.io/replicatedjob-name": role}
    metadata = {"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": ago(age), "labels": labels}
    return {"kind": "TrainJob", "metadata": metadata, "spec": {}, **parts}


def conditions(kind, age, status="True", **fields):
    return {"conditions": [{"type": kind, "status": status, "lastTransitionTime": ago(age), **fields}]}


def pod(role, index=0, state=RUNNING, age=3600, node="n1", deleted=None, **status):
    status["containerStatuses"] = [{"name": "node", "state": state}]
    made = thing(f"{role}-{index}-{age}", age, role, spec={"nodeName": node, "containers": []}, status=status)
    made["metadata"]["annotations"] = {"batch.kubernetes.io/job-completion-index": str(index)}
    if deleted is not None:
        made["metadata"] |= {"deletionTimestamp": ago(deleted - 30), "deletionGracePeriodSeconds": 30}
    return made


def exited(code, age, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": ago(age)}}


def failed_job(role, age):
    return thing(role, role=role, status=conditions("FailureTarget", age, reason="BackoffLimitExceeded"))


def event(about, reason, message, age):
    involved = {"name": about["metadata"]["name"], "uid": about["metadata"]["uid"]}
    return thing(reason, age, involvedObject=involved, reason=reason, message=message, type="Warning")


def seen(job=JOB, trainjob=None, **objects):
    return observe(job, Snapshot(NOW, trainjob or thing("job"), **objects))


def queued(message, age):
    workload = thing("w", status=conditions("QuotaReserved", age, "False", reason="Inadmissible", message=message))
    return seen(trainjob=thing("job", age, spec={"suspend": True}), workloads=[workload])


def test_pods_that_a_preemption_ended_say_nothing_about_the_start_that_follows():
    resumed = thing("job", status=conditions("Suspended", 5, "False"))
    still_saving = [pod("node", 0, deleted=8), pod("node", 1, deleted=8), pod("launcher", deleted=8)]

    observation = seen(trainjob=resumed, pods=still_saving)

    assert (observation.state, observation.placed, observation.facts) == ("starting", False, ())


def test_of_workers_deleted_in_the_same_second_the_first_is_the_lost_one():
    first, second = pod("node", 1, deleted=2), pod("node", 0, deleted=2)

    observation = seen(jobs=[failed_job("node", 2)], pods=[second, first], deleted_pods=[first, second])

    assert [(fact.reason, fact.worker) for fact in observation.facts] == [("worker-lost", 1)]


def test_workers_torn_down_after_the_launcher_failed_are_not_lost():
    pods = [pod("launcher", state=exited(1, 9)), *(pod("node", i, exited(143, 2), deleted=8) for i in range(2))]

    observation = seen(jobs=[failed_job("launcher", 9)], pods=pods)

    assert observation.state == "failed"
    assert [fact.worker for fact in observation.facts] == [None]


def test_a_worker_that_was_oom_killed_is_remembered_after_its_pod_has_gone():
    gone = pod("node", 1, exited(137, 9, "OOMKilled"), deleted=5)

    observation = seen(jobs=[failed_job("launcher", 8)], deleted_pods=[gone])

    assert ("OOMKilled", 1) in [(fact.reason, fact.worker) for fact in observation.facts]


def test_a_job_already_queued_outlasts_a_stopped_queue_but_a_new_one_is_told():
    assert queued("ClusterQueue gpu is inactive", age=20).state == "failed"
    assert queued("ClusterQueue gpu is inactive", age=3600).state == "queued"


def test_a_job_too_large_for_one_flavor_waits_for_another_that_is_busy():
    message = "request > maximum capacity in flavor small, insufficient unused quota for gpu in flavor large"

    assert queued(message, age=3600).state == "queued"


@pytest.mark.parametrize(("workloads", "state"), [([], "failed"), (None, "queued")])
def test_a_missing_workload_ends_the_wait_only_if_workloads_can_be_read(workloads, state):
    assert seen(trainjob=thing("job", spec={"suspend": True}), workloads=workloads).state == state


def test_a_job_outlasts_a_slow_kueue_and_says_why_it_waits():
    waiting = seen(trainjob=thing("job", 600, spec={"suspend": True}), workloads=[])

    assert waiting.state == "queued"
    assert "Kueue may be down or behind" in waiting.detail


def test_a_long_image_pull_does_not_use_up_the_launchers_time_to_be_placed():
    workers, waiting = [pod("node", 0), pod("node", 1)], {"waiting": {"reason": "ContainerCreating"}}

    assert seen(pods=[*workers, pod("launcher", state=waiting, age=1, node=None)]).placed
    assert not seen(pods=[*workers, pod("launcher", state=waiting, age=120, node=None)]).placed


@pytest.mark.parametrize(
    ("message", "age", "state"),
    [("i/o timeout", 20, "starting"), ("i/o timeout", 90, "failed"), ("manifest unknown", 20, "failed")],
)
def test_a_registry_gets_longer_for_a_timeout_than_for_a_refusal(message, age, state):
    worker = pod("node", state={"waiting": {"reason": "ErrImagePull"}})

    assert seen(pods=[worker], events=[event(worker, "Failed", f"Failed to pull image: {message}", age)]).state == state


def test_an_old_warning_about_the_jobset_does_not_fail_a_job_that_has_one():
    trainjob = thing("job")
    warning = event(trainjob, "TrainJobResourcesCreationFailed", "is invalid", 600) | {"lastTimestamp": ago(1)}

    assert seen(events=[warning]).state == "failed"
    assert seen(events=[warning], jobs=[thing("node", role="node")]).state == "starting"


def test_a_short_silence_of_a_node_costs_no_attempt():
    def silent_for(seconds):
        return seen(pods=[pod("launcher"), pod("node", 0), on_a_silent_node(seconds)])

    assert silent_for(20).state == "running"
    assert [worker.state for worker in silent_for(90).workers] == ["ended", "lost"]


REPLACING = [
    thing("node", role="node", spec={"backoffLimitPerIndex": 3}),
    thing("launcher", role="launcher", spec={"backoffLimit": 3, "podFailurePolicy": {"rules": []}}),
]
NOT_REPLACING = [thing(role, role=role, spec={"backoffLimit": 0}) for role in ("node", "launcher")]


def with_worker_1(*pods, jobs=REPLACING, **objects):
    return seen(jobs=jobs, pods=[pod("launcher"), pod("node", 0), *pods], has_run=True, **objects)


def on_a_silent_node(seconds):
    marks = conditions("Ready", seconds, "False")["conditions"] + conditions("ContainersReady", 3000)["conditions"]
    return pod("node", 1, conditions=marks)


@pytest.mark.parametrize(
    "lost",
    [
        pod("node", 1, exited(137, 20), phase="Failed"),
        pod("node", 1, exited(143, 20), phase="Failed", deleted=25),
        pod("node", 1, deleted=25, **conditions("DisruptionTarget", 25, reason="EvictionByEvictionAPI")),
    ],
    ids=["killed", "deleted", "drained"],
)
def test_a_lost_worker_does_not_end_the_attempt_and_its_replacement_takes_its_place(lost):
    replacement = pod("node", 1, age=10, node="n2")

    assert with_worker_1(lost).state != "failed"
    for observation in (with_worker_1(replacement, lost), with_worker_1(replacement, deleted_pods=[lost])):
        assert (observation.state, observation.facts) == ("running", ())
        assert [(worker.state, worker.node) for worker in observation.workers] == [("running", "n1"), ("running", "n2")]


PREEMPTED = pod("node", 1, deleted=25, **conditions("DisruptionTarget", 25, reason="PreemptionByScheduler"))


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        (pod("node", 1, exited(137, 20, "OOMKilled"), phase="Failed"), "OOMKilled"),
        (pod("node", 1, exited(1, 20), phase="Failed"), "Error"),
        (PREEMPTED, "PreemptionByScheduler"),
    ],
    ids=["oom-killed", "crashed", "preempted"],
)
def test_what_another_pod_would_not_mend_ends_the_attempt(lost, reason):
    observation = with_worker_1(lost)

    assert observation.state == "failed"
    assert (reason, 1) in [(fact.reason, fact.worker) for fact in observation.facts]


def test_a_replacement_that_finds_no_node_ends_the_attempt_after_the_start_timeout():
    def unplaced_for(seconds):
        return with_worker_1(pod("node", 1, {"waiting": {}}, age=seconds, node=None))

    timeout = JOB.scheduling.start_timeout.total_seconds()
    assert unplaced_for(timeout - 1).state == "starting"
    late = unplaced_for(timeout + 1)
    assert (late.state, [(fact.reason, fact.worker) for fact in late.facts]) == ("failed", [("worker-lost", 1)])


def test_an_unreachable_node_ends_the_attempt_only_if_no_job_replaces_its_pod():
    assert with_worker_1(on_a_silent_node(90)).state != "failed"
    assert with_worker_1(on_a_silent_node(90), jobs=REPLACING[:1]).state != "failed"  # The launcher's is made again.
    stranded = with_worker_1(on_a_silent_node(90), jobs=NOT_REPLACING)
    assert (stranded.state, [fact.reason for fact in stranded.facts]) == ("failed", ["node-unreachable"])


def test_a_thousand_workers_with_the_same_failure_give_a_few_facts():
    waiting = {"waiting": {"reason": "CreateContainerConfigError", "message": 'secret "s" not found'}}

    observation = seen(JOB.merged({"workers": 1000}), pods=[pod("node", index, waiting) for index in range(1000)])

    assert (observation.state, len(observation.facts)) == ("failed", 3)


def test_log_lines_with_equal_or_disordered_times_each_keep_a_place_of_their_own():
    lines = [
        b"2026-12-01T00:00:00.5Z first",
        b"2026-12-01T00:00:00.500000001Z second",
        b"unable to retrieve container logs",
        b"2026-12-01T01:00:00.4+01:00 third \xff",
        b"2026-12-01T00:00:01Z ",
    ]

    since_now = [(stamp - int(NOW.timestamp()) * 10**6, text) for stamp, text in stamped(lines)]

    assert since_now == [(500000, "first"), (500001, "second"), (500002, "third \ufffd"), (1000000, "")]


def test_a_deleted_launcher_is_lost_although_its_time_of_deletion_was_moved_past_its_exit():
    launcher = pod("launcher", state=exited(143, 4), deleted=2)

    observation = seen(jobs=[failed_job("launcher", 5)], pods=[pod("node", 0), pod("node", 1), launcher])

    assert [fact.reason for fact in observation.facts] == ["launcher-lost"]


@pytest.mark.parametrize(
    ("image", "image_id", "from_registry"),
    [
        ("registry.example:5000/train:1", "registry.example:5000/train@sha256:abc", True),
        ("python:3.12", "docker.io/library/python@sha256:abc", True),
        ("docker.io/python", "docker.io/library/python@sha256:abc", True),
        ("localhost/train:1", "docker.io/library/import-2026-12-01@sha256:abc", False),
        ("train:1", "sha256:abc", False),
    ],
)
def test_an_image_that_was_loaded_onto_its_node_has_no_digest_to_pull_by(image, image_id, from_registry):
    worker = pod("node")
    worker["spec"]["containers"] = [{"name": "node", "image": image}]
    worker["status"]["containerStatuses"][0]["imageID"] = image_id

    observed = seen(pods=[worker])

    assert (observed.image_digest, observed.image_from_registry) == ("sha256:abc", from_registry)
