"""Credentials and connection settings: a secret's keys first, then preferred variables, then the environment."""

import json
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks.spec import Task

_PREFERRED = "MPIFLOW_PREFERRED"
_MAX_SECONDS = 1e9
"""The longest timeout that a socket accepts."""


def preferred(variables: Mapping[str, str]) -> dict[str, str]:
    """Marks these variables to take precedence over other spellings of the same settings in the environment."""
    return {**variables, _PREFERRED: ",".join(variables)} if variables else {}


class Secret(Mapping[str, str]):
    """A Secret's keys as text. Each is decoded when it is read, since a Secret may also hold unrelated binary data."""

    def __init__(self, name: str, data: Mapping[str, bytes]) -> None:
        self._name, self._data = name, data

    def __getitem__(self, key: str) -> str:
        try:
            return self._data[key].decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BadInput(f"The key {key} of the secret {self._name!r} is not UTF-8. Save it as UTF-8.") from None

    def __contains__(self, key: object) -> bool:
        return key in self._data

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)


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
        return cls(Secret(folder.name, {path.name: path.read_bytes() for path in keys}))

    @classmethod
    def for_task(cls, task: Task) -> "Credentials":
        credentials = cls.from_secret(Path(task.secrets, task.secret) if task.secret else None)
        if task.shared_secret and "MPIFLOW_HTTP_HOST" not in credentials.secret:
            # A shared secret's token would go to the host of every URL that any job names.
            credentials = cls(ChainMap({"MPIFLOW_HTTP_TOKEN": ""}, credentials.secret), credentials.env)  # type: ignore[arg-type]
        if not task.volumes:
            return credentials
        return cls(credentials.secret, {**credentials.env, "MPIFLOW_VOLUMES": json.dumps(task.volumes)})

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
            if value is None or 0 <= float(value) <= _MAX_SECONDS:
                return float(value) if value else None
        raise BadInput(f"{name} is {value!r}. Set it to a number of seconds.")
