"""The manual's DAGs."""

import pytest

from manual.samples import pages_with_samples, program


def test_the_samples_make_valid_dags(monkeypatch):
    sdk = pytest.importorskip("airflow.sdk", reason="The samples are written for Airflow 3.")
    made, enter = [], sdk.DAG.__enter__
    monkeypatch.setattr(sdk.DAG, "__enter__", lambda dag: made.append(dag) or enter(dag))

    for page in pages_with_samples("airflow"):
        exec(program(page, "airflow"), {})

    for dag in made:
        dag.validate()
    assert {dag.dag_id: len(dag.tasks) for dag in made} == {"llama_sft": 5, "own_tasks": 7, "by_hand": 5}
