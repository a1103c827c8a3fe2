"""What a registry is told of a model, and what it answers."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Version:
    """One run's model. A registry has at most one version for each `run` and `digest`."""

    name: str
    run: str
    uri: str
    digest: str
    description: str = ""
    author: str = ""
    namespace: str = ""
    format: str | None = None
    storage_secret: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    lineage: dict[str, str] = field(default_factory=dict)
    link: str | None = None
    mlflow_run: str | None = None
    """The ID of the run that tracked the training, if that is on the same server."""

    @property
    def identity(self) -> str:
        return hashlib.sha256(f"{self.run}\0{self.digest}".encode()).hexdigest()[:32]

    @property
    def properties(self) -> dict[str, str]:
        ours = {**self.lineage, "run": self.run, "digest": self.digest, "id": self.identity}
        return {f"mpiflow.{key}": value for key, value in ours.items()}


class Registered(NamedTuple):
    version: str
    uri: str
    """Where the registry says that the files are."""
    reference: str
    """The URI by which the registry's clients know the version."""
    url: str | None = None
