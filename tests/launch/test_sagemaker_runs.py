"""Converted SageMaker jobs, run on this machine."""

import json
import os
from pathlib import Path

import pytest

from mpiflow import MPIJob
from mpiflow.convert import convert
from mpiflow.errors import InvalidJob
from support.local_runs import failure_of, printed
from support.package_index import package_index, wheel
from support.sagemaker import archive, channel, request, upload

SCRIPT = """
import json, os, pathlib, socket, sys
import helper

env, rank = os.environ, os.environ["RANK"]
socket.gethostbyname(json.loads(env["SM_HOSTS"])[0])
def files(folder):
    return sorted(pathlib.Path(top, name).read_text() for top, _, names in os.walk(folder) for name in names)
data = {name: files(env[f"SM_CHANNEL_{name.upper()}"]) for name in json.loads(env["SM_CHANNELS"])}
config = {path.name: json.loads(path.read_text()) for path in pathlib.Path(env["SM_INPUT_CONFIG_DIR"]).iterdir()}
print("saw", json.dumps({"arguments": sys.argv[1:], "env": dict(env), "data": data, "config": config}))
pathlib.Path(env["SM_MODEL_DIR"], f"model-{rank}.bin").write_text(helper.WEIGHTS)
pathlib.Path(env["SM_OUTPUT_DATA_DIR"], f"report-{rank}.txt").write_text("done")
pathlib.Path(json.loads(env["SM_HPS"])["state"], f"state-{rank}.txt").write_text("1")
"""
HYPERPARAMETERS = {
    "batch-size": 32,
    "lr": 1e-05,
    "fp16": True,
    "layers": [1, "two"],
    "optimizer": {"name": "adam", "beta": 0.9},
    "prompt": 'it\'s "$HOME" `id` $(RANK) é',
    "state": "/opt/ml/checkpoints",
    "v": "",
}
ENVIRONMENT = {"LITERAL": "$RANK:$(RANK):$HOME/x:$$", "PRICE": "5$"}


def submit(client, document, *overrides):
    return client.submit(MPIJob.from_text(convert(json.dumps(document)).job.to_yaml(), overrides))


def seen(run):
    lines = sorted((line.rank, line.text) for line in run.logs() if line.text.startswith("saw "))
    return [json.loads(text.removeprefix("saw ")) for _, text in lines]


@pytest.mark.usefixtures("s3_env")
def test_a_script_finds_its_arguments_variables_channels_and_folders(client, minio, bucket):
    train, held_out = ["train/a.csv", "train/b.csv", "train/more/c.csv"], ["eval/d.csv"]
    upload(minio.client, bucket, {"train.py": SCRIPT, "helper.py": "WEIGHTS = 'w'"}, train + held_out)
    document = request(
        bucket,
        hyperparameters=HYPERPARAMETERS | {"sagemaker_mpi_enabled": True, "sagemaker_mpi_num_of_processes_per_host": 2},
        InputDataConfig=[
            channel("train", f"s3://{bucket}/train", "ShardedByS3Key", ContentType="text/csv"),
            channel("eval.set", f"s3://{bucket}/eval/d.csv"),
        ],
        Environment=ENVIRONMENT,
    )

    run = submit(client, document, "sagemaker.hyperparameters.batch-size=64")
    run.wait()

    ranks = seen(run)
    env, config = ranks[3]["env"], ranks[3]["config"]
    base, hosts = env["SAGEMAKER_BASE_DIR"], json.loads(env["SM_HOSTS"])
    assert ranks[3]["arguments"] == [
        *("--batch-size", "64", "--fp16", "True", "--layers", "[1, 'two']", "--lr", "1e-05"),
        *("--optimizer", "beta=0.9,name=adam", "--prompt", HYPERPARAMETERS["prompt"]),
        *("--state", f"{base}/checkpoints", "-v", ""),
    ]
    assert json.loads(env["SM_HPS"]) == HYPERPARAMETERS | {"batch-size": 64, "state": f"{base}/checkpoints"}
    assert (env["SM_HP_BATCH-SIZE"], env["SM_HP_BATCH_SIZE"], env["SM_HP_FP16"]) == ("64", "64", "true")
    assert {name: env[name] for name in ENVIRONMENT} == ENVIRONMENT
    assert [hosts.index(rank["env"]["SM_CURRENT_HOST"]) for rank in ranks] == [0, 0, 1, 1]
    assert [json.loads(rank["env"]["SM_TRAINING_ENV"])["is_master"] for rank in ranks] == [True, True, False, False]
    assert [rank["data"] for rank in ranks[::2]] == [
        {"train": [train[0], train[2]], "eval.set": held_out},
        {"train": [train[1]], "eval.set": held_out},
    ]
    assert config["hyperparameters.json"]["fp16"] == "true"
    assert config["inputdataconfig.json"]["train"]["ContentType"] == "text/csv"
    assert config["resourceconfig.json"]["current_host"] == hosts[1]
    stored = {key.removeprefix(f"out/{run.id}/") for key in minio.keys(bucket, "out/")}
    assert {"model/model-3.bin", "logs/output/data/report-3.txt", "checkpoints/state-3.txt/state-3.txt"} <= stored


