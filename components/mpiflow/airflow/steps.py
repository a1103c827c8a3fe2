"""`training_steps`: the four training operators, connected in a task group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mpiflow.airflow.base import InputsArgument, JobArgument, OverridesArgument, SourceArgument
from mpiflow.airflow.compat import EmptyOperator, TaskGroup, XComArg
from mpiflow.airflow.staging import DatasetInitializerOperator, ModelInitializerOperator
from mpiflow.airflow.training import CollectCheckpointsOperator, MPIJobOperator


@dataclass(frozen=True)
class TrainingSteps:
    """`group` is what to put `>>` before and after. It succeeds only if both training and collecting did."""

    group: TaskGroup
    dataset: DatasetInitializerOperator
    model: ModelInitializerOperator
    train: MPIJobOperator
    collect: CollectCheckpointsOperator


def training_steps(
    job: JobArgument,
    *,
    overrides: OverridesArgument = None,
    dataset: SourceArgument | None = None,
    model: SourceArgument | None = None,
    inputs: InputsArgument = None,
    group_id: str = "training",
    train_args: Mapping[str, Any] | None = None,
    **common: Any,
) -> TrainingSteps:
    """Stage the job's dataset and model side by side, train, and collect, also after a failure.

    :param dataset: Replaces the job's dataset, whose globs and Secret still apply. It may be a task's output.
    :param model: The same for the model.
    :param inputs: The same for entries of the job's `inputs`, by name. The run stages those, before it holds GPUs.
    :param train_args: For the `MPIJobOperator` alone, such as `deferrable`, `execution_timeout` or `outlets`.
    :param common: For all four operators, such as `backend`, `namespace` or `retries`.
    """
    shared = {"job": job, "overrides": overrides, "inputs": inputs, **common}
    train_args = {**shared, **(train_args or {})}
    with TaskGroup(group_id) as group:
        staged_dataset = DatasetInitializerOperator(task_id="dataset", source=dataset, **shared)
        staged_model = ModelInitializerOperator(task_id="model", source=model, **shared)
        train = MPIJobOperator(task_id="train", dataset=staged_dataset.output, model=staged_model.output, **train_args)
        collect = CollectCheckpointsOperator(task_id="collect", run=XComArg(train, "run"), **common)
        # A DAG run takes its state from its last tasks, so a successful `collect` would hide a failed training.
        EmptyOperator(task_id="done").set_upstream([train, collect])
    return TrainingSteps(group, staged_dataset, staged_model, train, collect)
