"""One run's MLflow run. Each call may be repeated, also after the server did it and its reply was lost."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.progress import note
from mpiflow_initializers.tracking.plan import Plan
from mpiflow_initializers.tracking.state import Point

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Param, Run

IDENTITY = "mpiflow.id"
DESCRIPTION = "mlflow.note.content"
_BATCH_POINTS, _BATCH_VALUES, _MAX_VALUE = 1000, 100, 5000


class MlflowRun:
    """It finds the run, or creates it."""

    def __init__(self, client: "MlflowClient", plan: Plan, name: str, run_id: str | None) -> None:
        self._client, self._plan = client, plan
        self.run: Run = client.get_run(run_id) if run_id else self._find_or_create(name)
        self.id: str = self.run.info.run_id
        self._params = set(self.run.data.params)
        if self.run.info.lifecycle_stage != "active":
            raise BadInput(f"The MLflow run {self.id} was deleted. Restore it to have the rest sent.")

    def add_params(self, params: Mapping[str, str]) -> None:
        """MLflow refuses to change a parameter, so the first value stays."""
        from mlflow.entities import Param

        new = [Param(key, value[:_MAX_VALUE]) for key, value in params.items() if key not in self._params]
        for at in range(0, len(new), _BATCH_VALUES):
            if not self._try_params(batch := new[at : at + _BATCH_VALUES]):
                for param in batch:
                    if not self._try_params([param]):
                        note(f"MLflow refused the parameter {param.key}.")
        self._params.update(params)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        given = [RunTag(key, value[:_MAX_VALUE]) for key, value in tags.items()]
        self._client.log_batch(self.id, tags=given, synchronous=True)

    def add_points(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        for at in range(0, len(points), _BATCH_POINTS):
            metrics = [Metric(*point) for point in points[at : at + _BATCH_POINTS]]
            self._client.log_batch(self.id, metrics=metrics, synchronous=True)

    def missing(self, points: Sequence[Point]) -> list[Point]:
        """Those that the server lacks. Not every store of MLflow's drops a point that it has already."""
        left = []
        for key in {point[0] for point in points}:
            there = {(each.timestamp, each.step) for each in self._client.get_metric_history(self.id, key)}
            left += [point for point in points if point[0] == key and point[2:] not in there]
        return left

    def last_steps(self) -> dict[str, int]:
        return {metric.key: metric.step for metric in self.run.data.to_proto().metrics}

    def resume(self) -> None:
        if self.run.info.status != "RUNNING":
            self._client.update_run(self.id, status="RUNNING")

    def end(self) -> None:
        """A request to create it that timed out may have been served late, which leaves an empty twin."""
        for twin in self._tagged(self.run.info.experiment_id):
            if twin.info.run_id != self.id and twin.info.lifecycle_stage == "active" and not twin.data.params:
                self._client.delete_run(twin.info.run_id)
        self._client.set_terminated(self.id, self._plan.status, int(self._plan.ended * 1000))

    def _try_params(self, params: list["Param"]) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            self._client.log_batch(self.id, params=params, synchronous=True)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE" or "'active' state" in error.message:
                raise
            return False
        return True

    def _find_or_create(self, name: str) -> "Run":
        experiment, plan = self._experiment(), self._plan
        if found := self._tagged(experiment):
            return max(found, key=lambda run: (bool(run.data.params), run.info.lifecycle_stage == "active"))
        tags = plan.tags | {IDENTITY: plan.identity}
        return self._client.create_run(experiment, int(plan.created * 1000), tags, name)

    def _tagged(self, experiment: str) -> list["Run"]:
        from mlflow.entities import ViewType

        return self._client.search_runs([experiment], f"tags.`{IDENTITY}` = '{self._plan.identity}'", ViewType.ALL)

    def _experiment(self) -> str:
        from mlflow.exceptions import MlflowException

        name = self._plan.experiment
        if (found := self._client.get_experiment_by_name(name)) is None:
            try:
                return self._client.create_experiment(name)
            except MlflowException:  # The runs of a sweep all try at once.
                with suppress(MlflowException):
                    found = self._client.get_experiment_by_name(name)
                if found is None:
                    raise
        if found.lifecycle_stage != "active":
            raise BadInput(f"The MLflow experiment {name!r} was deleted. Restore it, or name another in new runs.")
        return str(found.experiment_id)
