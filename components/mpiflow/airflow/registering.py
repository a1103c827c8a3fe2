"""The operator that registers a run's model."""

from collections.abc import Mapping, Sequence
from typing import Any

from mpiflow.airflow.base import MPIFlowOperator
from mpiflow.airflow.compat import Context, XComArg
from mpiflow.airflow.run_operator import parse_run_name
from mpiflow.report.status import registration_text


class RegisterModelOperator(MPIFlowOperator):
    """Makes a succeeded run's model a version in a model registry. A retry finds the same version.

    Its XComs are `run` and the fields of the registration, such as `version`, `reference`, `uri` and `digest`.

    :param run: The run's name, or the result of the task that trained it.
    :param to: The registry's address. The default is as in the run's last try, or else its job.
    :param kind: `kubeflow` or `mlflow`.
    :param name: The model's name in the registry. The default is the job's.
    :param secret: The Secret with the registry's login.
    """

    template_fields: Sequence[str] = (*MPIFlowOperator.template_fields, "run", "to", "kind", "name", "secret")
    ui_color = "#fdf0d9"

    def __init__(
        self,
        *,
        run: str | Mapping[str, Any] | XComArg,
        to: str | None = None,
        kind: str | None = None,
        name: str | None = None,
        secret: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.run = run
        self.to = to
        self.kind = kind
        self.name = name
        self.secret = secret

    def execute(self, context: Context) -> dict[str, Any]:
        with self._translate_errors():
            run = self.client.get(parse_run_name(self.run))
            done = run.register(self.to, kind=self.kind, name=self.name, secret=self.secret, on_log=self._log_line)
        self._log_line(f"{run.id} is {registration_text(done)}.")
        result = {"run": run.id, **done.model_dump(mode="json", exclude={"state", "error", "tries", "next_try"})}
        self._emit_asset_events(context, done.reference, result)
        return self._returned(context, result)
