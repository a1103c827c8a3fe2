"""The names of a job's inputs: in a run's status, in the job file, and for the ranks.

An entry of `inputs` goes by its own name, unless that is `code`, `dataset` or `model`. Then it is `inputs.NAME`.
"""

OWN_FIELDS = ("code", "dataset", "model")
PREFIX = "MPIFLOW_INPUT_"


def of_entry(key: str) -> str:
    return f"inputs.{key}" if key in OWN_FIELDS else key


def field(name: str) -> str:
    """`dataset`, or `inputs.eval-set`."""
    return name if name in OWN_FIELDS else f"inputs.{name.removeprefix('inputs.')}"


def variable(name: str) -> str:
    """MPIFLOW_DATASET, or MPIFLOW_INPUT_EVAL_SET."""
    if name in OWN_FIELDS:
        return f"MPIFLOW_{name.upper()}"
    return PREFIX + name.removeprefix("inputs.").upper().replace("-", "_")


def described(name: str) -> str:
    return f"the {name}" if name in OWN_FIELDS else f"the input {name.removeprefix('inputs.')}"


def variables(folders: dict[str, str]) -> dict[str, str]:
    """The ranks' variables for the inputs in these folders. Those of `OWN_FIELDS` are always set."""
    return {variable(name): folder for name, folder in (dict.fromkeys(OWN_FIELDS, "") | folders).items()}
