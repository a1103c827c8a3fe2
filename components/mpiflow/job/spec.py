"""The job: what to run, on how many workers, with which data.

To add a field, declare it with a docstring on `MPIJob`, or on its section in sections.py, with a type from
field_types.py. Then add it to docs/job.md and tests/job/everything.yaml, and run `make compiled` to update the schema.
List it in runtimes/controller/policies.yaml too, by the rights that it takes.
"""

import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, field_validator, model_validator

from mpiflow.job import command as commands
from mpiflow.job import field_types as v
from mpiflow.job import input_names, user_manifest, variables, yaml_document
from mpiflow.job.builder import Builder
from mpiflow.job.launchers import counts, programs
from mpiflow.job.patches import dig
from mpiflow.job.problems import FieldPath
from mpiflow.job.requirements import Requirements
from mpiflow.job.sagemaker import SageMaker
from mpiflow.job.sections import (
    Checkpoints,
    Launcher,
    PodPatch,
    Rdma,
    Registry,
    Resources,
    Scheduling,
    Section,
    Source,
    Tracking,
    Translation,
    Volume,
    Webhook,
)

MAX_WORKERS = 10_000
MAX_SLOTS = 1024
MAX_WORD_BYTES = 128 * 1024 - 1
"""Linux's limit for one argument or environment variable (MAX_ARG_STRLEN)."""

