"""Substitutes pipeline parameters and task outputs that appear inside text, lists and dicts.

KFP pastes such values in as raw text: a quote breaks the step, and kfp.local turns 2 into "2.0". So each one is passed
as a separate input, and the running step replaces its marker with it.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

_MARKER = re.compile(r"<<(spliced_\d+)( in JSON)?>>")


def input_name(index: int) -> str:
    return f"spliced_{index}"


def marker(name: str, *, in_json: bool) -> str:
    return f"<<{name} in JSON>>" if in_json else f"<<{name}>>"


def substitute(text: str, inputs: Mapping[str, Any]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match[1] not in inputs:
            return match[0]
        value = inputs[match[1]]
        plain = value if isinstance(value, str) else json.dumps(_restore_integers(value), ensure_ascii=False)
        return json.dumps(plain, ensure_ascii=False)[1:-1] if match[2] else plain

    return _MARKER.sub(replacement, text)


def _restore_integers(value: Any) -> Any:
    """KFP passes every number as a float."""
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
