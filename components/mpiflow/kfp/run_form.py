"""Explains what KFP's run form does to pasted text: each field holds one line, so line breaks become spaces."""

import re
from collections.abc import Mapping
from typing import Any

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob, from_form
from mpiflow.kfp.runtime import log

_CAUSE = "KFP's run form joins pasted lines."
_YAML_KEY = re.compile(r"(?<!\S)[\w.]+:\s")
_ASSIGNMENTS = re.compile(r"([\w-]+)=.*?\s([A-Za-z_][\w-]*)=")


def read_job(form: Mapping[str, Any]) -> MPIJob:
    for name in ("env", "inputs"):
        # Only a warning, since a value may look like this too.
        if found := _ASSIGNMENTS.match(_single_line(form.get(name))):
            first, second = found.groups()
            log(
                f"Warning: in {name}, {second}=... is part of the value of {first}. {_CAUSE} "
                f"To set both, write {{{first}: ..., {second}: ...}}."
            )
    try:
        return from_form(**form)
    except InvalidJob as error:
        joined = [name for name in ("job", "overrides") if _is_joined_yaml(_single_line(form.get(name)))]
        if not joined:
            raise
        advice = f"{_CAUSE} Give {' and '.join(joined)} as JSON, or in braces like {{workers: 2, timeout: 1h}}."
        raise InvalidJob(f"{error}\n{advice}", problems=error.problems) from None


def _single_line(value: object) -> str:
    """Empty for anything but one line of text."""
    return value.strip() if isinstance(value, str) and "\n" not in value.strip() else ""


def _is_joined_yaml(line: str) -> bool:
    return not line.startswith("{") and len(_YAML_KEY.findall(line)) > 1
