"""Credentials and connection settings: a secret's keys first, then preferred variables, then the environment."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks.spec import Task

_PREFERRED = "MPIFLOW_PREFERRED"
_LONGEST = 1e9
"""In seconds. A socket takes no longer timeout."""


def preferred(variables: Mapping[str, str]) -> dict[str, str]:
    """These variables, marked to outrank every other spelling of their settings in the environment that they join."""
    return {**variables, _PREFERRED: ",".join(variables)} if variables else {}


@dataclass(frozen=True)
class Credentials:
    secret: Mapping[str, str] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)

    @classmethod
    def from_secret(cls, folder: Path | None) -> "Credentials":
        """A secret is a folder with one file for each key, as Kubernetes mounts it."""
        if folder is None:
            return cls()
        if not folder.is_dir():
            raise BadInput(f"There is no secret {folder.name!r}. Create {folder}, with one file for each key.")
        keys = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
        return cls({path.name: path.read_text("utf-8-sig", errors="replace") for path in keys})

    @classmethod
    def for_task(cls, task: Task) -> "Credentials":
        credentials = cls.from_secret(Path(task.secrets, task.secret) if task.secret else None)
        return (
            cls(credentials.secret, {**credentials.env, "MPIFLOW_VOLUMES": json.dumps(task.volumes)})
            if task.volumes
            else credentials
        )

    @property
    def layers(self) -> tuple["Credentials", "Credentials", "Credentials"]:
        """The secret, the preferred variables and the environment, for settings that must all come from one place."""
        return Credentials(self.secret, {}), Credentials({}, self._preferred), Credentials({}, self.env)

    @property
    def _preferred(self) -> dict[str, str]:
        return {name: self.env.get(name, "") for name in self.env.get(_PREFERRED, "").split(",") if name}

    def get(self, *names: str) -> str | None:
        """The first of these spellings that is set. The line end that `echo` leaves in a secret is dropped."""
        for layer in (self.secret, self._preferred, self.env):
            for name in names:
                if value := layer.get(name, "").strip():
                    return value
        return None

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name)
        return default if value is None else value.lower() in ("1", "true", "yes", "on")

    def seconds(self, name: str) -> float | None:
        value = self.get(name)
        with suppress(ValueError):
            if value is None or 0 <= float(value) <= _LONGEST:
                return float(value) if value else None
        raise BadInput(f"{name} is {value!r}. Set it to a number of seconds.")
