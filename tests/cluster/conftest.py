"""Fixtures for tests on a real cluster. `make test-cluster` starts one; see docs/testing.md."""

import os
from contextlib import suppress

import pytest

from cluster.harness.spaces import Cluster
from support.cluster_runs import NO_WORKSPACE
from support.needs import missing


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed and (kubeconfig := os.environ.get("MPIFLOW_TEST_KUBECONFIG")):
        with suppress(RuntimeError):
            report.sections.append(("The end of the controller's log", Cluster(kubeconfig).controller.log(tail=40)))
    return report


@pytest.fixture(scope="session")
def cluster():
    kubeconfig = os.environ.get("MPIFLOW_TEST_KUBECONFIG")
    if not kubeconfig:
        missing("a cluster: run `make test-cluster`")
    cluster = Cluster(kubeconfig)
    cluster.install()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull)  # So that no client becomes the admin by default.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def space(cluster):
    return cluster.new_space()


@pytest.fixture(scope="module")
def bare(cluster):
    """A namespace with no workspace, shared by a module's tests."""
    return cluster.new_space(config=NO_WORKSPACE)
