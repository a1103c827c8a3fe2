"""What all the operators share: connections, templates, errors, interruption and asset events."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import jinja2

from mpiflow.airflow.compat import (
    HAS_NULL_XCOMS,
    Asset,
    AssetAlias,
    BaseOperator,
    Context,
    XComArg,
    alias_extra,
    exceptions,
)
from mpiflow.airflow.hook import DEFAULT_KUBERNETES_CONNECTION, HOOK_ARGUMENTS, MPIFlowHook
from mpiflow.airflow.task_instance import in_dag_folder
from mpiflow.client import Client
from mpiflow.errors import BadInput, InvalidJob, JobFailed, MpiflowError
from mpiflow.job import MPIJob, Source
from mpiflow.job.builder import Builder
from mpiflow.workflows.step_inputs import as_source, with_sources

JobArgument = MPIJob | Mapping[str, Any] | str | Path | XComArg
"""A job, its fields, or the path of its file from the DAG's folder."""

SourceArgument = Source | Mapping[str, Any] | str | XComArg
"""A URI, a source's fields, or the result of an initializer, or of an operator that has a `model`."""

InputsArgument = Mapping[str, SourceArgument] | XComArg | None
"""Entries of a job's `inputs`, by name."""

OverridesArgument = Mapping[str, Any] | str | XComArg | None
"""Fields that override a job's, as a dict or as YAML text. Keys may be dotted."""


class Terminated(BaseException):
    """The task's process got SIGTERM. Not an `Exception`, so that no retry loop catches it."""


class MPIFlowOperator(BaseOperator):
    """The base of every operator here. See `MPIFlowHook` for the arguments, which `default_args` may also set."""

    template_fields: Sequence[str] = HOOK_ARGUMENTS
    template_fields_renderers: ClassVar[dict[str, str]] = {"job": "json", "overrides": "json", "inputs": "json"}
    ui_color = "#dcebfa"

    def __init__(
        self,
        *,
        backend: str = "kubernetes",
        kubernetes_conn_id: str = DEFAULT_KUBERNETES_CONNECTION,
        namespace: str | None = None,
        aws_conn_id: str | None = None,
        hub_conn_id: str | None = None,
        multiple_outputs: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(multiple_outputs=multiple_outputs, **kwargs)
        self.backend = backend
        self.kubernetes_conn_id = kubernetes_conn_id
        self.namespace = namespace
        self.aws_conn_id = aws_conn_id
        self.hub_conn_id = hub_conn_id
        self._executing_thread: int | None = None

    @cached_property
    def hook(self) -> MPIFlowHook:
        return MPIFlowHook(**{name: getattr(self, name) for name in HOOK_ARGUMENTS})

    @cached_property
    def client(self) -> Client:
        return self.hook.get_conn()

    def render_template(
        self,
        content: Any,
        context: Context,
        jinja_env: jinja2.Environment | None = None,
        seen_oids: set[int] | None = None,
    ) -> Any:
        """Renders a model as a dict of its fields, because Airflow silently skips a frozen model."""
        if isinstance(content, MPIJob):
            content = content.to_dict()
        elif isinstance(content, Source):
            content = content.model_dump(mode="json", exclude_defaults=True)
        return super().render_template(content, context, jinja_env, seen_oids)

    def on_kill(self) -> None:
        """Airflow calls this in its SIGTERM handler, and resumes the task's code if it returns.

        The interrupted code may hold a lock that the clean-up needs, so raise to unwind it first.
        """
        if self._executing_thread == threading.get_ident():
            self._executing_thread = None
            raise Terminated

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Maps SIGTERM and mpiflow's errors to Airflow's exceptions. Errors that a retry cannot fix skip retries."""
        self._executing_thread = threading.get_ident()
        try:
            yield
        except Terminated:
            raise exceptions.AirflowException("The task was told to stop.") from None
        except JobFailed as error:
            raise (exceptions.AirflowException if error.diagnosis.worth_retrying else exceptions.AirflowFailException)(
                str(error)
            ) from None
        except BadInput as error:
            raise exceptions.AirflowFailException(str(error)) from None
        except MpiflowError as error:
            raise exceptions.AirflowException(str(error)) from None
        finally:
            self._executing_thread = None

    def _log_line(self, line: str) -> None:
        self.log.info("%s", line)

    def _load_job(self, job: object, overrides: object = None, inputs: object = None, **own: object) -> MPIJob:
        """Call only while executing: a job cannot be validated until its templates are rendered.

        `inputs`, and those of `own` that are set, replace the job's sources. Paths start at the DAG's folder.
        """
        builder = Builder(MPIJob)
        with in_dag_folder():
            if isinstance(job, str | Path):
                builder.add_file(Path(job).expanduser().absolute())
            elif isinstance(job, MPIJob | Mapping):
                builder.add_data(job.to_dict() if isinstance(job, MPIJob) else job)
            else:
                raise InvalidJob(f"job is {job!r}. Give an MPIJob, a dict of its fields or the path of its file.")
            if isinstance(overrides, Mapping):
                builder.add_data(overrides)
            elif overrides:
                builder.add_text(str(overrides), "overrides")
            return with_sources(builder, {name: it for name, it in own.items() if it}, inputs)

    def _source(self, given: object, wanted: Source | None = None) -> Source:
        with in_dag_folder():
            return as_source(given, wanted)

    def _push_keys(self, context: Context, result: dict[str, Any]) -> None:
        for key, value in result.items():
            if value is not None or HAS_NULL_XCOMS:  # One that is missing is pulled as None too.
                context["ti"].xcom_push(key, value)

    def _returned(self, context: Context, result: dict[str, Any]) -> dict[str, Any]:
        """Airflow makes an XCom of each key, and where it has no null XComs, would fail the task at a None."""
        if not HAS_NULL_XCOMS and self.multiple_outputs and self.do_xcom_push:
            self._push_keys(context, result)
            self.multiple_outputs = False
        return result

    def _emit_asset_events(self, context: Context, uri: str | None, extra: dict[str, Any]) -> None:
        """Adds `extra` to each outlet's event. An alias is resolved to `uri`."""
        for outlet in self.outlets:
            if isinstance(outlet, Asset):
                context["outlet_events"][outlet].extra.update(extra)
            elif isinstance(outlet, AssetAlias) and uri:
                asset = Asset(Path(uri).as_uri() if uri.startswith("/") else uri)
                context["outlet_events"][outlet].add(asset, extra=alias_extra(extra))
