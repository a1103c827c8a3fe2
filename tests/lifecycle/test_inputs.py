"""Named inputs and the job's one Secret, in local runs."""

import pytest

from mpiflow import MPIJob
from support.fault_servers import Server, file_reply
from support.local_runs import failure_of, printed


def write_secret(client, name, values):
    (folder := client.backend.home / "secrets" / name).mkdir(parents=True)
    for key, value in values.items():
        (folder / key).write_text(value)


def test_one_secret_serves_every_input_and_the_store_and_a_retry_may_correct_it(client, minio, bucket, tmp_path):
    write_secret(client, "right", minio.env)
    write_secret(client, "wrong", minio.env | {"AWS_SECRET_ACCESS_KEY": "not the key"})
    names = ["eval-set", "model", "restore"]
    for name in names:
        minio.client.put_object(Bucket=bucket, Key=f"{name}/text", Body=f"in {name}\n".encode())
    job = MPIJob(
        name="many",
        command='cat "$MPIFLOW_INPUT_EVAL_SET/text" "$MPIFLOW_INPUT_MODEL/text" "$MPIFLOW_INPUT_RESTORE/text" '
        '| tee "$MPIFLOW_OUTPUT/all"; echo "model=$MPIFLOW_MODEL key=$AWS_SECRET_ACCESS_KEY"',
        inputs={name: f"s3://{bucket}/{name}/" for name in names},
        checkpoints=f"s3://{bucket}/results",
        secret="wrong",
    )
    failure_of(client.submit(job, key="k"))

    run = client.submit(job.merged({"secret": "right"}), key="k")
    status = run.wait(timeout=120)

    assert printed(run) == [*(f"in {name}" for name in names), "model= key="]
    assert set(status.inputs) == {"eval-set", "inputs.model", "restore"}
    assert f"results/{run.id}/model/all" in minio.keys(bucket)


def test_an_input_that_fails_is_named_by_its_field(client, minio, bucket):
    write_secret(client, "store", minio.env)
    job = MPIJob(name="a", command="true", inputs={"restore": f"s3://{bucket}/nothing/"}, secret="store")

    diagnosis = failure_of(client.submit(job)).diagnosis

    assert diagnosis.kind == "staging-failed"
    assert "inputs.restore: " in diagnosis.model_dump_json()


@pytest.mark.parametrize(("host", "sent"), [(None, False), ("other.example", False), ("127.0.0.1", True)])
def test_the_token_of_the_jobs_secret_goes_only_to_the_host_that_it_names(client, host, sent):
    write_secret(client, "shared", {"MPIFLOW_HTTP_TOKEN": "t0ken"} | ({"MPIFLOW_HTTP_HOST": host} if host else {}))
    seen = []

    def answer(request):
        seen.append("t0ken" in str(request.headers))
        return file_reply(request, b"data", {"etag": '"1"'})

    server = Server(answer)
    try:
        client.stage(f"{server.url}/file", job=MPIJob(name="a", command="true", secret="shared"))
    finally:
        server.close()

    assert set(seen) == {sent}


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        ({"command": ["train", "--data=$(MPIFLOW_DATASET)/a"]}, True),
        ({"command": "train", "env": {"DATA": "$MPIFLOW_DATASET"}}, True),
        ({"command": 'train "$MPIFLOW_DATASET"', "dataset": "s3://a/b"}, False),
        ({"command": 'train "${MPIFLOW_DATASET:-data}"'}, False),
    ],
)
def test_a_job_that_uses_a_dataset_and_has_none_is_warned(client, fields, warned):
    warnings = client.plan(MPIJob.from_dict({"name": "a", **fields})).warnings

    assert any("no dataset" in warning for warning in warnings) == warned
