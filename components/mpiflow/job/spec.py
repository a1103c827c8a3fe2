"""The job: what to run, on how many workers, with which data."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from mpiflow.job import command as commands
from mpiflow.job import field_types as v
from mpiflow.job import user_manifest as manifests
from mpiflow.job import variables
from mpiflow.job.builder import Draft
from mpiflow.job.patches import dig
from mpiflow.job.problems import FieldPath
from mpiflow.job.sections import (
    Checkpoints,
    Launcher,
    Part,
    PodPatch,
    Rdma,
    Resources,
    Scheduling,
    Source,
    Volume,
    Webhook,
)

MAX_WORKERS = 10_000
MAX_SLOTS = 1024
MAX_WORD_BYTES = 128 * 1024 - 1
"""Linux gives no process a longer argument or variable."""

_BESIDE_A_MANIFEST = (
    *("name", "labels", "max_restarts", "timeout", "stall_timeout", "webhook"),
    *("scheduling.start_timeout", "scheduling.queue_timeout"),
)


def _one_slot_per_gpu(fields: dict[str, Any]) -> int:
    return fields.get("resources", Resources()).gpus or 1


def _differences(one: Any, other: Any, field: str) -> Iterator[str]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from _differences(one.get(key), other.get(key), f"{field}.{key}" if field else key)
    elif one != other:
        yield field


class MPIJob(Part, frozen=True):
    """A gang of MPI ranks, with the data that it reads and the checkpoints that it leaves."""

    name: v.Name
    """Starts the name of each run: at most 30 lower-case letters, digits and '-'."""
    image: v.Image | None = None
    """The training image. Required on a cluster, and not used locally."""
    command: v.Command
    """What one rank runs, with no mpirun. Variables such as $MPIFLOW_OUTPUT expand."""
    workers: v.PositiveCount = 1
    """How many workers run ranks: at most 10,000."""
    resources: Resources = Resources()
    """What each worker gets."""
    slots_per_worker: v.PositiveCount = Field(default_factory=_one_slot_per_gpu)
    """Ranks on each worker. Default: one for each GPU, else 1."""
    launcher: Launcher = Launcher()
    """What the launcher gets."""
    mpirun_flags: v.Flags = ()
    """More flags for mpirun, such as [--mca, pml, ucx]."""
    env: v.Env = Field(default={})
    """Variables for every rank."""
    secrets: v.ObjectNames = ()
    """Names of Secrets, whose keys become variables for every rank."""
    workspace: v.WorkspaceUri | None = None
    """The shared volume, as pvc://CLAIM/FOLDER. Default: the site's, or locally a folder under MPIFLOW_HOME."""
    code: Source | None = None
    """Staged like an input, and the ranks' working folder."""
    dataset: Source | None = None
    """Staged to $MPIFLOW_DATASET."""
    model: Source | None = None
    """Staged to $MPIFLOW_MODEL."""
    checkpoints: Checkpoints = Checkpoints()
    """Where checkpoints, the final model and logs are collected."""
    resume_from: v.ResumeFrom | None = None
    """Another run's name, or a checkpoint's URI, to continue from."""
    scheduling: Scheduling = Scheduling()
    """When and where the workers start."""
    rdma: Annotated[Rdma | None, BeforeValidator(v.switch)] = None
    """A fast fabric between the workers. `true` takes the site's settings."""
    runtime: v.ObjectName | None = None
    """The ClusterTrainingRuntime to build on."""
    volumes: Annotated[tuple[Volume, ...], v.OneOrMore] = ()
    """More volumes for the workers."""
    pod_patch: PodPatch = PodPatch()
    """Changes to the pod templates, for what no other field covers."""
    pull_secrets: v.ObjectNames = ()
    """Names of Secrets for pulling the image."""
    service_account: v.ObjectName | None = None
    """The pods' service account."""
    labels: v.Labels = Field(default={})
    """Labels for the job's pods and other objects."""
    run_as_user: v.PositiveCount | None = None
    """The pods' UID, which may not be root's."""
    max_restarts: v.Count = 3
    """How many times an infrastructure fault is answered with a new attempt."""
    timeout: v.Limit | None = None
    """The longest running time, summed over automatic restarts."""
    stall_timeout: v.Limit | None = None
    """Ends an attempt that shows no progress for this long."""
    grace_period: v.Duration = timedelta(seconds=30)
    """The time that ranks get to save after SIGTERM."""
    webhook: Webhook | None = None
    """Where each run's result is posted."""
    manifest: Annotated[dict[str, JsonValue], AfterValidator(manifests.cleaned)] | None = None
    """A TrainJob or MPIJob of your own, which runs as it is."""

    @model_validator(mode="before")
    @classmethod
    def _described_by_its_manifest(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("manifest") is None:
            return data
        if not isinstance(data["manifest"], dict):
            raise ValueError("manifest must be a whole TrainJob or MPIJob. To run a file, give its path as the job.")
        manifest = manifests.cleaned(data["manifest"])
        return manifests.default_fields(manifest) | manifests.fixed_fields(manifest) | data

    @model_validator(mode="after")
    def _nothing_that_a_manifest_ignores(self) -> Self:
        if self.manifest:
            bare = MPIJob(name=self.name, **manifests.fixed_fields(self.manifest))
            changes = self.differences(bare.model_copy(update={"manifest": self.manifest}))
            if ignored := [field for field in changes if not field.startswith(_BESIDE_A_MANIFEST)]:
                raise ValueError(
                    f"A manifest runs as it is, so {', '.join(ignored)} would have no effect. Edit the manifest, or "
                    f"use a job file (`mpiflow convert` makes one of an MPIJob). Beside it, set only: "
                    f"{', '.join(_BESIDE_A_MANIFEST)}."
                )
        return self

    @field_validator("volumes")
    @classmethod
    def _distinct_mounts(cls, volumes: tuple[Volume, ...]) -> tuple[Volume, ...]:
        mounts = [os.path.normpath(volume.mount) for volume in volumes]
        if repeated := [mount for mount in mounts if mounts.count(mount) > 1]:
            raise ValueError(f"Two volumes are mounted at {repeated[0]}. Give each its own path.")
        return volumes

    @field_validator("labels")
    @classmethod
    def _not_our_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        if ours := [key for key in labels if key.startswith("mpiflow.dev/")]:
            raise ValueError(f"mpiflow finds a run's pods by its own labels. Remove {ours[0]}.")
        return labels

    def slips(self) -> Iterator[tuple[FieldPath, str]]:
        if self.manifest:
            return
        for field, most in (("workers", MAX_WORKERS), ("slots_per_worker", MAX_SLOTS)):
            if getattr(self, field) > most:
                yield (field,), f"This is over the limit of {most:,}. Check the number."
        yield from ((("command",), slip) for slip in commands.slips(self.command))
        yield from variables.slips(self.command, self.env)
        yield from variables.unexpanded(
            [
                *(((name, "uri"), source.uri) for name, source in self.inputs.items()),
                (("checkpoints", "to"), self.checkpoints.to),
                (("workspace",), self.workspace),
                (("resume_from",), self.resume_from),
                *((("mpirun_flags",), flag) for flag in self.mpirun_flags),
                *((("rdma", "env", name), value) for name, value in (self.rdma.env if self.rdma else {}).items()),
            ]
        )
        texts: list[tuple[FieldPath, str]] = [(("env", name), f"{name}={value}") for name, value in self.env.items()]
        for path, text in (*texts, *((("command",), word) for word in self.command)):
            if len(text.encode()) > MAX_WORD_BYTES:
                yield path, "No process can be given a word or a variable of 128 KiB. Put it in a file under `code`."

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Self:
        """Reads YAML or JSON. Its relative paths are seen from its folder; each override is like `workers=8`."""
        return cls._finished(Draft(cls).add_file(Path(os.path.expanduser(path))), overrides)

    @classmethod
    def from_text(cls, text: str | bytes, overrides: Iterable[str] = ()) -> Self:
        """Reads YAML or JSON. Its relative paths are seen from the working folder."""
        return cls._finished(Draft(cls).add_text(text, "job"), overrides)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return Draft(cls).add_data(data).finish()

    @classmethod
    def _finished(cls, draft: Draft[Self], overrides: Iterable[str]) -> Self:
        for setting in [overrides] if isinstance(overrides, str) else overrides:
            draft.add_setting(setting)
        return draft.finish()

    def merged(self, overrides: Mapping[str, Any]) -> Self:
        """A changed copy. Keys may be dotted, dicts merge, None unsets, and a section object replaces its section."""
        return Draft(type(self)).add_data(self.to_dict()).add_data(overrides).finish(tolerated=set(self.slips()))

    def to_dict(self) -> dict[str, Any]:
        """JSON data without the defaults, from which `from_dict` gives an equal job."""
        data = self.model_dump(mode="json", exclude_defaults=True)
        if self.manifest:
            data = {key: value for key, value in data.items() if key not in manifests.fixed_fields(self.manifest)}
            return data | {"max_restarts": self.max_restarts}
        data["slots_per_worker"] = self.slots_per_worker
        if "slots_per_worker" not in self.model_fields_set and self.slots_per_worker == (self.resources.gpus or 1):
            del data["slots_per_worker"]  # It goes on following the GPUs.
        return data

    def to_yaml(self) -> str:
        """A file to run again. For a job that is a manifest and no more, that is the manifest."""
        bare = self.manifest and self == self.from_dict(self.manifest)
        return yaml.safe_dump(self.manifest if bare else self.to_dict(), sort_keys=False, width=120)

    def differences(self, other: "MPIJob") -> list[str]:
        """The fields that differ, such as `resources.gpus` and `env.EPOCHS`."""
        return list(_differences(self.model_dump(), other.model_dump(), ""))

    @property
    def world_size(self) -> int:
        return self.workers * self.slots_per_worker

    @property
    def queue(self) -> str | None:
        """The queue that the job names, or its manifest does."""
        return self.scheduling.queue or dig(self.manifest, "metadata", "labels", manifests.QUEUE_LABEL)

    @property
    def inputs(self) -> dict[str, Source]:
        """Those of `code`, `dataset` and `model` that are set."""
        sources = {"code": self.code, "dataset": self.dataset, "model": self.model}
        return {name: source for name, source in sources.items() if source}
