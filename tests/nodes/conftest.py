"""Tests that need several nodes, or NetworkPolicies that are enforced. `make test-nodes` runs them."""

import pytest

from cluster.conftest import cluster, pytest_runtest_makereport, space  # noqa: F401
from cluster.harness.gpu_nodes import GpuNodes


@pytest.fixture(scope="session")
def nodes(cluster):  # noqa: F811
    return GpuNodes(cluster, needed=4)
