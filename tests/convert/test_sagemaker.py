"""`mpiflow convert`, on SageMaker's requests and replies."""

import json
from contextlib import suppress

import botocore.session
import pytest
import yaml
from botocore.utils import ArgumentGenerator
from botocore.validate import validate_parameters

from mpiflow import MPIJob
from mpiflow.convert import convert, instance_types
from mpiflow.errors import BadInput
from support.documents import places, with_value
from support.local_runs import mpiflow
from support.sagemaker import channel, request

FULL = request(
    hyperparameters={"epochs": 3, "lr": 5e-5, "model": "bert", "sagemaker_torch_distributed_enabled": True},
    instance="ml.p4d.24xlarge",
    InputDataConfig=[
        channel("train", "s3://data/train/", "ShardedByS3Key", ContentType="text/csv"),
        channel("eval.set", "s3://data/eval", InputMode="FastFile"),
        channel("model", "s3://data/model.tar.gz"),
    ],
    CheckpointConfig={"S3Uri": "s3://data/checkpoints", "LocalPath": "/opt/ml/state/"},
    Environment={"NCCL_DEBUG": "INFO"},
    RetryStrategy={"MaximumRetryAttempts": 5},
    StoppingCondition={"MaxRuntimeInSeconds": 5400, "MaxPendingTimeInSeconds": 7200, "MaxWaitTimeInSeconds": 9000},
    EnableManagedSpotTraining=True,
    EnableNetworkIsolation=False,
    ProfilerConfig={"S3OutputPath": "s3://data/out/", "DisableProfiler": True},
    VpcConfig={"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1"]},
    Tags=[{"Key": "team", "Value": "vision"}, {"Key": "cost centre", "Value": "7"}],
)
TOKEN = "hf_" + "aB3" * 12


def converted(document):
    job, notes = convert(json.dumps(document))
    return job, "\n".join(notes)


@pytest.fixture(scope="module")
def api():
    return botocore.session.get_session().get_service_model("sagemaker")


def test_a_request_becomes_fields_and_notes(api):
    validate_parameters(FULL, api.operation_model("CreateTrainingJob").input_shape)

    job, notes = converted(FULL)

    assert job.to_dict() == {
        "name": "fit",
        "image": "registry.example/train:1",
        "command": ["python", "train.py"],
        "workers": 2,
        "resources": {"cpu": "81", "memory": "979Gi", "gpus": 8},
        "env": {"NCCL_DEBUG": "INFO"},
        "code": {"uri": "s3://data/source/sourcedir.tar.gz"},
        "requirements": "requirements.txt",
        "inputs": {
            "train": {"uri": "s3://data/train/"},
            "eval-set": {"uri": "s3://data/eval"},
            "model": {"uri": "s3://data/model.tar.gz"},
        },
        "checkpoints": {"to": "s3://data/out"},
        "scheduling": {"queue_timeout": "2h"},
        "labels": {"team": "vision"},
        "max_restarts": 5,
        "timeout": "1h30m",
        "sagemaker": {
            "hyperparameters": {
                "sagemaker_container_log_level": "20",
                "sagemaker_region": '"eu-west-1"',
                "sagemaker_torch_distributed_enabled": "true",
                "epochs": "3",
                "lr": "5e-05",
                "model": '"bert"',
            },
            "channels": {"train": {"content_type": "text/csv", "sharded": True}, "eval-set": {"name": "eval.set"}},
            "checkpoint_path": "/opt/ml/state",
            "instance_type": "ml.p4d.24xlarge",
        },
    }
    assert job.world_size == 16
    for named in ("RoleArn", "VpcConfig", "Spot", "MaxWaitTime", "VolumeSize", "EFA", "cost centre", "not streamed"):
        assert named in notes
    assert "NetworkIsolation" not in notes
    assert "Profiler" not in notes


def test_a_reply_in_any_of_the_aws_clis_formats_gives_what_its_request_does(api):
    members = api.operation_model("DescribeTrainingJob").output_shape.members
    asked = api.operation_model("CreateTrainingJob").input_shape.members
    skeleton = ArgumentGenerator(use_member_names=True).generate_skeleton
    reply = FULL | {name: skeleton(shape) for name, shape in members.items() if name not in asked}
    as_json = json.dumps(reply, indent=4, default=str)
    reply = json.loads(as_json)

    for text in (as_json, "\ufeff" + as_json.replace("\n", "\r\n"), yaml.safe_dump(reply), yaml.safe_dump([reply])):
        job, notes = convert(text)
        assert (job, set(notes)) == (converted(FULL)[0], set(convert(json.dumps(FULL)).notes))


