import runpy

import pytest

from mpiflow import MPIJob
from mpiflow.workflows.snippets import snippets


@pytest.mark.parametrize(("namespace", "backend"), [("ml", "kubernetes"), (None, "local")])
def test_the_dashboards_snippet_is_a_dag(tmp_path, namespace, backend):
    code = snippets(MPIJob.from_dict({"name": "sft", "command": "train"}), namespace).airflow
    (path := tmp_path / "dag.py").write_text(code.replace("    training_steps(", "    steps = training_steps("))

    train = runpy.run_path(str(path))["steps"].train

    assert (train.dag.dag_id, train.backend, train.namespace) == ("sft", backend, namespace)
