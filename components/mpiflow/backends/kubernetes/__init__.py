"""Runs as TrainJobs on Kubeflow Trainer v2, with all of their state in the cluster."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpiflow.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]


def __getattr__(name: str) -> object:
    """Rendering is pure, and should not have to load the modules that talk to a cluster."""
    if name not in __all__:
        raise AttributeError(name)
    from mpiflow.backends.kubernetes.backend import KubernetesBackend

    return KubernetesBackend
