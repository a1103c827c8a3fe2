"""The component that registers a model."""

import json

from mpiflow import MPIJob
from mpiflow.kfp import register_model


def test_a_retry_of_the_step_names_the_same_version(client, start, registry, tmp_path):
    run = client.submit(MPIJob(name="sft", command='echo 1 > "$MPIFLOW_OUTPUT/model"', checkpoints=tmp_path / "store"))

    for number in range(2):
        step = start(register_model, number, run=run.id, **registry.field)
        code, log = step.end()
        assert code == 0, log
        assert step.result()["reference"] == f"model-registry://{registry.name}/{run.id}"

    assert len(registry.versions()) == 1
    artifact = json.loads((step.outputs / "registered_model").read_text())
    assert (artifact["uri"], artifact["registration"]["version"]) == (run.status().model, run.id)
