"""Moves a run's points from its workspace to MLflow, each once. The process may be killed at any line."""

import json
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mpiflow_initializers import files, mlflow_client, workspace
from mpiflow_initializers.metric_lines import AXES
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.tracking.curves import PRINTED, Curve, valid_key
from mpiflow_initializers.tracking.mlflow_run import DESCRIPTION, IDENTITY, MlflowRun
from mpiflow_initializers.tracking.plan import Plan
from mpiflow_initializers.tracking.sources import News, Sources
from mpiflow_initializers.tracking.state import State

if TYPE_CHECKING:
    from mlflow import MlflowClient

MAX_METRICS = 1000
NEW_NAME_SECONDS = 5.0
"""A new metric waits this long for a lower rank to report it too, or for the script to log it itself."""
_NO_SOURCE = [PRINTED + 1, 0]


class Sender:
    def __init__(self, task: Task, plan: Plan) -> None:
        self._name, self._plan = task.run, plan
        self._folder = Path(task.workspace, workspace.tracking(task.run))
        self.sources = Sources(Path(task.workspace, workspace.logs(task.run)), self._folder / "script", task.attempt)
        self._held_until: float | None = None
        state = State.load(self._folder)
        if state and state.identity != plan.identity:  # A deleted run with the same name left it.
            shutil.rmtree(self._folder)
        if state and state.identity == plan.identity:
            self._state = state
        else:
            first = plan.mode == "open" and task.attempt == 1
            self._state = State(plan.identity, cursors=self.sources.note_growth() if first else {})
            self._state.save(self._folder)

    def open(self, client: "MlflowClient") -> MlflowRun:
        """Also after each failure, since the last batch may have arrived in part."""
        plan, state = self._plan, self._state
        if certificates := mlflow_client.certificates():  # The ranks do not have the site's bundle.
            files.write_atomic(self._folder / "ca.pem", certificates.read_bytes())
        run = MlflowRun(client, plan, self._name, plan.run_id or state.run_id)
        if state.run_id != run.id:
            found = run.last_steps().items()
            state.curves = {key: Curve(_NO_SOURCE, step=step, found_until=step) for key, step in found}
            state.run_id = run.id
            state.save(self._folder)
        info = run.run.info
        known = {"run_id": run.id, "experiment_id": info.experiment_id, "artifact_uri": info.artifact_uri}
        files.write_atomic(self._folder / "run.json", json.dumps(known | {"run_name": self._name}).encode())
        files.write_atomic(self._folder / "run-id", f"{run.id}\n".encode())
        run.add_params(plan.params)
        ours = run.run.data.tags.get(DESCRIPTION, "") in ("", state.description)
        run.set_tags(plan.tags | ({DESCRIPTION: plan.description} if ours and plan.description else {}))
        state.description, state.points = plan.description, run.missing(state.points)
        self._send(run)
        return run

    def send_news(self, run: MlflowRun) -> None:
        """Returns once nothing is left, or what is left has to wait."""
        state = self._state
        while (news := self.sources.read(state.cursors, state.start)).cursors != state.cursors:
            if self._plan.mode == "follow" and self._must_wait(news):
                return
            self._held_until = None
            self._take(news)
            state.save(self._folder)
            if state.points or state.params or state.tags:
                self._send(run)

    def send_final_values(self, run: MlflowRun) -> None:
        """Such as those of `metrics.json`, which were never printed."""
        state = self._state
        for name, value in self._plan.metrics.items():
            if name not in AXES and value is not None:
                curve = state.curves.setdefault(key := valid_key(name), Curve(_NO_SOURCE))
                if (step := curve.close(value)) is not None:
                    state.points.append((key, value, int(self._plan.ended * 1000), step))
        state.save(self._folder)
        self._send(run)

    def _must_wait(self, news: News) -> bool:
        curves = self._state.curves
        if len(curves) >= MAX_METRICS or all(reading.name in curves for reading in news.readings):
            return False
        self._held_until = self._held_until or time.monotonic() + NEW_NAME_SECONDS
        return time.monotonic() < self._held_until

    def _take(self, news: News) -> None:
        state, lowest = self._state, dict[str, list[int]]()
        for reading in news.readings:
            lowest[reading.name] = min(reading.source, lowest.get(reading.name, _NO_SOURCE))
        for reading in news.readings:
            if reading.source != lowest[reading.name]:
                continue
            if reading.name not in state.curves and len(state.curves) < MAX_METRICS:
                state.curves[reading.name] = Curve(reading.source)
            if (curve := state.curves.get(reading.name)) and (step := curve.add(reading)) is not None:
                state.points.append((reading.name, reading.value, max(round(reading.time * 1000), 0), step))
        state.params = news.params | state.params
        state.tags |= {key: value for key, value in news.tags.items() if key != IDENTITY}
        state.cursors, state.start = news.cursors, news.start

    def _send(self, run: MlflowRun) -> None:
        state = self._state
        run.add_points(state.points)
        run.add_params(state.params)
        run.set_tags(state.tags)
        state.points, state.params, state.tags = [], {}, {}
        state.save(self._folder)
