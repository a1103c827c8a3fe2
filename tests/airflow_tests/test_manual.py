"""The manual's DAGs."""

import airflow.sdk

from manual.samples import pages_with_samples, program


def test_the_samples_make_valid_dags(monkeypatch):
    made, enter = [], airflow.sdk.DAG.__enter__
    monkeypatch.setattr(airflow.sdk.DAG, "__enter__", lambda dag: made.append(dag) or enter(dag))

    for page in pages_with_samples("airflow"):
        exec(program(page, "airflow"), {})

    for dag in made:
        dag.validate()
    assert {dag.dag_id: len(dag.tasks) for dag in made} == {"llama_sft": 5, "own_tasks": 7, "by_hand": 4}
