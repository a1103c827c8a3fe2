"""Builds a KFP component from a step function, with caching and retry defaults that suit a long job."""

import copy
import inspect
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kfp import dsl, local
from kfp.dsl import for_loop, pipeline_channel, pipeline_context, python_component, structures
from kfp.dsl.types import type_utils
from pydantic import BaseModel

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob
from mpiflow.kfp import embedded_code, parameter_substitution
from mpiflow.kfp.server import RETRIES_VARIABLE

STEP_IMAGE = os.environ.get("MPIFLOW_KFP_IMAGE") or f"localhost/mpiflow-kfp:{version('mpiflow')}"
"""The image that steps run in, built from `components/Containerfile`. It is not the training image."""

# Argo counts this from the start of a task's first try, and ends later tries when it is up. KFP's default is an hour.
RETRY_WINDOW = "8760h"
# `Always` suits a long job best, but servers up to 2.17 refuse a pipeline that has any policy. With none, Argo's holds.
RETRY_POLICY = os.environ.get("MPIFLOW_KFP_RETRY_POLICY", "")

# A server resolves these only as an input's whole value. In a longer key, every pipeline run would share one job.
_PLACEHOLDERS = (
    dsl.PIPELINE_JOB_ID_PLACEHOLDER,
    dsl.PIPELINE_JOB_NAME_PLACEHOLDER,
    dsl.PIPELINE_TASK_ID_PLACEHOLDER,
    dsl.PIPELINE_TASK_NAME_PLACEHOLDER,
)

# Differs from KFP's own script in these ways:
# - It imports the step instead of embedding its source, and keeps the inputs out of the log.
# - It uses exec, so that Python receives signals.
# - The inputs are `$0`, the only argument in which kfp.local does not replace `python3` with its interpreter's path.
_SCRIPT = """\
program_path=$(mktemp -d)
echo 'import logging
from {module} import {function}
logging.getLogger().setLevel(logging.WARNING)' > "$program_path/ephemeral_component.py"
_KFP_RUNTIME=true exec python3 -m kfp.dsl.executor_main \\
    --component_module_path "$program_path/ephemeral_component.py" --executor_input "$0" "$@"
"""


