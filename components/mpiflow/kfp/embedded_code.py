"""Puts a folder of code into the job's text when a pipeline is compiled, since no step's pod has the folder."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpiflow.errors import BadInput, InvalidJob, Problem
from mpiflow.job import MPIJob, Source, parse_source, yaml_document
from mpiflow.job.uris import local_path
from mpiflow.packing.code import read_code
from mpiflow.packing.limit import Limit

# KFP gives a step all its inputs in one argument, of at most 128 KiB, and a plan of retraining holds the job twice.
LIMIT = Limit(
    40 << 10,
    "code within a pipeline",
    'Larger code belongs in S3, on a volume or in the image. For kfp.local alone, pass backend="local".',
)
_CONSTANT = (str, Path, Mapping, Source)
_CHANNEL = re.compile(r"\{\{channel:.*?\}\}")


def embed_code(job: MPIJob) -> MPIJob:
    """The job with its folder of code in its own text, for the `job` parameter of a pipeline that is compiled."""
    source = job.code and _embedded(job.code, job.checkpoints.to)
    return job.merged({"code": source}) if source else job


def in_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """A step's arguments, with the code embedded in the one that has the last word on it."""
    arguments = dict(given)
    layers = {name: _fields(name, arguments.get(name)) for name in ("job", "code", "overrides")}
    code: dict[str, Any] = {}
    last, store = "", None
    for name, fields in layers.items():
        own = fields.get("code")
        own = own.model_dump(mode="json", exclude_defaults=True) if isinstance(own, Source) else own
        own = dict(own) if isinstance(own, Mapping) else {"uri": own} if own else {}
        own |= {key.removeprefix("code."): value for key, value in fields.items() if str(key).startswith("code.")}
        code, last = code | own, name if own else last
        store = to.get("to") if isinstance(to := fields.get("checkpoints", store), Mapping) else to
    if "uri" not in code or _CHANNEL.search(json.dumps(code, default=str)):
        return arguments
    if source := _embedded(parse_source(code), store):
        whole = source.model_dump(mode="json")
        others = {key: value for key, value in layers[last].items() if not str(key).startswith("code.")}
        arguments[last] = whole if last == "code" else others | {"code": whole}
    return arguments


def _embedded(source: Source, store: object) -> Source | None:
    """None for a path that is not here, which may be in the steps' image."""
    if not (path := local_path(source.uri)) or not path.exists():
        return None
    outputs = [folder] if store and (folder := local_path(str(store))) else []
    try:
        code = read_code(source, LIMIT, outputs)
        if source.digest not in (None, code.digest):
            raise BadInput(f"Its files have the digest {code.digest}, not the pinned {source.digest}.")
    except BadInput as error:
        raise InvalidJob(f"code: {error}", problems=[Problem("code", str(error))]) from None
    return code.embedded()


def _fields(name: str, value: object) -> dict[str, Any]:
    """The job's fields that an argument sets, as far as they are known now."""
    if name == "code":
        is_section = isinstance(value, str) and value.lstrip().startswith("{") and not _CHANNEL.match(value)
        return {"code": _from_text(str(value)) if is_section else value if isinstance(value, _CONSTANT) else None}
    value = MPIJob.from_file(value) if isinstance(value, Path) and name == "job" else value
    if isinstance(value, MPIJob):
        return value.to_dict()
    return dict(value) if isinstance(value, Mapping) else _from_text(value) if isinstance(value, str) else {}


def _from_text(text: str) -> dict[str, Any]:
    """Empty for text with a mistake, which the step reports. A parameter's placeholder is not valid YAML."""
    channels = {f"mpiflow-channel-{index}-": each for index, each in enumerate(set(_CHANNEL.findall(text)))}
    for word, channel in channels.items():
        text = text.replace(channel, word)
    try:
        document = yaml_document.parse(text, "job")
    except BadInput:
        return {}
    if document.problems or not isinstance(document.data, dict) or "kind" in document.data:
        return {}
    text = json.dumps(document.data, default=str)
    for word, channel in channels.items():
        text = text.replace(word, channel)
    return dict(json.loads(text))