def test_each_setting_of_the_api_is_carried_or_named(api):
    for name, shape in api.operation_model("CreateTrainingJob").input_shape.members.items():
        if name not in FULL:
            value = ArgumentGenerator(use_member_names=True).generate_skeleton(shape)
            assert name in converted(FULL | {name: True if isinstance(value, bool) else value})[1]


def test_unquoted_values_stay_as_they_were_typed():
    text = yaml.safe_dump(request(HyperParameters={}, Environment={"A": "AAA"})).replace("AAA", "no")

    job = convert(text.replace("HyperParameters: {}", "HyperParameters: {rate: 0.10, mode: 0755}")).job

    assert (job.sagemaker.hyperparameters, job.env) == ({"rate": "0.10", "mode": "0755"}, {"A": "no"})


def test_every_instance_type_of_the_api_is_known(api):
    assert [name for name in api.shape_for("TrainingInstanceType").enum if not instance_types.look_up(name)] == []


@pytest.mark.parametrize(
    ("instance", "settings", "shape"),
    [
        ("ml.g5.12xlarge", {}, (2, 1, 4)),
        ("ml.g5.16xlarge", {"torch_distributed_enabled": True}, (2, 1, 1)),
        ("ml.g5.48xlarge", {"torch_distributed_enabled": False}, (2, 1, 8)),
        ("ml.p3.8xlarge", {"pytorch_ddp_enabled": True}, (2, 4, 4)),
        ("ml.p5.48xlarge", {"distributed_dataparallel_enabled": True}, (2, 8, 8)),
        ("ml.trn1.32xlarge", {"torch_distributed_enabled": True}, (2, 32, 0)),
        ("ml.c5.xlarge", {"mpi_enabled": True}, (2, 1, 0)),
        ("ml.p3.16xlarge", {"mpi_enabled": True, "mpi_num_of_processes_per_host": 2}, (2, 2, 8)),
        ("ml.p3.16xlarge", {"mpi_enabled": False, "mpi_num_of_processes_per_host": 2}, (2, 1, 8)),
        ("ml.p3.16xlarge", {"mpi_enabled": True, "mpi_num_processes": 6}, (2, 3, 8)),
    ],
)
def test_the_distribution_decides_the_ranks(instance, settings, shape):
    hyperparameters = {f"sagemaker_{name}": value for name, value in settings.items()}

    job = MPIJob.from_text(converted(request(instance=instance, hyperparameters=hyperparameters))[0].to_yaml())

    assert (job.workers, job.slots_per_worker, job.resources.gpus) == shape


@pytest.mark.parametrize(("distributed", "slots"), [(True, 4), (False, 1)])
def test_an_unknown_instance_type_is_named_and_its_ranks_come_right_with_its_gpus(distributed, slots):
    job, notes = converted(request(instance="ml.p9.huge", hyperparameters={"sagemaker_mpi_enabled": distributed}))

    assert "'ml.p9.huge' is not known" in notes
    assert MPIJob.from_text(job.to_yaml(), ["resources.gpus=4"]).slots_per_worker == slots


def test_custom_mpi_options_become_variables_and_flags():
    options = f"-verbose --NCCL_DEBUG WARN -x A=1 -x HF_TOKEN={TOKEN} --mca btl ^openib"

    job, notes = converted(
        request(hyperparameters={"sagemaker_mpi_enabled": True, "sagemaker_mpi_custom_mpi_options": options})
    )

    assert (job.env, job.mpirun_flags) == ({"NCCL_DEBUG": "WARN", "A": "1"}, ("-verbose", "--mca", "btl", "^openib"))
    assert TOKEN not in job.to_yaml() + notes


def test_of_several_instance_groups_the_one_that_trains_runs():
    groups = [
        {"InstanceGroupName": "data", "InstanceType": "ml.c5.18xlarge", "InstanceCount": 5},
        {"InstanceGroupName": "dnn", "InstanceType": "ml.p3.8xlarge", "InstanceCount": 3},
    ]
    settings = {"sagemaker_mpi_enabled": True, "sagemaker_distribution_instance_groups": ["dnn"]}

    job, notes = converted(request(hyperparameters=settings, ResourceConfig={"InstanceGroups": groups}))

    assert (job.workers, job.world_size, job.sagemaker.instance_group) == (3, 12, "dnn")
    assert "InstanceGroups, 'data': Not carried" in notes


@pytest.mark.parametrize(
    ("algorithm", "command"),
    [
        ({}, ("train",)),
        ({"ContainerEntrypoint": ["python3"], "ContainerArguments": ["fit.py", "7"]}, ("python3", "fit.py", "7")),
    ],
)
def test_a_container_of_ones_own_gets_no_arguments_from_hyperparameters(algorithm, command):
    specification = {"TrainingImage": "registry.example/own:1", **algorithm}

    job, _ = converted(request(HyperParameters={"depth": "3"}, AlgorithmSpecification=specification))

    assert (job.command, job.sagemaker.script_mode, job.sagemaker.hyperparameters) == (command, False, {"depth": "3"})


