"""The controller's pruning never starts a process of its own."""

import json

import pytest

from cluster.harness.host import kubeconfig
from mpiflow import Client, MpiflowError
from mpiflow.controller.pruning import PodsOnlyBackend
from support.minio import free_port


def test_a_workspace_that_is_a_path_is_refused(tmp_path, monkeypatch):
    (tmp_path / "kubeconfig").write_text(
        json.dumps(kubeconfig({"server": f"http://127.0.0.1:{free_port()}"}, "token", "ml"))
    )
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    (trash := tmp_path / ".mpiflow/trash/file").parent.mkdir(parents=True)
    trash.touch()

    with pytest.raises(MpiflowError, match="pods cannot see"):
        Client(PodsOnlyBackend("ml", lambda: True)).call("prune", {}, workspace=str(tmp_path))

    assert trash.exists()