_ALLOWED_WITH_USER_MANIFEST = (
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


# What the field shadows is ABCMeta.register, which no model uses.
warnings.filterwarnings("ignore", 'Field name "register" in "MPIJob" shadows', UserWarning)


class MPIJob(Section, frozen=True):
    """A gang of MPI ranks, with its inputs and its checkpoints."""

    name: v.Name
    """The prefix of each run's name: at most 30 lower-case letters, digits and '-'."""
    image: v.Image | None = None
    """The training image. Required on a cluster, and not used locally."""
    command: v.Command
    """What one rank runs, or a launch line such as torchrun's. Variables such as $MPIFLOW_OUTPUT expand."""
    workers: v.PositiveCount = 1
    """How many workers run ranks: at most 10,000."""
    resources: Resources = Resources()
    """Each worker's resources."""
    slots_per_worker: v.PositiveCount = Field(default_factory=_one_slot_per_gpu)
    """Ranks on each worker. Default: one for each GPU, else 1."""
    launcher: Launcher = Launcher()
    """The launcher's resources."""
    mpirun_flags: v.Flags = ()
    """More flags for mpirun, such as [--mca, pml, ucx]."""
    env: v.Env = Field(default={})
    """Variables for every rank."""
    secrets: v.ObjectNames = ()
    """Names of Secrets, whose keys become variables for every rank."""
    workspace: v.WorkspaceUri | None = None
    """The shared volume, as pvc://CLAIM/FOLDER. Default: the site's, or locally a folder under MPIFLOW_HOME."""
    code: Source | None = None
    """The training code. It is staged like an input, and becomes the ranks' working folder."""
    requirements: Requirements | None = None
    """Python packages to install before the ranks start: a file's path in the code, or a list."""
    dataset: Source | None = None
    """Staged to $MPIFLOW_DATASET."""
    model: Source | None = None
    """Staged to $MPIFLOW_MODEL."""
    inputs: dict[v.InputName, Source] = Field(default={})
    """More inputs, by name. eval-set is staged to $MPIFLOW_INPUT_EVAL_SET."""
    checkpoints: Checkpoints = Checkpoints()
    """Where checkpoints, the final model and logs are collected."""
    secret: v.ObjectName | None = None
    """The Secret for each input, and for the store, that names none of its own. Default: the site's."""
    resume_from: v.ResumeFrom | None = None
    """Another run's name, or a checkpoint's URI, to continue from."""
    scheduling: Scheduling = Scheduling()
    """When and where the workers start."""
    rdma: Annotated[Rdma | None, BeforeValidator(v.switch)] = None
    """A fast fabric between the workers. `true` uses the site's settings."""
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
    """How many times the run is restarted after an infrastructure fault."""
    timeout: v.Limit | None = None
    """The longest running time, summed over automatic restarts."""
    stall_timeout: v.Limit | None = None
    """Ends an attempt that shows no progress for this long."""
    hang_timeout: v.LimitOrOff = timedelta(minutes=10)
    """Restarts the ranks when they have all only waited, with no output and no new file, for this long. Or `off`."""
    grace_period: v.Duration = timedelta(seconds=30)
    """The time that ranks get to save after SIGTERM."""
    tracking: Tracking | None = None
    """Gives each run one MLflow run, with its parameters, metrics and links."""
    webhook: Webhook | None = None
    """Where each run's result is posted."""
    register: Registry | None = None
    """The model registry in which a succeeded run's model becomes a version."""
    sagemaker: Annotated[SageMaker | None, BeforeValidator(v.switch)] = None
    """For code that was written for SageMaker: its SM_* variables, /opt/ml paths and hyperparameters."""
    manifest: Annotated[dict[str, JsonValue], AfterValidator(user_manifest.clean)] | None = None
    """A TrainJob or MPIJob of your own, which runs as it is."""
    translated_from: Translation | None = None
    """The launch line that `command` was made of. mpiflow writes it."""

    @classmethod
    def translated(cls, fields: dict[str, Any], *, read_files: bool = True, recount: bool = False) -> dict[str, Any]:
        if fields.get("manifest") is None and programs.MENTION.search(str(fields.get("command"))):
            from mpiflow.job.launchers.translate import translate

            if translation := translate(cls.model_validate(fields), read_files=read_files):
                return fields | translation
        return counts.refit(fields, cls.model_validate) if recount else fields

    @model_validator(mode="before")
    @classmethod
    def _fill_from_user_manifest(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("manifest") is None:
            return data
        if not isinstance(data["manifest"], dict):
            raise ValueError("manifest must be a whole TrainJob or MPIJob. To run a file, give its path as the job.")
        manifest = user_manifest.clean(data["manifest"])
        return user_manifest.default_fields(manifest) | user_manifest.fixed_fields(manifest) | data

    @model_validator(mode="after")
    def _refuse_fields_beside_user_manifest(self) -> Self:
        if self.manifest:
            bare = MPIJob(name=self.name, **user_manifest.fixed_fields(self.manifest))
            changes = self.differences(bare.model_copy(update={"manifest": self.manifest}))
            if ignored := [field for field in changes if not field.startswith(_ALLOWED_WITH_USER_MANIFEST)]:
                raise ValueError(
                    f"A manifest runs as it is, so {', '.join(ignored)} would have no effect. Edit the manifest, or "
                    f"use a job file (`mpiflow convert` makes one of an MPIJob). Beside it, set only: "
                    f"{', '.join(_ALLOWED_WITH_USER_MANIFEST)}."
                )
        return self

    @field_validator("volumes")
    @classmethod
    def _distinct_mounts(cls, volumes: tuple[Volume, ...]) -> tuple[Volume, ...]:
        mounts = [os.path.normpath(volume.mount) for volume in volumes]
        if repeated := [mount for mount in mounts if mounts.count(mount) > 1]:
            raise ValueError(f"Two volumes are mounted at {repeated[0]}. Give each its own path.")
        return volumes

    @field_validator("secret", mode="before")
    @classmethod
    def _one_secret(cls, secret: object) -> object:
        if isinstance(secret, list):
            raise ValueError("This is one Secret, for the inputs and the store. For the ranks' variables, use secrets.")
        return secret

    @field_validator("labels")
    @classmethod
    def _not_our_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        if ours := [key for key in labels if key.startswith("mpiflow.dev/")]:
            raise ValueError(f"mpiflow finds a run's pods by its own labels. Remove {ours[0]}.")
        return labels

    def mistakes(self) -> Iterator[tuple[FieldPath, str]]:
        if self.manifest:
            return
        for field, most in (("workers", MAX_WORKERS), ("slots_per_worker", MAX_SLOTS)):
            if getattr(self, field) > most:
                yield (field,), f"This is over the limit of {most:,}. Check the number."
        yield from ((("command",), mistake) for mistake in commands.mistakes(self.command))
        yield from variables.mistakes(self.command, self.env, self.inputs)
        if self.sagemaker:
            mounts = [volume.mount for volume in self.volumes]
            yield from self.sagemaker.mistakes_in(self.command, self.sources, mounts, self.workers)
        yield from variables.unexpanded(
            [
                *(((*input_names.field(name).split("."), "uri"), source.uri) for name, source in self.sources.items()),
                (("checkpoints", "to"), self.checkpoints.to),
                (("workspace",), self.workspace),
                (("resume_from",), self.resume_from),
                *((("mpirun_flags",), flag) for flag in self.mpirun_flags),
                *((("rdma", "env", name), value) for name, value in (self.rdma.env if self.rdma else {}).items()),
            ]
        )
        if self.register and not self.checkpoints.to:
            lasting = "A version needs a URI that outlasts its run. Set checkpoints.to, such as s3://BUCKET/FOLDER."
            yield ("register",), lasting
        if isinstance(self.requirements, str) and not self.code:
            yield ("requirements",), "This is a file in the code, and the job has none. Set `code`, or give a list."
        for name, source in self.sources.items():
            if source.uri.startswith(("upload://", "embedded://")) and name != "code":
                yield tuple(input_names.field(name).split(".")), "Only `code` can be uploaded. Give another URI."
            elif source.uri.startswith("upload://") and not re.fullmatch("upload://[0-9a-f]{64}", source.uri):
                yield ("code",), "The 64 hex digits of the code's digest must follow upload://. Or give its folder."
        texts: list[tuple[FieldPath, str]] = [(("env", name), f"{name}={value}") for name, value in self.env.items()]
        for path, text in (*texts, *((("command",), word) for word in self.command)):
            if len(text.encode()) > MAX_WORD_BYTES:
                yield path, "No process can be given a word or a variable of 128 KiB. Put it in a file under `code`."

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Self:
        """Reads YAML or JSON. Paths are relative to the file's folder. Each override is like `workers=8`."""
        return cls._build(Builder(cls).add_file(Path(os.path.expanduser(path))), overrides)

    @classmethod
    def from_text(cls, text: str | bytes, overrides: Iterable[str] = (), *, read_files: bool = True) -> Self:
        """Reads YAML or JSON. Paths are relative to the working folder. `read_files` is as for `from_dict`."""
        return cls._build(Builder(cls, read_files=read_files).add_text(text, "job"), overrides)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, read_files: bool = True) -> Self:
        """A server passes `read_files=False`, so that another's launch line cannot name one of its own files."""
        return Builder(cls, read_files=read_files).add_data(data).build()

    @classmethod
    def _build(
        cls, builder: Builder[Self], overrides: Iterable[str], tolerated: Collection[tuple[FieldPath, str]] = ()
    ) -> Self:
        for setting in [overrides] if isinstance(overrides, str) else overrides:
            builder.add_setting(setting)
        return builder.build(tolerated)

    def merged(self, overrides: Mapping[str, Any]) -> Self:
        """A changed copy. Keys may be dotted, dicts merge, None unsets, and a section object replaces its section."""
        return Builder(type(self)).add_data(self.to_dict()).add_data(overrides).build(tolerated=set(self.mistakes()))

    def with_overrides(self, overrides: Iterable[str]) -> Self:
        """A changed copy. Each override is like `workers=8`."""
        return self._build(Builder(type(self)).add_data(self.to_dict()), overrides, set(self.mistakes()))

    def with_slots_following_gpus(self) -> Self:
        """A stored job has `slots_per_worker` filled in. This unsets it if it is the default."""
        is_default = not self.manifest and self.slots_per_worker == (self.resources.gpus or 1)
        return self.merged({"slots_per_worker": None}) if is_default else self

    def to_dict(self) -> dict[str, Any]:
        """JSON data without the defaults, from which `from_dict` gives an equal job."""
        data = self.model_dump(mode="json", exclude_defaults=True)
        if self.manifest:
            data = {key: value for key, value in data.items() if key not in user_manifest.fixed_fields(self.manifest)}
            return data | {"max_restarts": self.max_restarts}
        data["slots_per_worker"] = self.slots_per_worker
        if "slots_per_worker" not in self.model_fields_set and self.slots_per_worker == (self.resources.gpus or 1):
            del data["slots_per_worker"]  # So that it still defaults to the number of GPUs.
        return data

    def to_yaml(self) -> str:
        """A job file that can be run again. For a user manifest with no other settings, it is that manifest."""
        bare = self.manifest and self == self.from_dict(self.manifest)
        return yaml_document.dump(self.manifest if bare else self.to_dict())

    def differences(self, other: "MPIJob") -> list[str]:
        """The fields that differ, such as `resources.gpus` and `env.EPOCHS`."""
        ours, theirs = (job.model_dump(exclude={"translated_from"}) for job in (self, other))
        return list(_differences(ours, theirs, ""))

    @property
    def world_size(self) -> int:
        return self.workers * self.slots_per_worker

    @property
    def needs_mpi(self) -> bool:
        """Whether each rank would train alone if there were no mpirun to start it."""
        return bool(self.mpirun_flags or (self.translated_from and self.translated_from.launcher in programs.MPI))

    @property
    def queue(self) -> str | None:
        """The queue that the job or its user manifest names."""
        return self.scheduling.queue or dig(self.manifest, "metadata", "labels", user_manifest.QUEUE_LABEL)

    @property
    def sources(self) -> dict[str, Source]:
        """All that is staged: those of `code`, `dataset` and `model` that are set, and then `inputs`, sorted."""
        sources = {"code": self.code, "dataset": self.dataset, "model": self.model}
        sources |= {input_names.of_entry(key): self.inputs[key] for key in sorted(self.inputs)}
        return {name: source for name, source in sources.items() if source}

    @property
    def store_secret(self) -> str | None:
        return self.checkpoints.secret or self.secret
