"""Converts SageMaker's CreateTrainingJob request, or its DescribeTrainingJob reply: machines, data and limits."""

import math
import re
from typing import Any

from mpiflow.convert import instance_types
from mpiflow.convert.instance_types import Instance
from mpiflow.convert.reader import Reader
from mpiflow.convert.result import Result
from mpiflow.convert.sagemaker_program import Program
from mpiflow.convert.secret_values import is_secret
from mpiflow.errors import BadInput
from mpiflow.job import MPIJob
from mpiflow.job.sagemaker import MAX_WORKERS
from mpiflow.job.units import quoted

_STATUS = (
    *("TrainingJobArn", "TuningJobArn", "LabelingJobArn", "AutoMLJobArn", "ModelArtifacts", "OutputModelPackageArn"),
    *("TrainingJobStatus", "SecondaryStatus", "SecondaryStatusTransitions", "FailureReason", "WarmPoolStatus"),
    *("CreationTime", "TrainingStartTime", "TrainingEndTime", "LastModifiedTime", "FinalMetricDataList"),
    *("TrainingTimeInSeconds", "BillableTimeInSeconds", "BillableTokenCount", "ProgressInfo", "MlflowDetails"),
    *("DebugRuleEvaluationStatuses", "ProfilerRuleEvaluationStatuses", "ProfilingStatus", "ResponseMetadata"),
)
"""What a reply says of how the job went, and not of the job."""
_NOT_CARRIED = {
    "RoleArn": "Name a Secret with keys for S3 as `secret`, or an account that has a role as `service_account`.",
    "VpcConfig": "The pods use the cluster's network.",
    "EnableNetworkIsolation": "What pods may reach is up to the namespace's NetworkPolicies.",
    "EnableInterContainerTrafficEncryption": "Encryption between pods is up to the cluster's network.",
    "EnableManagedSpotTraining": "Choose spot nodes under `scheduling`. A preempted run restarts from its checkpoint.",
    "MaxWaitTimeInSeconds": "To limit the wait for capacity, set scheduling.queue_timeout.",
    **dict.fromkeys(("DebugHookConfig", "DebugRuleConfigurations"), "There is no SageMaker Debugger."),
    **dict.fromkeys(("ProfilerConfig", "ProfilerRuleConfigurations"), "There is no SageMaker Profiler."),
    "TensorBoardOutputConfig": "Files under /opt/ml/output are stored with the run's logs when it ends.",
    "RemoteDebugConfig": "Use `mpiflow exec`.",
    "MetricDefinitions": 'Print metrics as JSON lines, such as {"step": 10, "loss": 0.31}.',
    "TrainingImageConfig": "Name the registry's Secret under pull_secrets.",
    "VolumeSizeInGB": "Inputs and checkpoints are on the workspace's volume. Check that it has room.",
    **dict.fromkeys(("KmsKeyId", "VolumeKmsKeyId"), "Set the key as the default of the bucket or the storage class."),
    **dict.fromkeys(("KeepAlivePeriodInSeconds", "TrainingPlanArn"), "Capacity comes from the cluster and its queues."),
    "InstancePlacementConfig": "Set scheduling.topology.",
    "ShuffleConfig": "Files are staged as they are. Shuffle them in the script.",
}
_SHARE_OF_A_NODE = 0.85
"""A node keeps some of its CPU and memory for the system, so a pod that asked for all would never start."""


def is_training_job(document: object) -> bool:
    return isinstance(document, dict) and bool({"TrainingJobName", "AlgorithmSpecification"} & document.keys())


def convert_training_job(request: Reader) -> tuple[MPIJob, list[str]]:
    result = Result()
    for key in _STATUS:
        request.take(key)
    _name(request, result)
    algorithm = request.section("AlgorithmSpecification")
    _image(algorithm, result)
    program = Program(request, algorithm, result)
    program.convert(_machines(request.section("ResourceConfig"), program.instance_groups, result))
    mode = algorithm.text("TrainingInputMode")
    for channel in request.sections("InputDataConfig"):
        _channel(channel, mode, result)
    _outputs(request, result)
    _limits(request, result)
    for tag in request.sections("Tags"):
        key, value = tag.text("Key"), tag.text("Value")
        if is_secret(key, value):
            result.drop(f"Tags, {quoted(key)}", "It looks like a credential.")
        elif key:
            result.set(f"Tags, {quoted(key)}", "labels", {key: value})
    algorithm.take("EnableSageMakerMetricsTimeSeries")  # Metrics always have a history.
    for path, value in request.unread():
        if _is_on(value):
            result.drop(path, _NOT_CARRIED.get(path.rpartition(".")[2], "A job has nothing like it."))
    return result.job, result.notes