@pytest.mark.usefixtures("s3_env")
def test_the_requirements_in_the_archive_are_installed(client, minio, bucket, monkeypatch):
    code = {"./train.py": "import greeter; print(greeter.VERSION)", "./requirements.txt": "greeter\n"}
    upload(minio.client, bucket, code)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)

    with package_index(wheel("greeter", "1.5")) as index:
        run = submit(client, request(bucket, count=1, Environment={"PIP_INDEX_URL": index.url}))
        run.wait()

    assert printed(run) == ["1.5"]


@pytest.mark.usefixtures("s3_env")
def test_a_shell_script_runs_once_on_each_worker(client, minio, bucket):
    upload(minio.client, bucket, {"run.sh": 'echo "$SM_USER_ENTRY_POINT $* ${LOCAL_RANK-alone}"'})
    settings = {"sagemaker_program": "run.sh", "epochs": 2}

    run = submit(client, request(bucket, hyperparameters=settings, instance="ml.g5.12xlarge"))
    run.wait()

    assert printed(run) == ["run.sh --epochs 2 alone"] * 2


def test_a_job_written_by_hand_works_in_its_own_folder_with_its_dataset_as_a_channel(client, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rows.csv").write_text("1")
    monkeypatch.chdir(tmp_path)
    command = 'echo "$(ls -A "$SM_CHANNEL_DATASET") $(pwd -P)" "$@"'
    fields = {"command": command, "dataset": "data", "sagemaker": {"hyperparameters": {"seed": 7}}}

    run = client.submit(MPIJob.from_dict({"name": "by-hand", **fields}))
    run.wait()

    assert printed(run) == [f"rows.csv {Path.cwd()} --seed 7"]


@pytest.mark.parametrize(
    "content", [archive({"train.py": SCRIPT})[:200], archive({"../train.py": ""})], ids=["cut", "up"]
)
def test_an_archive_that_cannot_be_unpacked_is_named(client, tmp_path, content):
    (tmp_path / "sourcedir.tar.gz").write_bytes(content)
    fields = {"command": "python train.py", "code": tmp_path / "sourcedir.tar.gz", "sagemaker": True}

    failure = failure_of(client.submit(MPIJob.from_dict({"name": "torn", **fields})))

    assert "sourcedir.tar.gz cannot be unpacked" in str(failure)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": "cd a && fit", "sagemaker": {"hyperparameters": {"a": 1}}}, "would not pass the hyperparameters"),
        ({"sagemaker": {"channels": {"train": {"sharded": True}}}}, "There is no input train"),
        ({"inputs": {"a": "s3://b/a", "b": "s3://b/b"}, "sagemaker.channels": {"a": {"name": "b"}}}, "named b"),
        ({"inputs": {"a": "s3://b/a"}, "sagemaker.channels": {"a": {"name": ".."}}}, "channel's name"),
        ({"sagemaker": True, "volumes": [{"mount": "/opt/ml/model", "pvc": "mine"}]}, "would hide"),
        ({"sagemaker": {"checkpoint_path": "/opt"}}, "overlaps"),
        ({"sagemaker": True, "workers": 501}, "the limit is 500"),
        ({"sagemaker": {"hyperparameters": {"a": "x" * 50_000}}}, "over the limit"),
    ],
)
def test_a_section_that_cannot_work_is_refused(fields, cause):
    with pytest.raises(InvalidJob, match=cause):
        MPIJob.from_dict({"name": "fit", "command": ["fit"], **fields})
