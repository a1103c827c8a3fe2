"""Whether a job's pods fit quotas, ranges, queues and nodes. tests/cluster/test_doctor.py asks a real cluster."""

import pytest

from mpiflow.backends.kubernetes.preflight import controllers, nodes, quotas
from mpiflow.backends.kubernetes.preflight.pod_sets import PodSet, defaulted

GPUS = "nvidia.com/gpu"


def workers(count=2, ranges=(), requests=None, limits=None, **pod):
    resources = {"requests": requests or {"cpu": "32"}, "limits": limits or {"memory": "256Gi", GPUS: 8}}
    return defaulted(PodSet("worker", count, {"containers": [{"resources": resources}], **pod}), ranges)


def named(**parts):
    return {"metadata": {"name": "x"}, **parts}


def node(labels=(), taints=(), **allocatable):
    allocatable = {"cpu": "64", "memory": "1Ti", "pods": "110", GPUS: "8"} | allocatable
    metadata = {"name": "n", "labels": dict(labels)}
    return {"metadata": metadata, "spec": {"taints": list(taints)}, "status": {"allocatable": allocatable}}


def outcome(checks):
    return [(check.state, check.summary.partition("x")[2].lstrip(": ")) for check in checks]


def test_a_quota_shows_requested_used_and_free_and_wants_every_pod_to_declare_what_it_counts():
    hard = {"memory": "1Ti", f"requests.{GPUS}": "32", "limits.cpu": "100", "services": "5"}
    quota = named(spec={"hard": hard}, status={"used": {"memory": "128Gi", f"requests.{GPUS}": "24"}})

    assert outcome(quotas.against_quota(quota, [workers()])) == [
        ("ok", "memory 512Gi requested, 128Gi used, 896Gi free."),
        ("failed", f"requests.{GPUS} 16 requested, 24 used, 8 free."),
        ("failed", "refuses pods that set no limits.cpu, as the worker would."),
    ]


def test_a_limit_ranges_default_below_the_request_would_make_the_pod_invalid():
    limit_range = named(spec={"limits": [{"type": "Container", "default": {"cpu": "2"}}]})

    assert outcome(quotas.against_limit_range(limit_range, [workers(ranges=[limit_range])])) == [
        ("failed", "the worker requests cpu 32, over the default limit of 2.")
    ]


@pytest.mark.parametrize(
    ("nominal", "used", "cohort", "state"),
    [([16], 0, None, "ok"), ([16], 8, None, "warning"), ([8, 8], 0, None, "failed"), ([8], 0, "all", "warning")],
    ids=["free", "busy", "no flavor holds the whole gang", "may borrow"],
)
def test_a_cluster_queue_admits_at_once_later_or_never(nominal, used, cohort, state):
    flavors = [{"resources": [{"name": GPUS, "nominalQuota": quota}]} for quota in nominal]
    queue = named(
        spec={"cohortName": cohort, "resourceGroups": [{"flavors": flavors}]},
        status={"flavorsReservation": [{"resources": [{"name": GPUS, "total": used}]}]},
    )

    [check] = quotas.against_cluster_queue(queue, [workers(requests={GPUS: 8}, limits={GPUS: 8})])

    assert check.state == state


def test_nodes_that_could_never_fit_a_worker_are_counted_by_reason():
    reserved = [{"key": "team", "value": "b", "effect": "NoSchedule"}]
    cordoned = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    pool = {"pool": "gpu"}
    cluster = [node(pool, cordoned), node(), node(), node(pool, reserved), node(pool, **{GPUS: "4"})]

    check = nodes.against_nodes(cluster, workers(nodeSelector=pool))
    tolerant = nodes.against_nodes(cluster, workers(nodeSelector=pool), [{"spec": {"tolerations": reserved}}])

    assert (check.state, tolerant.state) == ("failed", "ok")
    assert check.summary == (
        "1 of 5 nodes could fit a worker, with room for only 1 of the 2: 2 with no label pool=gpu; "
        f"1 with the taint team; 1 with {GPUS} 4 of 8."
    )


def test_required_node_affinity_is_honoured():
    term = {"matchExpressions": [{"key": "type", "operator": "In", "values": ["h100"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}

    check = nodes.against_nodes([node({"type": "h100"}), node({"type": "a10"})], workers(1, affinity=affinity))

    assert check.summary.startswith("1 of 2 nodes could fit")


@pytest.mark.parametrize(
    ("shape", "release", "state"),
    [
        ("podSpecOverrides", (0, 14, 4), "ok"),
        ("podTemplateOverrides", (0, 14, 4), "failed"),
        ("podTemplateOverrides", (0, 16, 3), "ok"),
        ("podTemplateOverrides", (0, 17, 0), "failed"),
        ("runtimePatches", (0, 19, 2), "ok"),
    ],
)
def test_kueue_must_write_the_field_that_trainer_has(shape, release, state):
    assert controllers.matched(shape, release).state == state
