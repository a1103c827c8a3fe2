"""Starts a run's driver, always with the environment of the process that submitted the run."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from mpiflow.backends.processes import Detached
from mpiflow.errors import MpiflowError
from mpiflow.model.record import Record

TASK_ENV = "MPIFLOW_TASK_ENV"
"""Carries the client's `env` to a run's driver, as JSON."""
DRIVING = "driving"
"""The last output line of a healthy driver. A dead driver with any other last line failed, and was not killed."""
ENVIRONMENT_VERSION = 1


class Driver(Detached):
    LOST_ENVIRONMENT = (
        "The environment that this run was submitted with was not kept, so it goes on with that of a later client."
    )

    @property
    def environment_file(self) -> Path:
        return self.folder / "environment.json"

    def keep_environment(self, task_env: Mapping[str, str]) -> None:
        """It may hold secrets, so only its owner can read it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(self.environment_file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({"version": ENVIRONMENT_VERSION, "variables": _current(task_env)}, file)

    def submitters_environment(self) -> dict[str, str]:
        """This process's own, if that was not kept."""
        try:
            kept: dict[str, str] = json.loads(self.environment_file.read_bytes())["variables"]
        except FileNotFoundError:
            return dict(os.environ)
        return {name: value for name, value in kept.items() if name != TASK_ENV}

    def launch(self, home: Path, record: Record, task_env: Mapping[str, str]) -> None:
        """If the previous driver failed, raise its error once instead."""
        kept = self.environment_file
        env = json.loads(kept.read_bytes())["variables"] if kept.exists() else _current(task_env)
        output, old = self.folder / "output", self.folder / "output.old"
        if (line := self.last_line()) and line != DRIVING:
            output.replace(old)
            raise MpiflowError(
                f"The process that drives run {record.id} stopped: {line.removeprefix('failed: ')} "
                f"(more in {old}). `mpiflow status {record.id}` starts another."
            )
        if old.exists() and not output.exists() and b"Fatal Python error" in old.read_bytes():
            env = _with_our_python(env)
        arguments = [str(home), record.id, record.context["submission"], record.context["cwd"]]
        self.start(sys.executable, "mpiflow.lifecycle.local_driver", arguments, env)


def _current(task_env: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, TASK_ENV: json.dumps(dict(task_env))}


def _with_our_python(env: Mapping[str, str]) -> dict[str, str]:
    """With a PYTHONHOME under which Python cannot start, the run could be neither driven nor cancelled."""
    ours = {name: value for name, value in os.environ.items() if name == "PYTHONHOME"}
    return {name: value for name, value in env.items() if name != "PYTHONHOME"} | ours