def _is_on(value: Any) -> bool:
    """A reply, and the AWS CLI's skeleton, also hold the settings that are off."""
    if isinstance(value, dict):
        return not _is_on(value.get("DisableProfiler")) and any(map(_is_on, value.values()))
    return any(map(_is_on, value)) if isinstance(value, list) else str(value).lower() not in ("", "false", "none", "0")


def _name(request: Reader, result: Result) -> None:
    """The SDK ends a name with the time, and mpiflow gives each run a suffix of its own."""
    given = request.text("TrainingJobName")
    base = re.sub(r"-(\d{4}(-\d\d){5}(-\d{3})?|\d{14})$", "", given)
    name = re.sub("[^a-z0-9]+", "-", base.lower()).lstrip("0123456789-")[:30].rstrip("-") or "training-job"
    result.set("TrainingJobName", "name", name)
    if name != base:
        result.note("TrainingJobName", f"{quoted(given)} cannot be a job's name, so it is {name}.")


def _image(algorithm: Reader, result: Result) -> None:
    if not (image := algorithm.text("TrainingImage")):
        raise BadInput(
            "AlgorithmSpecification has no TrainingImage. A Marketplace algorithm or a serverless job runs only on "
            "SageMaker. For any other, add the image, or give all that `aws sagemaker describe-training-job` prints."
        )
    result.set(algorithm.at("TrainingImage"), "image", image)
    if ".dkr.ecr." in image:
        result.note("image", "It is in ECR. Unless the cluster's nodes may pull from there, set pull_secrets.")


def _machines(config: Reader, distributed: list[str], result: Result) -> Instance | None:
    where, kind, count = _instances(config, distributed, result)
    if not kind or not 0 < count <= MAX_WORKERS:
        raise BadInput(f"{where} needs an InstanceType, and an InstanceCount from 1 to {MAX_WORKERS}. Set them.")
    result.set(where, "workers", count)
    result.set(where, "sagemaker.instance_type", kind)
    if not (instance := instance_types.look_up(kind)):
        result.drop(f"{where}.InstanceType", f"{quoted(kind)} is not known. Set resources.gpus, cpu and memory.")
        return None
    cpu, memory = (math.floor(amount * _SHARE_OF_A_NODE) for amount in (instance.vcpus, instance.memory_gib))
    chips = {"extended": {"aws.amazon.com/neuron": instance.neuron_chips}} if instance.neuron_chips else {}
    result.set(where, "resources", {"cpu": cpu, "memory": f"{memory}Gi", "gpus": instance.gpus, **chips})
    result.note(
        f"{where}.InstanceType",
        f"{kind} has {instance.vcpus} vCPUs and {instance.memory_gib:g} GiB. A worker asks for {cpu} and {memory}Gi, "
        f"to fit on such a node.{' Choose the kind of GPU with scheduling.node_selector.' * bool(instance.gpus)}",
    )
    if count > 1 and kind.startswith(("ml.p3dn", "ml.p4", "ml.p5", "ml.p6", "ml.trn")):
        result.drop(f"{where}, EFA", "Workers talk over TCP until you set rdma or resources.extended.")
    return instance


