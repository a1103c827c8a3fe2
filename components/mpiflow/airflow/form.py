"""The trigger form of a DAG that trains, and the job that it describes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpiflow.airflow.compat import Param, exceptions
from mpiflow.airflow.task_instance import in_dag_folder
from mpiflow.errors import BadInput
from mpiflow.job import MPIJob, from_form

BACKEND_FROM_FORM = {"backend": "{{ params.backend }}", "namespace": "{{ params.namespace or '' }}"}
"""As a DAG's `default_args`, this lets the form choose where every step runs."""

_NAME: dict[str, Any] = {"pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"}
_NO_SPACE_AROUND = {"pattern": r"^\S(.*\S)?$"}
_LINES = {"format": "multiline"}

# Section -> name -> title, JSON type, help, and constraints. The names are those that `from_form` takes.
_FIELDS: dict[str, dict[str, tuple[str, str, str, dict[str, Any]]]] = {
    "Size and scheduling": {
        "workers": ("Workers", "integer", "They start together or not at all.", {"minimum": 1}),
        "gpus": ("GPUs per worker", "integer", "Each gets one rank.", {"minimum": 1}),
        "queue": ("Queue", "string", "The Kueue LocalQueue.", _NAME),
        "priority": ("Priority", "string", "A WorkloadPriorityClass.", _NAME),
        "rdma": ("RDMA", "boolean", "Use the site's fast fabric. Off leaves it to the job.", {}),
        "timeout": ("Timeout", "string", "Such as 90m or 1h30m.", {"pattern": r"^\d[\d.: A-Za-z]*$"}),
    },
    "Data": {
        "dataset": ("Dataset", "string", "An s3://, hf:// or https:// URI, or a path.", _NO_SPACE_AROUND),
        "model": ("Starting model", "string", "Such as hf://org/model@main.", _NO_SPACE_AROUND),
        "inputs": ("More inputs", "string", "One NAME=URI on each line.", _LINES),
        "checkpoints": ("Collect to", "string", "An s3:// URI or a folder.", _NO_SPACE_AROUND),
        "secret": ("Storage Secret", "string", "For the inputs and the store. Empty means the site's.", _NAME),
        "resume_from": ("Resume from", "string", "A run's name or a checkpoint's URI.", _NO_SPACE_AROUND),
        "workspace": ("Workspace", "string", "Such as pvc://training/llama.", _NO_SPACE_AROUND),
    },
    "Program": {
        "name": ("Name", "string", "Starts the run's name.", {"pattern": "^[a-z]([a-z0-9-]{0,28}[a-z0-9])?$"}),
        "image": ("Image", "string", "The training image; not used locally.", {"pattern": r"^\S+$"}),
        "code": ("Code", "string", "Staged, and the ranks' working folder.", _NO_SPACE_AROUND),
        "command": ("Command", "string", "What one rank runs, with no mpirun.", {}),
        "env": ("Environment", "string", "One NAME=value on each line.", _LINES),
        "secrets": ("Secrets", "string", "Names of Secrets, with commas between.", {}),
        "overrides": ("Other fields", "string", "YAML, applied last, such as max_restarts: 5", _LINES),
    },
}


def backend_params(backend: str = "kubernetes", namespace: str | None = None) -> dict[str, Param]:
    """The fields that `BACKEND_FROM_FORM` reads."""
    shown = {"local": "local (the Airflow worker's machine)", "kubernetes": "kubernetes"}
    return {
        "backend": Param(backend, type="string", title="Run on", enum=list(shown), values_display=shown),
        "namespace": Param(
            namespace, "Empty means the connection's.", type=["string", "null"], title="Namespace", **_NAME
        ),
    }


def job_params(**defaults: Any) -> dict[str, Param]:
    """A job's common settings in sections, with these defaults. An empty field keeps the job's own value."""
    params = {}
    for section, fields in _FIELDS.items():
        for name, (title, kind, description, constraints) in fields.items():
            default = defaults.pop(name, False if kind == "boolean" else None)
            kinds = kind if kind == "boolean" else [kind, "null"]
            params[name] = Param(default, description, type=kinds, title=title, section=section, **constraints)
    if defaults:
        raise BadInput(f"The form has no field {', '.join(defaults)}. Its fields are {', '.join(params)}.")
    return params


def job_from_params(params: Mapping[str, Any], job: MPIJob | Mapping[str, Any] | Path | None = None) -> dict[str, Any]:
    """Within a task: overrides `job` with the fields of `job_params`, validates it, and returns it as JSON data.

    The form's text is never treated as a template. Paths start at the DAG's folder.
    """
    given = {name: params[name] for fields in _FIELDS.values() for name in fields if name in params}
    try:
        with in_dag_folder():
            return from_form(job, **given).to_dict()
    except BadInput as error:
        raise exceptions.AirflowFailException(str(error)) from None
