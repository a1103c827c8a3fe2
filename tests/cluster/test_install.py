"""`make install`, with the images that the cluster has. tests/images covers building and pushing them."""

import os
import secrets
import subprocess
from contextlib import ExitStack

import pytest

from cluster.harness.host import REPOSITORY
from cluster.harness.mpiflow_controller import NAME
from cluster.harness.spaces import Space
from manual.samples import blocks


@pytest.fixture
def install(cluster, tmp_path):
    registry, _, tag = cluster.images["kfp"].partition("/mpiflow-kfp:")
    [printed] = blocks("install", "sh")

    def run(namespace, *variables, fails=False):
        real = [f"REGISTRY={registry}", f"TAG={tag}", "BUILD=0", f"DIST={tmp_path}", f"NAMESPACE={namespace}"]
        env = os.environ | {"KUBECONFIG": str(cluster.admin_kubeconfig)}
        command = [*printed.split(), *real, *variables]
        done = subprocess.run(command, cwd=REPOSITORY, env=env, text=True, capture_output=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.thorough
def test_it_asks_before_it_changes_anything_and_then_a_new_namespace_passes_the_doctor(cluster, install, space):
    new = Space(cluster)
    storage = f"nfs-{secrets.token_hex(3)}"
    queue = [f"CLUSTER_QUEUE={space.namespace}"]
    with ExitStack() as stack:
        stack.callback(cluster.kubectl, "delete", "--wait=false", "--ignore-not-found", "namespace", new.namespace)
        stack.callback(cluster.kubectl, "delete", "storageclass", storage)
        cluster.apply(
            {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": storage}}
            | {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
        )
        assert storage in install(new.namespace, *queue, fails=True).partition("Set STORAGE_CLASS")[2]
        assert "Set CLUSTER_QUEUE" in install(new.namespace, f"STORAGE_CLASS={storage}", fails=True)
        assert "applied by hand" in install(new.namespace, "TAG=other", fails=True)
        assert not cluster.kubectl("get", "namespace", new.namespace, "--ignore-not-found")

        # The Deployment stays, since it needs the harness's patches to reach the API server.
        stack.callback(cluster.install)
        stack.callback(cluster.controller.kubectl, "annotate", "deployment", NAME, "mpiflow.dev/installed-by-")
        cluster.controller.kubectl("annotate", "deployment", NAME, "mpiflow.dev/installed-by=make install")
        cluster.kubectl("delete", "clusterrole", "mpiflow-debugger")
        said = install(new.namespace, f"STORAGE_CLASS={storage}", *queue)

        assert cluster.kubectl("get", "clusterrole", "mpiflow-debugger")
        assert "Nothing that was checked would stop the job" in said
        assert new.get("localqueue", "training")["spec"]["clusterQueue"] == space.namespace
        assert new.get("pvc", "training")["spec"]["accessModes"] == ["ReadWriteMany"]
        assert new.kubectl("auth", "can-i", "create", "trainingruns", "--as=anyone", "--as-group=ml-team") == "yes\n"


@pytest.mark.thorough
def test_it_keeps_what_a_namespace_has_set(cluster, install):
    space = cluster.new_space(config={"helper_image": "old", "keep_pods": "2h"})
    before = space.get("configmap", "mpiflow-config")["data"]

    install(space.namespace)

    assert space.get("configmap", "mpiflow-config")["data"] == before | {"helper_image": cluster.images["initializer"]}
