"""Builds a job from the flat parameters of a run form, where a field that is left empty is unset."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpiflow.job.builder import Builder
from mpiflow.job.sections import Source
from mpiflow.job.spec import MPIJob

_FIELDS = {
    "cpu": "resources.cpu",
    "memory": "resources.memory",
    "gpus": "resources.gpus",
    "queue": "scheduling.queue",
    "priority": "scheduling.priority",
    "keep": "checkpoints.keep",
    "checkpoints_secret": "checkpoints.secret",
    "code_secret": "code.secret",
    "dataset_secret": "dataset.secret",
    "model_secret": "model.secret",
    "rdma_resource": "rdma.resource",
    "rdma_networks": "rdma.networks",
}
_UNSET_AT_ZERO = ("workers", "slots_per_worker", "gpus", "keep", "rdma")
_LISTS = ("secrets", "pull_secrets", "rdma_networks")


def from_form(
    job: MPIJob | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | str | None = "",
    **parameters: Any,
) -> MPIJob:
    """Starts from `job`, applies the parameters that are set, and then `overrides`.

    `job` may be a job, its data, its YAML or JSON text, or its file. A parameter is any top-level field, or one of
    cpu, memory, gpus, queue, priority, keep, checkpoints_secret, code_secret, dataset_secret, model_secret,
    rdma_resource and rdma_networks.
    """
    builder = Builder(MPIJob)
    _add(builder, job, "job")
    for name in sorted(parameters, key=lambda name: name in _FIELDS):  # Sections before their fields.
        value = parameters[name]
        if not _is_unset(name, value):
            field = _FIELDS.get(name, name)
            builder.add_data({field: _read(builder, name, field, value)}, f"parameter {name}")
    _add(builder, overrides, "overrides")
    return builder.build()


def _add(builder: Builder[MPIJob], layer: object, origin: str) -> None:
    if isinstance(layer, MPIJob):
        builder.add_data(layer.to_dict(), origin)
    elif isinstance(layer, os.PathLike):
        builder.add_file(Path(layer))
    elif isinstance(layer, str) and re.fullmatch(r"[^\n:{]+\.(ya?ml|json)", layer.strip()):
        builder.add_file(Path(layer.strip()))
    elif isinstance(layer, str):
        builder.add_text(layer, origin)
    else:
        builder.add_data(_whole_numbers(layer), origin)


def _is_unset(name: str, value: Any) -> bool:
    text = "" if value is None else str(value).strip()
    return text in ("", "[]", "{}", "()") or (name in _UNSET_AT_ZERO and text.lower() in ("0", "0.0", "false"))


def _read(builder: Builder[MPIJob], name: str, field: str, value: Any) -> Any:
    if not isinstance(value, str):
        return _whole_numbers(value)
    is_yaml = name in ("env", "inputs") and re.match(r"\s*[\w-]+:\s", value)
    if is_yaml or value.lstrip().startswith(("[", "{")):
        return builder.parse_value(value, f"parameter {name}", field)
    lines = [line.lstrip() for line in re.split(r"\r?\n", value) if line.strip()]
    if name == "env":
        return lines
    if name == "inputs" and all(re.match(r"[\w-]+\s*=", line) for line in lines):
        return {key.strip(): uri.strip() for key, _, uri in (line.partition("=") for line in lines)}
    return value.replace(",", " ").split() if name in _LISTS else value


def _whole_numbers(value: Any) -> Any:
    """Kubeflow Pipelines passes each number in a dict or list as a float, and `int("3.0")` fails in a rank."""
    if isinstance(value, Mapping):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parse_source(source: Source | Mapping[str, Any] | str | os.PathLike[str]) -> Source:
    """A source from a form: a URI or path, or its keys as data or as `{uri: ...}` text."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str) and source.lstrip().startswith("{"):
        return Builder(Source).add_text(source, "source").build()
    return Builder(Source).add_data(source if isinstance(source, Mapping) else {"uri": source}, "source").build()
