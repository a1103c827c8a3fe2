"""Makes a script that logs to MLflow itself land in its run's MLflow run. `sitecustomize` calls `attach`.

MLFLOW_RUN_ID alone is not enough: MLflow forgets it after the first `start_run`, refuses it after a `set_experiment` of
another name, raises when a restart logs a parameter anew, and lets each rank add its points and close the run. So the
calls about that run go to a file instead of the server, and the `track` task sends them with those that were printed.

This file runs in the training image's Python, so it uses the syntax of Python 3.6.
"""

import contextlib
import functools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

_NO_ID = "0" * 32
"""Stands in while the server is down and has no run yet."""
_PARENT, _NAME = "mlflow.parentRunId", "mlflow.runName"


class _OurRun:
    """What this process has logged, which it may read back."""

    def __init__(self, ranks_folder: str) -> None:
        self.uri, self.experiment_name = os.environ["MLFLOW_TRACKING_URI"], os.environ["MLFLOW_EXPERIMENT_NAME"]
        self._folder, self._began = os.environ["MPIFLOW_TRACKING"], int(time.time() * 1000)
        start = os.stat(os.path.join(ranks_folder, "start.env")).st_mtime
        name = f"{int(start * 1000)}.{os.environ['MPIFLOW_PLACE'].split()[0]}.v1.jsonl"
        self._file = os.path.join(self._folder, "script", name)
        self._known: Any = {}
        self._data: Any = {"metrics": {}, "params": {}, "tags": {}}
        self._has_warned = False

    def info(self) -> Any:
        """With no run on the server, artifacts go among the run's logs."""
        try:
            if not self._known:
                with open(os.path.join(self._folder, "run.json")) as file:
                    self._known = json.load(file)
            return self._known
        except (OSError, ValueError):
            artifacts = os.path.join(os.path.dirname(self._folder), "logs", "mlflow-artifacts")
            return {"run_id": _NO_ID, "experiment_id": "0", "artifact_uri": artifacts, "run_name": ""}

    def has_id(self, run_id: object) -> bool:
        return run_id in (_NO_ID, self.info()["run_id"])

    def entity(self) -> Any:
        from mlflow.entities import Run
        from mlflow.protos import service_pb2

        run, info = service_pb2.Run(), dict(self.info(), lifecycle_stage="active", start_time=self._began)
        for name, value in dict(info, run_uuid=info["run_id"], status=service_pb2.RUNNING).items():
            if hasattr(run.info, name):
                setattr(run.info, name, value)
        for kind, values in self._data.items():
            getattr(run.data, kind).extend([value.to_proto() for value in list(values.values())])
        return Run.from_proto(run)

    def experiment(self) -> Any:
        from mlflow.entities import Experiment

        return Experiment(self.info()["experiment_id"], self.experiment_name, "", "active")

    def log(self, metrics: Any = (), params: Any = (), tags: Any = ()) -> None:
        given = {"metrics": list(metrics), "params": list(params), "tags": [tag for tag in tags if tag.key != _NAME]}
        call: Any = {kind: {it.key: it.value for it in given[kind]} for kind in ("params", "tags")}
        call["metrics"] = [[it.key, float(it.value), int(it.step or 0), int(it.timestamp)] for it in given["metrics"]]
        for kind, values in given.items():
            self._data[kind].update((value.key, value) for value in values)
        try:
            os.makedirs(os.path.dirname(self._file), exist_ok=True)
            with open(self._file, "ab", buffering=0) as file:
                file.write(json.dumps(call).encode() + b"\n")
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                sys.stderr.write(f"mpiflow: what this rank logs to MLflow cannot be kept: {error}\n")


def _replace(owner: Any, name: str) -> "Callable[[Any], None]":
    """The decorated function gets the original as its first argument."""

    def decorate(function: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replaced(*arguments: Any, **options: Any) -> Any:
            return function(original, *arguments, **options)

        setattr(owner, name, replaced)

    return decorate


def _attach_store(rest_store: Any, ours: _OurRun) -> None:
    """These methods are the interface of MLflow's store plugins, which seldom changes."""

    def is_our_server(store: Any) -> bool:
        return bool(store.get_host_creds().host.rstrip("/") == ours.uri)

    @_replace(rest_store, "get_run")
    def get_run(original: Any, store: Any, run_id: str) -> Any:
        return ours.entity() if ours.has_id(run_id) else original(store, run_id)

    @_replace(rest_store, "update_run_info")
    def update_run_info(original: Any, store: Any, run_id: str, *arguments: Any, **options: Any) -> Any:
        return ours.entity().info if ours.has_id(run_id) else original(store, run_id, *arguments, **options)

    @_replace(rest_store, "create_run")
    def create_run(original: Any, store: Any, *arguments: Any, **options: Any) -> Any:
        tags = options.get("tags") or []
        if not is_our_server(store) or any(tag.key == _PARENT for tag in tags):
            return original(store, *arguments, **options)
        ours.log(tags=[tag for tag in tags if tag.key != "mlflow.user"])
        return ours.entity()

    @_replace(rest_store, "get_experiment_by_name")
    def get_experiment_by_name(original: Any, store: Any, experiment_name: str) -> Any:
        """Lightning's logger asks for an experiment of its own, which must not stop the training in an outage."""
        from mlflow.exceptions import MlflowException

        if not is_our_server(store):
            return original(store, experiment_name)
        if experiment_name != ours.experiment_name and ours.info()["run_id"] != _NO_ID:
            with contextlib.suppress(MlflowException):
                return original(store, experiment_name)
        return ours.experiment()

    @_replace(rest_store, "_call_endpoint")
    def call_endpoint(original: Any, store: Any, api: Any, json_body: Any = None, *others: Any, **options: Any) -> Any:
        """A script keeps the id that it was given in an outage."""
        body = json_body and json_body.replace(f'"{_NO_ID}"', json.dumps(ours.info()["run_id"]))
        return original(store, api, body, *others, **options)

    @_replace(rest_store, "log_batch")
    def log_batch(original: Any, store: Any, run_id: str, metrics: Any, params: Any, tags: Any) -> Any:
        if not ours.has_id(run_id):
            return original(store, run_id, metrics, params, tags)
        of_models = [metric for metric in metrics if getattr(metric, "model_id", None)]
        ours.log([metric for metric in metrics if not getattr(metric, "model_id", None)], params, tags)
        return original(store, run_id, of_models, [], []) if of_models else None

    def log_one(kind: str, original: Any, store: Any, run_id: str, value: Any) -> Any:
        if not ours.has_id(run_id):
            return original(store, run_id, value)
        return store.log_batch(run_id, **dict({"metrics": [], "params": [], "tags": []}, **{kind: [value]}))

    for method, kind in (("log_metric", "metrics"), ("log_param", "params"), ("set_tag", "tags")):
        _replace(rest_store, method)(functools.partial(log_one, kind))


def attach(mlflow: Any, ranks_folder: str) -> None:
    """The job's server and experiment take the place of those that the script names."""
    from mlflow.store.tracking.rest_store import RestStore

    ours = _OurRun(ranks_folder)
    _attach_store(RestStore, ours)

    @_replace(mlflow, "set_experiment")
    def set_experiment(original: Any, *arguments: Any, **options: Any) -> Any:
        return ours.experiment()

    @_replace(mlflow, "set_tracking_uri")
    def set_tracking_uri(original: Any, uri: object) -> None:
        if str(uri).rstrip("/") != ours.uri and os.environ.get("RANK") == "0":
            sys.stderr.write(f"mpiflow: MLflow's calls go to the job's {ours.uri}, and not to the script's address.\n")
        original(ours.uri)
