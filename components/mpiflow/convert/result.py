"""The converted job and its notes. A value that fails the job's validation is dropped with a note."""

from typing import Any

from mpiflow.convert.reader import Reader
from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob
from mpiflow.job.patches import apply_patch, check_patch


class Result:
    def __init__(self) -> None:
        self.job = MPIJob.from_dict({"name": "mpijob", "command": ["true"]})
        self.notes: list[str] = []

    def note(self, where: str, text: str) -> None:
        short = where.removeprefix("spec.mpiReplicaSpecs.").replace(".template.spec.", "'s ")
        self.notes.append(f"{short}: {text}")

    def drop(self, where: str, why: str) -> None:
        self.note(where, f"Not carried. {why}")

    def drop_keys(self, section: Reader, reasons: dict[str, str]) -> None:
        for key, why in reasons.items():
            if section.take(key) is not None:
                self.drop(section.at(key), why)

    def set(self, where: str, field: str, value: Any) -> None:
        """A mapping is merged into the field, and a list is appended to it."""
        if value in (None, "", {}, []):
            return
        held: Any = self.job.to_dict()
        for step in field.split("."):
            held = held.get(step, {})
        try:
            self.job = self.job.merged({field: [*held, *value] if isinstance(value, list) else value})
        except InvalidJob as error:
            self.drop(where, " ".join(str(error).removeprefix(f"{field}: ").split()))

    def patch(self, where: str, role: str, template: dict[str, Any]) -> None:
        """Adds to the pod patch of the `worker` or the `launcher`."""
        try:
            check_patch(template)
        except ValueError as error:
            self.drop(where, str(error))
        else:
            self.set(where, f"pod_patch.{role}", apply_patch(getattr(self.job.pod_patch, role), template))
