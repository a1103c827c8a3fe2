"""Operators that copy inputs: into the workspace, or to a mirror."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mpiflow.airflow.base import InputsArgument, JobArgument, MPIFlowOperator, OverridesArgument, SourceArgument
from mpiflow.airflow.compat import Context, XComArg
from mpiflow.errors import BadInput
from mpiflow.workflows.step_inputs import globs_of


class _InitializerOperator(MPIFlowOperator):
    """Stages one input, and returns its `uri` in the workspace, `source`, `digest`, `files` and `bytes`.

    :param source: A URI, or a dict with `uri` and any of `include`, `exclude`, `digest` and `secret`.
    :param workspace: Where to stage it. The default is the job's, and else the site's.
    :param job: In place of `source`: the job whose input to stage. If it has none, the task returns nothing.
    :param overrides: Fields that override the job's.
    :param inputs: As for `MPIJobOperator`, if the job is not valid without them. They are not staged.
    """

    template_fields: Sequence[str] = (
        *MPIFlowOperator.template_fields,
        *("source", "workspace", "job", "overrides", "inputs"),
    )
    ui_color = "#e3f4e1"
    _input: ClassVar[str]

    def __init__(
        self,
        *,
        source: SourceArgument | None = None,
        workspace: str | None = None,
        job: JobArgument | None = None,
        overrides: OverridesArgument = None,
        inputs: InputsArgument = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source = source
        self.workspace = workspace
        self.job = job
        self.overrides = overrides
        self.inputs = inputs

    def execute(self, context: Context) -> dict[str, Any] | None:
        with self._translate_errors():
            if not self.source and self.job is None:
                raise BadInput(f"{self.task_id} has nothing to stage. Give it a source, or a job with a {self._input}.")
            job = None if self.job is None else self._load_job(self.job, self.overrides, self.inputs)
            wanted = job.sources.get(self._input) if job else None
            source = self._source(self.source, wanted) if self.source else wanted
            if source is None:
                self.log.info("The job has no %s, so there is nothing to stage.", self._input)
                return None
            staged = self.client.stage(source, workspace=self.workspace or None, job=job, on_log=self._log_line)
        self.log.info("Staged %s as %s (%s).", staged.source, staged.uri, staged.digest)
        self._emit_asset_events(context, staged.uri, staged.model_dump(include={"uri", "source", "digest"}))
        return staged.model_dump(mode="json") | ({"globs": globs} if (globs := globs_of(source)) else {})


class DatasetInitializerOperator(_InitializerOperator):
    __doc__ = _InitializerOperator.__doc__
    _input = "dataset"


class ModelInitializerOperator(_InitializerOperator):
    __doc__ = _InitializerOperator.__doc__
    _input = "model"


class MirrorOperator(MPIFlowOperator):
    """Copies sources to a mirror, as `mpiflow mirror` does, and returns `to`, `count`, `mirrored` and `mirrors_file`.

    :param sources: A URI, or a list of them.
    :param to: The mirror: an `s3://` URI or a folder.
    :param include: Copy only the files that match one of these globs.
    :param exclude: Leave out the files that match one of these globs.
    :param secret: The Secret with the credentials for both ends.
    :param workspace: The volume that files pass through. The default is the site's.
    """

    template_fields: Sequence[str] = (
        *MPIFlowOperator.template_fields,
        *("sources", "to", "include", "exclude", "secret", "workspace"),
    )
    ui_color = "#e3f4e1"

    def __init__(
        self,
        *,
        sources: str | Sequence[str] | XComArg,
        to: str,
        include: str | Sequence[str] | XComArg = (),
        exclude: str | Sequence[str] | XComArg = (),
        secret: str | None = None,
        workspace: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sources = sources
        self.to = to
        self.include = include
        self.exclude = exclude
        self.secret = secret
        self.workspace = workspace

    def execute(self, context: Context) -> dict[str, Any]:
        lists = {name: _as_list(getattr(self, name)) for name in ("sources", "include", "exclude")}
        with self._translate_errors():
            result = self.client.call(
                "mirror", {"to": self.to, **lists}, workspace=self.workspace or None, secret=self.secret or None
            )
        for copy in result["mirrored"]:
            self.log.info("%s is in the mirror %s (%s).", copy["source"], result["to"], copy["digest"])
        self._emit_asset_events(context, result["to"], result)
        return self._returned(context, result)


def _as_list(value: str | Sequence[str] | None) -> list[str]:
    return [item.strip() for item in ([value] if isinstance(value, str) else value or ()) if item.strip()]