def _instances(config: Reader, distributed: list[str], result: Result) -> tuple[str, str, int]:
    """Where the instances are described, their type and their number."""
    kind, count = config.text("InstanceType"), config.count("InstanceCount", 0)
    kind, count = config.text("SelectedInstanceType") or kind, config.count("SelectedInstanceCount", 0) or count
    preferred = [Reader(each, config.at("InstancePreferences")) for each in config.items("InstancePreferences")]
    if preferred and not kind:
        result.note(preferred[0].path, "A job has one kind of worker, so the first is taken.")
        kind, count = preferred[0].text("InstanceType"), preferred[0].count("InstanceCount", count)
    groups = {
        each.text("InstanceGroupName"): (each.text("InstanceType"), each.count("InstanceCount", 0))
        for each in config.sections("InstanceGroups")
    }
    if kind or not groups:
        return config.path, kind, count

    def rank(name: str) -> tuple[bool, int]:
        return name in distributed, (instance_types.look_up(groups[name][0]) or Instance(0, 0)).gpus

    where, first = config.at("InstanceGroups"), max(groups, key=rank)
    kept = [name for name in groups if name == first or (name in distributed and groups[name][0] == groups[first][0])]
    if len({groups[name][0] for name in distributed if name in groups}) > 1:
        raise BadInput(f"{where}: Training spans several instance types, and a job's workers are alike. Keep one.")
    for name in groups:
        if name not in kept:
            result.drop(f"{where}, {quoted(name)}", f"A job has one kind of worker, and only {quoted(first)} runs.")
    result.set(where, "sagemaker.instance_group", first)
    return where, groups[first][0], sum(groups[name][1] for name in kept)


def _channel(channel: Reader, default_mode: str, result: Result) -> None:
    given, source = channel.text("ChannelName"), channel.section("DataSource")
    if not given:
        raise BadInput(f"{channel.path} has no ChannelName. Add it, or check the indentation.")
    where, name = f"Channel {quoted(given)}", re.sub(r"^[^A-Za-z0-9]+|\.", "-", given).lstrip("-") or "channel"
    s3, mode = source.section("S3DataSource"), channel.text("InputMode") or default_mode
    uri, kind, content_type = s3.text("S3Uri"), s3.text("S3DataType"), channel.text("ContentType")
    sharded = s3.text("S3DataDistributionType") == "ShardedByS3Key"
    if not uri or kind not in ("", "S3Prefix"):
        what = f"the type {kind}" if uri else " or ".join(source.rest()) or "no source"
        s3.rest()
        result.drop(where, f"It has {what}. Give its folder as inputs.{name}, with s3:// or pvc://CLAIM/FOLDER.")
        return
    while name.upper().replace("-", "_") in (each.upper().replace("-", "_") for each in result.job.inputs):
        name += "-2"
    result.set(where, "inputs", {name: uri})
    if name not in result.job.inputs:
        return
    settings = {"name": given if given != name else "", "content_type": content_type, "sharded": sharded}
    if settings := {key: value for key, value in settings.items() if value}:
        result.set(where, "sagemaker.channels", {name: settings})
    if mode == "Pipe":
        result.note(where, f"There is no Pipe mode. Read the files in /opt/ml/input/data/{given}.")
    elif mode == "FastFile":
        result.note(where, "It is staged in full before training, and not streamed. Check that the workspace has room.")
    if not uri.endswith("/") and "." not in (last := uri.rpartition("/")[2]) and uri.count("/") > 2:
        result.note(where, f"It is now the folder or file {last}, without other keys that only start with {last}.")


def _outputs(request: Reader, result: Result) -> None:
    output, checkpoints = request.section("OutputDataConfig"), request.section("CheckpointConfig")
    saved = checkpoints.text("S3Uri").rstrip("/")
    result.set(output.at("S3OutputPath"), "checkpoints.to", output.text("S3OutputPath").rstrip("/") or saved)
    result.set(checkpoints.at("LocalPath"), "sagemaker.checkpoint_path", checkpoints.text("LocalPath"))
    output.take("CompressionType")
    if to := result.job.checkpoints.to:
        result.note(
            output.at("S3OutputPath"), f"The model goes to {to}/RUN/model/ as plain files, with no model.tar.gz."
        )
    if saved and to:
        result.note(
            checkpoints.at("S3Uri"),
            f"Checkpoints go to {to}/RUN/checkpoints/. To continue from one that SageMaker saved, set resume_from.",
        )


def _limits(request: Reader, result: Result) -> None:
    stopping, retries = request.section("StoppingCondition"), request.section("RetryStrategy")
    for section, key, field in (
        (stopping, "MaxRuntimeInSeconds", "timeout"),
        (stopping, "MaxPendingTimeInSeconds", "scheduling.queue_timeout"),
        (retries, "MaximumRetryAttempts", "max_restarts"),
    ):
        result.set(section.at(key), field, section.count(key, 0) or None)
