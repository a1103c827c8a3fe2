"""The rights that a submit checks agree with the shipped role and with the policy that enforces them."""

import ast
from pathlib import Path

import pytest
import yaml

from mpiflow import MPIJob
from mpiflow.backends.kubernetes.preflight import rbac
from support.user_manifests import mpi_job

KIT = Path(__file__).parents[4] / "runtimes"
PLAIN = MPIJob(name="a", command="a", workspace="pvc://a/b", scheduling={"queue": "q"}, rdma=True)
CREATE_JOBS = rbac.Right("create", "batch", "jobs")
BEYOND_A_TRAINJOB = {
    "pod_patch": {"launcher": {"spec": {"hostNetwork": True}}},
    "run_as_user": 7,
    "rdma.ipc_lock": True,
    "resources.claims": ["a"],
    "scheduling.gang": "volcano",
    "scheduling.priority": "high",
}


def shipped(file, name):
    return next(item for item in yaml.safe_load_all((KIT / file).read_text()) if item["metadata"]["name"] == name)


def listed_in_the_policy(variable):
    variables = shipped("controller/policies.yaml", "mpiflow-lending")["spec"]["variables"]
    return next(ast.literal_eval(item["expression"]) for item in variables if item["name"] == variable)


def test_the_shipped_user_role_has_every_right_that_is_checked():
    rules = shipped("cluster/roles.yaml", "mpiflow-user")["rules"]
    granted = {(v, g, r) for rule in rules for v in rule["verbs"] for g in rule["apiGroups"] for r in rule["resources"]}

    for job in (PLAIN.merged(BEYOND_A_TRAINJOB), MPIJob.from_dict(mpi_job("a", "pass"))):
        assert {*rbac.needed(job), *rbac.helpful()} <= granted


def test_the_policy_judges_every_field_of_a_job():
    whole_fields = [path[0] for path in listed_in_the_policy("beyondATrainJob") if len(path) == 1]

    assert sorted([*listed_in_the_policy("withinATrainJob"), *whole_fields]) == sorted(MPIJob.model_fields)


@pytest.mark.parametrize("field", [".".join(path) for path in listed_in_the_policy("beyondATrainJob")])
def test_a_submit_asks_for_the_right_to_create_jobs_where_the_policy_does(field):
    assert CREATE_JOBS not in rbac.needed(PLAIN)
    assert CREATE_JOBS in rbac.needed(PLAIN.merged({field: BEYOND_A_TRAINJOB[field]}))
