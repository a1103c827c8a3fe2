"""The Airflow provider.

Names load on first use: Airflow imports this package to discover the provider before it is fully imported itself.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpiflow.airflow.form import BACKEND_FROM_FORM, backend_params, job_from_params, job_params
    from mpiflow.airflow.hook import MPIFlowHook
    from mpiflow.airflow.registering import RegisterModelOperator
    from mpiflow.airflow.retraining import PlanRetrainingOperator, PromoteOperator, ScoreOperator
    from mpiflow.airflow.sensor import MPIJobSensor
    from mpiflow.airflow.staging import DatasetInitializerOperator, MirrorOperator, ModelInitializerOperator
    from mpiflow.airflow.steps import TrainingSteps, training_steps
    from mpiflow.airflow.sweeps import SweepOperator
    from mpiflow.airflow.training import CollectCheckpointsOperator, MPIJobOperator

__all__ = [
    "BACKEND_FROM_FORM",
    "CollectCheckpointsOperator",
    "DatasetInitializerOperator",
    "MPIFlowHook",
    "MPIJobOperator",
    "MPIJobSensor",
    "MirrorOperator",
    "ModelInitializerOperator",
    "PlanRetrainingOperator",
    "PromoteOperator",
    "RegisterModelOperator",
    "ScoreOperator",
    "SweepOperator",
    "TrainingSteps",
    "backend_params",
    "job_from_params",
    "job_params",
    "training_steps",
]

_MODULES = ("form", "hook", "staging", "training", "steps", "sensor", "retraining", "registering", "sweeps")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
