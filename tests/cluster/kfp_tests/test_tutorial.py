"""The tutorial, up to its pipeline. airflow_tests/ has its DAG."""

import pytest

from manual.samples import TUTORIAL, blocks
from manual.tutorial import reader_with_a_job
from support.side_by_side import side_by_side, started  # noqa: F401

pytestmark = pytest.mark.timeout(2400)


@side_by_side
def test_a_folder_and_a_launch_line_give_a_model_on_the_laptop(cluster, tmp_path):
    with reader_with_a_job(cluster, tmp_path) as reader:
        reader.type("mpiflow")

    [status] = reader.space.client().list()
    assert (tmp_path / "sft-model/model.safetensors").stat().st_size
    assert (len(status.workers), status.restarts, status.warnings) == (2, 0, ())
    assert status.metrics["eval_loss"] < 10


@side_by_side
def test_the_pipeline_runs_the_readers_steps_before_and_after(cluster, tmp_path):
    with reader_with_a_job(cluster, tmp_path) as reader:
        reader.add_the_bucket()
        reader.save("pipeline.py", blocks(TUTORIAL, "python")[0])
        log = reader.type("env")

    [status] = reader.space.client().list()
    assert "model.safetensors" in log.partition("The model has")[2]
    assert status.model.startswith(f"s3://{reader.space.bucket}/results/")
    assert status.inputs["dataset"].files == 1
    assert str(tmp_path) not in (tmp_path / "sft-pipeline.yaml").read_text()
