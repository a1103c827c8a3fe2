"""The JSON Schema of a job file. `python -m mpiflow.job.schema > docs/job.schema.json` publishes it."""

import json
from typing import Any

from mpiflow.job import sections
from mpiflow.job.spec import MPIJob

_TEXT = {"type": "string"}
_ENV_LIST = {"type": "array", "items": {"anyOf": [_TEXT, {"type": "object", "required": ["name"]}]}}


def job_schema() -> dict[str, Any]:
    """pydantic's schema, widened to the short forms that the loader takes."""
    schema = MPIJob.model_json_schema()
    for name, section in (*schema["$defs"].items(), ("MPIJob", schema)):
        if "properties" not in section:
            continue
        section["properties"] = {
            key: _widen(key, field, optional=key not in section.get("required", ()))
            for key, field in section["properties"].items()
        }
        model = getattr(sections, name, MPIJob)
        if model.one_of:
            choices = [{"required": [key], "properties": {key: _TEXT}} for key in model.one_of]
            section |= {"if": {"type": "object"}, "then": {"oneOf": choices}}
        if model.shorthand:
            section["type"] = ["object", "string", "boolean"] if name == "Rdma" else ["object", "string"]
    schema["$defs"]["SageMaker"]["type"] = ["object", "boolean"]
    toleration = schema["$defs"]["Toleration"]["properties"]
    toleration["tolerationSeconds"] = toleration["toleration_seconds"]
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["manifest"]}]
    schema["patternProperties"] = {r"^(x-|\$schema$)": {}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _widen(key: str, field: dict[str, Any], *, optional: bool) -> dict[str, Any]:
    notes = {word: field[word] for word in ("description",) if word in field}
    if field.get("default") not in (None, [], {}) and not isinstance(field["default"], dict):
        notes["default"] = field["default"]
    shape = {word: value for word, value in field.items() if word not in ("title", "description", "default")}
    forms = [form for form in shape.get("anyOf", [shape]) if form != {"type": "null"}]
    if key == "command":
        forms = [shape | {"minItems": 1}, _TEXT]
    elif key == "mpirun_flags":
        forms.append(_TEXT)
    elif key == "env" and shape.get("type") == "object":
        forms.append(_ENV_LIST)
    elif shape.get("type") == "array":
        forms.append(shape["items"])
    return notes | {"anyOf": [*forms, {"type": "null"}] if optional else forms}


if __name__ == "__main__":
    print(json.dumps(job_schema(), indent=2))
