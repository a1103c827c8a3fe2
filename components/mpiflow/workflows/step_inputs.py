"""References to data, which one step of a pipeline passes to the next."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from mpiflow.errors import BadInput, MpiflowError
from mpiflow.job import MPIJob, Source, input_names, parse_source
from mpiflow.job.builder import Builder
from mpiflow.model.status import Data
from mpiflow_initializers.credentials import Credentials

if TYPE_CHECKING:
    from mpiflow.run import Run

_OUR_KEYS = {"digest", "run", "pointer", "mirrors_file"}
_LARGEST_FILE = 1 << 16


class Reference(Data, frozen=True):
    """Where a staged input or a trained model is. An empty `uri` means that there is none."""

    uri: str
    digest: str | None = None
    globs: str = ""
    """The include and exclude globs that were applied, as `globs_of` writes them."""
    secret: str | None = None
    namespace: str | None = None
    """The run's and the Secret's namespace. None for a local run."""
    run: str | None = None
    pointer: str | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self | None:
        """None if the fields are not a reference: a user's own metadata may have a `uri` too."""
        if fields.get("uri") != "" and not _OUR_KEYS & fields.keys():
            return None
        try:
            return cls.model_validate(fields)
        except ValidationError:
            return None

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The reference in a KFP artifact's file, or None for any other path."""
        try:
            fields = json.loads(path.read_bytes()) if path.is_file() and path.stat().st_size < _LARGEST_FILE else None
        except (OSError, ValueError):
            return None
        return cls.parse(fields) if isinstance(fields, dict) and isinstance(fields.get("version"), int) else None

    def location(self) -> str:
        if self.uri:
            return self.uri
        if self.run:
            raise BadInput(f"{self.run} left no model. Its command must write one to $MPIFLOW_OUTPUT.")
        if self.pointer:
            raise BadInput(f"{self.pointer} names no model yet. `mpiflow models history {self.pointer}` says why.")
        raise BadInput("The step before had nothing to hand over. Its log says why.")

    def as_input(self, wanted: Source | None) -> Source:
        """This data in place of a job's input, whose globs and Secret still apply."""
        uri, secret = self.location(), (wanted and wanted.secret) or self.secret
        if wanted and globs_of(wanted) not in ("", self.globs):
            return Source(uri=uri, include=wanted.include, exclude=wanted.exclude, secret=secret)
        return Source(uri=uri, digest=self.digest, secret=secret)

    def download(self, folder: Path | None = None) -> Path:
        """Copies the data to this machine, verified against its digest.

        While a cluster has the run, that needs no right to its Secret, and reaches a model that is only on the volume.
        """
        from mpiflow_initializers.staging.stage import stage

        uri = self.location()
        folder = folder or Path(tempfile.mkdtemp(prefix="mpiflow-"))
        if run := self._run_on_a_cluster():
            return Path(run.download(folder).path)
        return Path(stage(uri, folder, digest=self.digest, credentials=self.credentials()).path)

    def _run_on_a_cluster(self) -> "Run | None":
        """None if the run is gone, is closed to this account, or is another one under the same name."""
        from mpiflow.client import Client

        if self.run and self.namespace and self.digest:
            with suppress(MpiflowError):
                run = Client.kubernetes(self.namespace).get(self.run)
                return run if run.record().collection.model_digest == self.digest else None
        return None

    def credentials(self) -> Credentials:
        """The credentials in its Secret, read with the caller's own rights."""
        if not self.secret:
            return Credentials()
        if self.namespace:
            from mpiflow.backends.kubernetes.api.secrets import read_secret

            return Credentials(read_secret(self.secret, self.namespace))
        from mpiflow.backends.local.backend import LocalBackend

        return Credentials.from_secret(LocalBackend().home / "secrets" / self.secret)


def as_source(given: object, wanted: Source | None = None) -> Source:
    """Converts a step's argument to a source that replaces `wanted`, whose globs and Secret still apply.

    An initializer's result becomes the staged copy, pinned by its digest. A run's or a promotion's becomes its model.
    """
    if isinstance(given, Mapping) and "bytes_transferred" in given:
        return Reference.model_validate(given).as_input(wanted)
    if isinstance(given, Mapping) and "model" in given and {"model_digest", "promoted"} & given.keys():
        model = {"uri": given["model"] or "", "digest": given.get("model_digest") or given.get("digest")}
        return Reference.model_validate({**given, **model, "secret": given.get("store_secret")}).as_input(wanted)
    source = parse_source(given if isinstance(given, Source | Mapping) else str(given))
    if wanted is None:
        return source
    exclude = tuple(dict.fromkeys((*wanted.exclude, *source.exclude)))
    kept = {"include": source.include or wanted.include, "exclude": exclude, "secret": source.secret or wanted.secret}
    return source.model_copy(update=kept)


def with_sources(builder: Builder[MPIJob], own: Mapping[str, object], inputs: object) -> MPIJob:
    """Builds the job with steps' arguments as its `dataset` and the like, and as entries of its `inputs`."""
    if not isinstance(inputs := inputs or {}, Mapping):
        raise BadInput("inputs is not a dict. Give each input by its name, as in {'eval-set': 's3://corpus/eval/'}.")
    given = {**own, **{input_names.of_entry(str(key)): it for key, it in inputs.items()}}
    for name, it in given.items():
        if not it:
            raise BadInput(f"{input_names.field(name)} is empty. The step that gives it must return a URI.")
        # Before the job is checked, since its command may name an input that only this argument gives.
        builder.add_data({f"{input_names.field(name)}.uri": as_source(it).uri}, "inputs")
    job = builder.build()
    return job.merged({input_names.field(name): as_source(it, job.sources[name]) for name, it in given.items()})


def globs_of(source: Source) -> str:
    """As text, which every orchestrator carries unchanged."""
    return json.dumps([source.include, source.exclude]) if source.include or source.exclude else ""
