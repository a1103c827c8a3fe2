"""Substitutes pipeline parameters and task outputs that appear inside text, lists and dicts.

KFP pastes such values in as raw text: a quote breaks the step, and kfp.local turns 2 into "2.0". So each one is passed
as a separate input, and the running step replaces its marker with it.

A server passes a step's inputs in its pod's command, where Kubernetes turns `$$` into `$`. So that has a marker too.
"""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from kfp.dsl import executor

from mpiflow.job import MPIJob

_MARKER = re.compile(r"<<(spliced_\d+)( in JSON)?>>")
_DOLLARS = "<<two dollar signs>>"


def mark_dollars(text: str) -> str:
    return text.replace("$$", _DOLLARS)


def escape_dollars(json_text: str) -> str:
    """The same JSON with no `$$`. For an output, whose reader may know no markers."""
    return json_text.replace("$$", r"$\u0024")


def job_output(job: MPIJob) -> str:
    """The job as text that reaches the next step unchanged."""
    text = job.to_yaml()
    return escape_dollars(json.dumps(job.to_dict(), ensure_ascii=False)) if "$$" in text else text


def input_name(index: int) -> str:
    return f"spliced_{index}"


def marker(name: str, *, in_json: bool) -> str:
    return f"<<{name} in JSON>>" if in_json else f"<<{name}>>"


def substitute(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The running step's inputs, with their markers replaced."""
    values = _sent("parameterValues")

    def replacement(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        value = values[match[1]]
        plain = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return json.dumps(plain, ensure_ascii=False)[1:-1] if match[2] else plain

    return {
        name: _MARKER.sub(replacement, it).replace(_DOLLARS, "$$") if isinstance(it, str) else it
        for name, it in inputs.items()
    }


def sent_artifacts() -> dict[str, Any]:
    """The running step's extra artifacts, by their markers."""
    return {
        marker(name, in_json=False): executor.create_artifact_instance(_sent("artifacts")[name]["artifacts"][0])
        for name in extra_artifact_names()
    }


def extra_artifact_names() -> list[str]:
    return [name for name in _sent("artifacts") if _MARKER.fullmatch(marker(name, in_json=False))]


def _sent(kind: str) -> dict[str, Any]:
    """KFP passes a function only the inputs that it declares; those for substitution differ from task to task."""
    sent = sys.argv[sys.argv.index("--executor_input") + 1] if "--executor_input" in sys.argv else "{}"
    return dict(json.loads(sent, parse_float=_parse_number).get("inputs", {}).get(kind, {}))


def _parse_number(text: str) -> float:
    """KFP passes every number as a float."""
    number = float(text)
    return int(number) if number.is_integer() else number