class Step(python_component.PythonComponent):  # type: ignore[misc]
    """A component whose tasks are never cached: KFP's cache key cannot see a bucket, a volume or a Hub branch.

    Besides its inputs, a call takes `step_image`, which may be a pipeline parameter.
    `decision` names an output that is meant for `dsl.If`, and that the function also returns as `Output`.
    """

    def __init__(self, function: Callable[..., Any], *, retries: int = 0, decision: str | None = None) -> None:
        options = {"base_image": STEP_IMAGE, "install_kfp_package": False, "artifact_previews": False}
        spec = dsl.component(function, **options).component_spec
        container = spec.implementation.container
        container.command = ["sh", "-ec", _SCRIPT.format(module=function.__module__, function=function.__name__)]
        container.args.remove("--executor_input")
        super().__init__(spec, function)
        self._retries = retries
        self._decision = decision

    def __call__(self, *positional: Any, step_image: Any = None, **given: Any) -> dsl.PipelineTask:
        inputs = self.component_spec.inputs
        if "pipeline_run" in inputs:
            given.setdefault("pipeline_run", dsl.PIPELINE_JOB_ID_PLACEHOLDER)
        arguments, extra_inputs = self._arguments(_with_code(given) if "code" in inputs else given)
        if "pipeline_run" not in arguments:
            # Inputs are part of the cache key, so this holds even if kfp.Client is told to turn caching on.
            arguments["pipeline_run"] = extra_inputs["pipeline_run"] = dsl.PIPELINE_JOB_ID_PLACEHOLDER
        task = python_component.PythonComponent.__call__(self._with_inputs(extra_inputs), *positional, **arguments)
        if pipeline_context.Pipeline.get_default_pipeline() is None:
            return task  # Called outside a pipeline, so kfp.local has run it already.
        with_safe_retries(task).set_caching_options(False)
        if self._retries:
            task.set_retry(self._retries)
        if self._decision:
            # kfp.local evaluates a condition on any output other than `Output` as false.
            task.outputs[self._decision] = task.outputs["Output"]
        if step_image is not None:
            task.set_container_image(step_image)
        return task

    def _arguments(self, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """All arguments in a form that KFP accepts, and the subset that needs extra inputs for substitution."""
        inputs = self.component_spec.inputs
        # `ignore_upstream_failure` raises KeyError for any input that was left out.
        arguments = {name: spec.default for name, spec in inputs.items() if spec.default is not None}
        extra_inputs: dict[str, Any] = {}
        for name, value in given.items():
            if name == "job" and isinstance(value, Path):
                value = MPIJob.from_file(value)  # A step's pod does not have the file.
            if name == "inputs" and isinstance(value, Mapping):
                value = {key: _marked_if_artifact(it, extra_inputs) for key, it in value.items()}
            if isinstance(value, pipeline_channel.PipelineArtifactChannel):
                arguments[f"staged_{name}" if f"staged_{name}" in inputs else name] = value
            elif value is not None:
                is_text = name in inputs and inputs[name].type == "String"
                arguments[name] = _serialize(value, extra_inputs) if is_text else value
        return arguments | extra_inputs, extra_inputs

    def _with_inputs(self, extra_inputs: dict[str, Any]) -> Any:
        spec = copy.deepcopy(self.component_spec)
        for name, value in extra_inputs.items():
            if isinstance(value, pipeline_channel.PipelineArtifactChannel):
                spec.inputs[name] = structures.InputSpec(value.channel_type)
                continue
            kind = type_utils.get_parameter_type_name("str" if isinstance(value, str) else value.channel_type)
            spec.inputs[name] = structures.InputSpec(type_utils.IR_TYPE_TO_IN_MEMORY_SPEC_TYPE[kind])
        return python_component.PythonComponent(spec, self.python_func)


def _with_code(given: dict[str, Any]) -> dict[str, Any]:
    """Steps that are known to run on this machine read the folder themselves, whatever its size."""
    backend = given.get("backend")
    if pipeline_context.Pipeline.get_default_pipeline() is None or (isinstance(backend, str) and backend == "local"):
        return given
    try:
        return embedded_code.in_arguments(given)
    except InvalidJob:
        if local.config.LocalExecutionConfig.instance is None:
            raise
        return given


def with_safe_retries(task: dsl.PipelineTask) -> dsl.PipelineTask:
    """Gives the task a `set_retry` whose defaults suit a long job."""
    task.set_retry = partial(_set_retry, task)
    return task


def _set_retry(
    task: dsl.PipelineTask,
    num_retries: int,
    backoff_duration: str | None = None,
    backoff_factor: float | None = None,
    backoff_max_duration: str | None = None,
    **options: Any,
) -> dsl.PipelineTask:
    set_retry = dsl.PipelineTask.set_retry
    if RETRY_POLICY and "policy" in inspect.signature(set_retry).parameters:
        options.setdefault("policy", RETRY_POLICY)
    if task.container_spec:
        task.set_env_variable(RETRIES_VARIABLE, str(num_retries))
    return set_retry(
        task, num_retries, backoff_duration, backoff_factor, backoff_max_duration or RETRY_WINDOW, **options
    )


def _serialize(value: Any, extra_inputs: dict[str, Any]) -> Any:
    """Serializes a value for a String input. Channels inside it become markers, and are added to `extra_inputs`."""
    if isinstance(value, pipeline_channel.PipelineChannel):
        if value.channel_type == "String" and not isinstance(value, for_loop.LoopArgumentVariable):
            return value
        return _add_input(value, extra_inputs, in_json=False)
    if isinstance(value, MPIJob):
        value = value.to_dict()
    in_json = not isinstance(value, str | Path)
    text = json.dumps(value, default=_to_json, ensure_ascii=False) if in_json else str(value)
    loop_items = {channel.pattern: channel for channel in _loop_items()}
    for channel in sorted(pipeline_channel.extract_pipeline_channels_from_string(text), key=str):
        marker = _add_input(loop_items.get(channel.pattern, channel), extra_inputs, in_json=in_json)
        text = text.replace(channel.pattern, marker)
    for placeholder in _PLACEHOLDERS:
        if placeholder in text and placeholder != text:
            text = text.replace(placeholder, _add_input(placeholder, extra_inputs, in_json=in_json))
    return parameter_substitution.mark_dollars(text)


def _marked_if_artifact(value: Any, extra_inputs: dict[str, Any]) -> Any:
    is_artifact = isinstance(value, pipeline_channel.PipelineArtifactChannel)
    return _add_input(value, extra_inputs, in_json=False) if is_artifact else value


def _to_json(value: Any) -> Any:
    return value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, BaseModel) else str(value)


def _add_input(value: Any, extra_inputs: dict[str, Any], *, in_json: bool) -> str:
    if isinstance(value, for_loop.LoopArgumentVariable):
        # KFP gives every field of a loop's item the type of the first field, and would round 0.01 to an integer.
        value = copy.copy(value)
        value.channel_type = "String"
    name = parameter_substitution.input_name(len(extra_inputs))
    extra_inputs[name] = value
    return parameter_substitution.marker(name, in_json=in_json)


def _loop_items() -> Iterator[Any]:
    """The items of the enclosing loops, and their fields. KFP cannot rebuild these from their text."""
    pipeline = pipeline_context.Pipeline.get_default_pipeline()
    for group in pipeline.groups if pipeline else ():
        if isinstance(group, dsl.ParallelFor):
            yield group.loop_argument
            yield from vars(group.loop_argument).get("_referenced_subvars", {}).values()


@contextmanager
def outside_pipeline() -> Iterator[None]:
    """Lets a pipeline be defined while another one is being built, which KFP otherwise refuses."""
    outer = pipeline_context.Pipeline.get_default_pipeline()
    pipeline_context.Pipeline._default_pipeline = None
    try:
        yield
    finally:
        pipeline_context.Pipeline._default_pipeline = outer
