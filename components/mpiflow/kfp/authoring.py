"""Makes a KFP component of a step function, with KFP's unsafe defaults turned round."""

import copy
import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kfp import dsl
from kfp.dsl import for_loop, pipeline_channel, pipeline_context, python_component, structures
from kfp.dsl.types import type_utils
from pydantic import BaseModel

from mpiflow.job import MPIJob
from mpiflow.kfp import parameter_substitution
from mpiflow.kfp.server import RETRIES_VARIABLE

STEP_IMAGE = os.environ.get("MPIFLOW_KFP_IMAGE") or f"localhost/mpiflow-kfp:{version('mpiflow')}"
"""The image that steps run in, built from `components/Containerfile`. It is not the training image."""

# Argo counts this from the start of a task's first try, and ends later tries when it is up. KFP's default is an hour.
RETRY_WINDOW = "8760h"
# With no policy, Argo retries either a step that exits or one whose pod is lost, as the server is set up, and not both.
RETRY_POLICY = os.environ.get("MPIFLOW_KFP_RETRY_POLICY", "Always")

# A server resolves these only as an input's whole value. In a longer key, every pipeline run would share one job.
_PLACEHOLDERS = (
    dsl.PIPELINE_JOB_ID_PLACEHOLDER,
    dsl.PIPELINE_JOB_NAME_PLACEHOLDER,
    dsl.PIPELINE_TASK_ID_PLACEHOLDER,
    dsl.PIPELINE_TASK_NAME_PLACEHOLDER,
)

# KFP's usual script, but for three things. It imports the step, where KFP would paste in its source, and keeps the
# inputs out of the log. Python replaces the shell, so it gets the signals. And the inputs are `$0`, the one argument in
# which kfp.local does not replace `python3` with the path of its own interpreter.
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
    `decision` names an output that is meant for `dsl.If`, and that the function also gives as `Output`.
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
        if "pipeline_run" in self.component_spec.inputs:
            given.setdefault("pipeline_run", dsl.PIPELINE_JOB_ID_PLACEHOLDER)
        arguments, spliced = self._arguments(given)
        if "pipeline_run" not in arguments:
            # Inputs are part of the cache key, so this holds even if kfp.Client is told to turn caching on.
            arguments["pipeline_run"] = spliced["pipeline_run"] = dsl.PIPELINE_JOB_ID_PLACEHOLDER
        task = python_component.PythonComponent.__call__(self._with_inputs(spliced), *positional, **arguments)
        if pipeline_context.Pipeline.get_default_pipeline() is None:
            return task  # Called outside a pipeline, so kfp.local has run it already.
        with_safe_retries(task).set_caching_options(False)
        if self._retries:
            task.set_retry(self._retries)
        if self._decision:
            # kfp.local takes a condition on any output but `Output` for false, and skips its tasks.
            task.outputs[self._decision] = task.outputs["Output"]
        if step_image is not None:
            task.set_container_image(step_image)
        return task

    def _arguments(self, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """All arguments as KFP can carry them, and those among them that `splicing` needs inputs for."""
        inputs = self.component_spec.inputs
        # `ignore_upstream_failure` raises KeyError for any input that was left out.
        arguments = {name: spec.default for name, spec in inputs.items() if spec.default is not None}
        spliced: dict[str, Any] = {}
        for name, value in given.items():
            if name == "job" and isinstance(value, Path):
                value = MPIJob.from_file(value)  # A step's pod does not have the file.
            if isinstance(value, pipeline_channel.PipelineArtifactChannel):
                arguments[f"staged_{name}" if f"staged_{name}" in inputs else name] = value
            elif value is not None:
                is_text = name in inputs and inputs[name].type == "String"
                arguments[name] = _text(value, spliced) if is_text else value
        return arguments | spliced, spliced

    def _with_inputs(self, spliced: dict[str, Any]) -> Any:
        spec = copy.deepcopy(self.component_spec)
        for name, value in spliced.items():
            kind = type_utils.get_parameter_type_name("str" if isinstance(value, str) else value.channel_type)
            spec.inputs[name] = structures.InputSpec(type_utils.IR_TYPE_TO_IN_MEMORY_SPEC_TYPE[kind])
        return python_component.PythonComponent(spec, self.python_func)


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


def _text(value: Any, spliced: dict[str, Any]) -> Any:
    """A value for a text input. Channels inside it become markers, and are added to `spliced`."""
    if isinstance(value, pipeline_channel.PipelineChannel):
        if value.channel_type == "String" and not isinstance(value, for_loop.LoopArgumentVariable):
            return value
        return _splice(value, spliced, in_json=False)
    if isinstance(value, MPIJob):
        value = value.to_dict()
    in_json = not isinstance(value, str | Path)
    text = json.dumps(value, default=_plain, ensure_ascii=False) if in_json else str(value)
    loop_items = {channel.pattern: channel for channel in _loop_items()}
    for channel in sorted(pipeline_channel.extract_pipeline_channels_from_string(text), key=str):
        marker = _splice(loop_items.get(channel.pattern, channel), spliced, in_json=in_json)
        text = text.replace(channel.pattern, marker)
    for placeholder in _PLACEHOLDERS:
        if placeholder in text and placeholder != text:
            text = text.replace(placeholder, _splice(placeholder, spliced, in_json=in_json))
    return text


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json", exclude_defaults=True) if isinstance(value, BaseModel) else str(value)


def _splice(value: Any, spliced: dict[str, Any], *, in_json: bool) -> str:
    if isinstance(value, for_loop.LoopArgumentVariable):
        # KFP gives every field of a loop's item the type of the first field, and would round 0.01 to an integer.
        value = copy.copy(value)
        value.channel_type = "String"
    name = parameter_substitution.input_name(len(spliced))
    spliced[name] = value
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
