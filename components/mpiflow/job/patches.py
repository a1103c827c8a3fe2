"""Reading and patching the nested data of Kubernetes objects."""

from typing import Any

Object = dict[str, Any]

_MERGED_BY = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets", "resourceClaims"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}


def dig(value: Any, *path: str) -> Any:
    """The value at a path of keys, or None if any of them is absent."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def apply_patch(old: Any, patch: Any, field: str = "") -> Any:
    """A strategic merge patch: keys merge, None removes a key, and the lists in `_MERGED_BY` merge item by item."""
    if isinstance(patch, dict):
        old = old if isinstance(old, dict) else {}
        changed = {key: apply_patch(old.get(key), value, key) for key, value in patch.items() if value is not None}
        return {key: value for key, value in old.items() if key not in patch or key in changed} | changed
    if isinstance(patch, list) and (by := _MERGED_BY.get(field)):
        items = {item.get(by): item for item in old or ()}
        for item in patch:
            # A variable or a volume has one source, so it is replaced and not merged.
            items[item[by]] = apply_patch(None if field in ("env", "volumes") else items.get(item[by]), item)
        return list(items.values())
    return patch


def check_patch(patch: Any, field: str = "") -> None:
    """Raises `ValueError` for what `apply_patch` cannot apply."""
    if by := _MERGED_BY.get(field):
        named = isinstance(patch, list) and all(isinstance(dig(item, by), str | int) for item in patch)
        if not named:
            raise ValueError(f"{field} must be a list, and each of its items needs a {by}.")
    if isinstance(patch, dict):
        for key, value in patch.items():
            if str(key).startswith("$"):
                raise ValueError(f"Directives such as {key} are not supported. Remove it.")
            check_patch(value, "" if field in ("labels", "annotations", "nodeSelector") else key)
    elif isinstance(patch, list):
        for item in patch:
            check_patch(item)