def test_an_entry_point_that_is_a_launch_line_gets_its_ranks():
    words = ["torchrun", "--nnodes", "2", "--nproc_per_node", "4", "fit.py"]
    specification = {"TrainingImage": "registry.example/own:1", "ContainerEntrypoint": words}

    job, _ = converted(request(instance="ml.g5.12xlarge", AlgorithmSpecification=specification))

    assert (MPIJob.from_text(job.to_yaml()).world_size, job.command[-1]) == (8, "fit.py")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"hyperparameters": {"sagemaker_parameter_server_enabled": True}}, "TF_CONFIG is not set"),
        ({"hyperparameters": {"sagemaker_distributed_dataparallel_enabled": True}}, "smdistributed needs SageMaker"),
        ({"InputDataConfig": [channel("a", "s3://b/a/", InputMode="Pipe")]}, "no Pipe mode"),
        ({"InputDataConfig": [channel("a", "s3://b/part")]}, "other keys that only start with part"),
        ({"InputDataConfig": [{"ChannelName": "a", "DataSource": {"FileSystemDataSource": {}}}]}, "FileSystemData"),
        ({"CheckpointConfig": {"S3Uri": "s3://b/c", "LocalPath": "/opt/ml/model"}}, "LocalPath: Not carried"),
    ],
)
def test_what_has_no_counterpart_is_named(changes, named):
    assert named in converted(request(**changes))[1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "q8w7e6r5"),
        ("WANDB_API_KEY", "q8w7e6r5"),
        ("AWS_SECRET_ACCESS_KEY", "/q8w7e6r5"),
        ("dbPassword", "q8w7e6r5"),
        ("DB_PASSWORD", "$q8w7e6r5"),
        ("HUB", f"{TOKEN}q8w7e6r5"),
        ("TRACKING_URI", "https://ana:q8w7e6r5@mlflow.example"),
        ("SETTINGS", '{"api_key": "q8w7e6r5"}'),
    ],
)
def test_a_credential_reaches_neither_the_job_nor_the_notes(name, value):
    def container(*arguments):
        return {"AlgorithmSpecification": {"TrainingImage": "own", "ContainerEntrypoint": ["fit", *arguments]}}

    for changes in (
        *({"Environment": {name: value}}, {"hyperparameters": {name: value}}),
        *(container(f"--{name}", value), container(f"--{name}={value}")),
    ):
        job, notes = converted(request(**changes))

        assert "q8w7e6r5" not in job.to_yaml() + notes
        assert job.secrets == ("fit-env",)
        assert "Put it in the Secret fit-env" in notes


def test_settings_that_only_sound_secret_are_carried():
    settings = {"max_tokens": "512", "pad_token": "[PAD]", "tokenizer": "gpt2", "use_auth_token": "True"}
    settings |= {"label_key": "y", "TOKENIZERS_PARALLELISM": "false", "secret_name": "prod/hub", "second_pass": "1"}

    job, _ = converted(request(HyperParameters=settings, Environment=settings))

    assert (job.sagemaker.hyperparameters, job.env, job.secrets) == (settings, settings, ())


def test_a_wrong_type_anywhere_gives_a_job_or_an_error():
    for index, place in enumerate(places(FULL)):
        wrong = [None, 7, ["x"], {"x": []}][index % 4]
        with suppress(BadInput):
            job = convert(with_value(FULL, place, lambda _, wrong=wrong: wrong)).job
            assert MPIJob.from_text(job.to_yaml()) == job


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (request(AlgorithmSpecification={"AlgorithmName": "bought"}), "runs only on SageMaker"),
        (request(count=0), "InstanceCount from 1 to"),
        (request(count="two"), "InstanceCount must be a whole number"),
        (request(HyperParameters={"layers": [1, 2]}), "HyperParameters.layers: This must be one value"),
        ([request(), request()], "2 training jobs"),
        ({"TrainingJobSummaries": [{"TrainingJobName": "fit"}]}, "describe-training-job"),
    ],
)
def test_what_cannot_be_converted_gets_its_cause(document, cause):
    with pytest.raises(BadInput, match=f"^manifest: .*{cause}"):
        converted(document)


def test_the_command_prints_the_job_and_notes_apart():
    done = mpiflow("convert", "-", input=json.dumps(FULL))

    assert MPIJob.from_text(done.stdout) == converted(FULL)[0]
    assert "note: RoleArn: Not carried." in done.stderr
