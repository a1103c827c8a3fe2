"""The tutorial's nightly DAG."""

import json
import os

import pytest

from manual.samples import TUTORIAL, blocks, run
from manual.tutorial import reader_with_a_job


@pytest.mark.timeout(1500)
def test_the_dag_trains_the_folder_beside_it_and_checks_the_result(cluster, dags, tmp_path):
    with reader_with_a_job(cluster, tmp_path) as reader:
        space = reader.space
        reader.add_the_bucket()
        reader.save("nightly.py", blocks(TUTORIAL, "python")[1])
        (tmp_path / ".airflowignore").write_text("examples\nsrc\n")
        space.s3.put_object(Bucket=space.bucket, Key="corpus/text.txt", Body="The text of one night. " * 200)
        connection = {"conn_type": "kubernetes", "extra": {"kube_config_path": str(space.kubeconfig)}}
        env = os.environ | {"AIRFLOW_CONN_KUBERNETES_DEFAULT": json.dumps(connection)}
        del env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"]
        run("airflow dags test nightly_sft", "/", env | {"AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path)}, timeout=1400)

    [status] = space.client().list()
    assert status.model.startswith(f"s3://{space.bucket}/results/")
    assert status.metrics["eval_loss"] < 10
