"""Runs as TrainJobs on Kubeflow Trainer v2, with all of their state in the cluster."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpiflow.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]


def __getattr__(name: str) -> object:
    """Imported lazily, so that rendering does not load the API client."""
    if name not in __all__:
        raise AttributeError(name)
    from mpiflow.backends.kubernetes.backend import KubernetesBackend

    return KubernetesBackend
