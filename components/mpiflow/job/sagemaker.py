"""The job's `sagemaker` section: what code that was written for SageMaker expects to find."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from mpiflow.job import field_types as v
from mpiflow.job.command import script_index
from mpiflow.job.problems import FieldPath
from mpiflow.job.sections import Section

BASE = "/opt/ml"
MAX_WORKERS = 500
MAX_HYPERPARAMETER_BYTES = 48 * 1024
"""With more of either, SM_TRAINING_ENV would be too long for a variable."""
_FOLDERS = tuple(f"{BASE}/{name}" for name in ("input", "model", "code", "output"))


def is_for_the_toolkit(hyperparameter: str) -> bool:
    """These configure SageMaker's training toolkit, and are not passed to the script."""
    others = ("_tuning_objective_metric", "default_user_module_name")
    return hyperparameter.startswith("sagemaker_") or hyperparameter in others


def _overlaps(path: str, folders: Collection[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(each) or PurePosixPath(each).is_relative_to(path) for each in folders)


def _checkpoint_path(path: str) -> str:
    path = posixpath.normpath(path)
    if _overlaps(path, (*_FOLDERS, "/mpiflow", "/run", "/etc")):
        raise ValueError(f"{path} overlaps a folder that is in use. Give one such as {BASE}/checkpoints.")
    return path


class Channel(Section, frozen=True):
    """How an input appears under /opt/ml/input/data."""

    name: v.ChannelName | None = None
    """The channel's name. Default: the input's."""
    content_type: v.Word | None = None
    """Its ContentType in inputdataconfig.json."""
    sharded: bool = False
    """Give each worker its own share of the files, as ShardedByS3Key does."""


class SageMaker(Section, frozen=True):
    """Gives the ranks SageMaker's SM_* variables and /opt/ml folder. Each input but `code` is a channel."""

    hyperparameters: dict[v.Word, v.Text] = {}
    """As in a CreateTrainingJob request. A value that is valid JSON is decoded."""
    script_mode: bool = True
    """Run the command in /opt/ml/code, with the hyperparameters as its last arguments."""
    channels: dict[v.InputName, Channel] = {}
    """Settings for channels, by their inputs' names."""
    checkpoint_path: Annotated[v.MountPath, AfterValidator(_checkpoint_path)] = f"{BASE}/checkpoints"
    """The path at which $MPIFLOW_CHECKPOINTS appears."""
    instance_type: v.Word = "local"
    """Only the value of SM_CURRENT_INSTANCE_TYPE."""
    instance_group: v.Word = "homogeneousCluster"
    """Only the value of SM_CURRENT_INSTANCE_GROUP."""

    def channels_of(self, inputs: Collection[str]) -> dict[str, Channel]:
        """The channel of each of these inputs, with its name filled in."""
        found = {}
        for name in inputs:
            key = name.removeprefix("inputs.")
            # The field `model` gives way to an entry of that name under `inputs`.
            if name != "code" and f"inputs.{name}" not in inputs:
                channel = self.channels.get(key, Channel())
                found[name] = channel.model_copy(update={"name": channel.name or key})
        return found

    def mistakes_in(
        self, command: Sequence[str], inputs: Collection[str], mounts: Collection[str], workers: int
    ) -> Iterator[tuple[FieldPath, str]]:
        """The mistakes that depend on the rest of the job."""
        channels = self.channels_of(inputs)
        for name in self.channels:
            if name not in channels and f"inputs.{name}" not in channels:
                yield ("sagemaker", "channels", name), f"There is no input {name}. Add it under inputs, or remove this."
        names = [channel.name for channel in channels.values()]
        if repeated := [name for name in names if names.count(name) > 1]:
            yield ("sagemaker", "channels"), f"Two channels are named {repeated[0]}. Give each its own name."
        for mount in mounts:
            if _overlaps(mount, (*_FOLDERS, self.checkpoint_path)) and not mount.startswith(f"{BASE}/input/data/"):
                yield ("volumes",), f"A volume at {mount} would hide one of SageMaker's folders. Mount it elsewhere."
        if workers > MAX_WORKERS:
            yield ("workers",), f"With `sagemaker`, the limit is {MAX_WORKERS}. Use fewer workers."
        if len(ascii(self.hyperparameters)) > MAX_HYPERPARAMETER_BYTES:
            limit = f"{MAX_HYPERPARAMETER_BYTES // 1024} KiB"
            yield ("sagemaker", "hyperparameters"), f"They are over the limit of {limit}. Put long values in a file."
        has_arguments = self.script_mode and not all(map(is_for_the_toolkit, self.hyperparameters))
        if has_arguments and (index := script_index(command)) and "$@" not in command[index]:
            advice = 'Write "$@" where they belong, or set sagemaker.script_mode: false.'
            yield ("command",), f"This is a shell script, and would not pass the hyperparameters on. {advice}"
