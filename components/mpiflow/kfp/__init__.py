"""Components for Kubeflow Pipelines. They need the `kfp` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpiflow.kfp.artifacts import download
    from mpiflow.kfp.authoring import STEP_IMAGE
    from mpiflow.kfp.components import (
        Training,
        collect_checkpoints,
        download_model,
        initialize_dataset,
        initialize_model,
        plan_retraining,
        prepare_job,
        promote_model,
        register_model,
        run_mpi_job,
        run_sweep,
        score_models,
        seed_mirror,
        training_steps,
    )
    from mpiflow.kfp.embedded_code import embed_code

__all__ = [
    "STEP_IMAGE",
    "Training",
    "collect_checkpoints",
    "download",
    "download_model",
    "embed_code",
    "initialize_dataset",
    "initialize_model",
    "plan_retraining",
    "prepare_job",
    "promote_model",
    "register_model",
    "run_mpi_job",
    "run_sweep",
    "score_models",
    "seed_mirror",
    "training_steps",
]
_MODULES = {"STEP_IMAGE": "authoring", "download": "artifacts", "embed_code": "embedded_code"}


def __getattr__(name: str) -> Any:
    # Lazy, because a running step imports this package too, and at run time kfp omits its authoring API.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'components')}"), name)
    except ModuleNotFoundError as error:
        if error.name != "kfp":
            raise
        raise ModuleNotFoundError("mpiflow.kfp needs kfp. Install mpiflow with its `kfp` extra.", name="kfp") from None
