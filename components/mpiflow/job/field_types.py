"""The types of a job's fields. Each accepts the common spellings, and says how to correct an invalid value."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any

from annotated_types import Interval
from pydantic import AfterValidator, BeforeValidator, PlainSerializer, WithJsonSchema

from mpiflow.job import command, units, uris
from mpiflow.job.units import quoted
from mpiflow.job.variables import RANK_VARIABLES

_DNS = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_NAME = r"[a-z](?:[a-z0-9-]{0,28}[a-z0-9])?"


def is_text(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def text(value: object) -> str:
    """A scalar as the string that a process would get."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        return ""
    if isinstance(value, dict):
        raise ValueError("This must be one value, not a set of keys. Quote text that holds ': ' or starts with '{'.")
    if isinstance(value, list | tuple | set | bytes):
        raise ValueError("This must be one value, not a list. Quote text that starts with '['.")
    result = str(value)
    if re.search("[\0\ud800-\udfff]", result):
        raise ValueError("This holds a NUL or half a Unicode character, which no process can be given. Remove it.")
    return result


def _stripped(check: Callable[[str], str]) -> BeforeValidator:
    return BeforeValidator(lambda value: check(text(value).strip()))


def _matching(pattern: str, advice: str) -> BeforeValidator:
    def check(word: str) -> str:
        if not re.fullmatch(pattern, word):
            raise ValueError(advice)  # The value is not quoted: it may be a secret, pasted in place of its name.
        return word

    return _stripped(check)


def web_url(path: str, advice: str) -> BeforeValidator:
    """An http(s):// URL with no login, whose path matches the pattern."""
    return _matching(rf"https?://(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d+)?{path}", advice)


def _name(name: str) -> str:
    if re.fullmatch(_NAME, name):
        return name
    guess = re.sub("[^a-z0-9]+", "-", name.lower()).lstrip("0123456789-")[:30].rstrip("-") or "my-job"
    raise ValueError(
        f"{quoted(name)} is not a valid name. Use at most 30 lower-case letters, digits and '-', "
        f"starting with a letter, such as {guess}."
    )


def _env_name(name: str) -> str:
    if name in RANK_VARIABLES:
        raise ValueError(f"mpiflow sets {name} for each rank. Remove it here.")
    return name


def env_pairs(value: object) -> object:
    """Takes the lists of Compose (`A=1`) and of Kubernetes (`{name, value}`) as well as a mapping."""
    if not isinstance(value, list | tuple):
        return value
    pairs: dict[str, object] = {}
    for item in value:
        if isinstance(item, str) and "=" in item:
            name, _, setting = item.partition("=")
        elif isinstance(item, dict) and "name" in item and set(item) <= {"name", "value"}:
            name, setting = text(item["name"]), item.get("value", "")
        else:
            raise ValueError("Write each variable as NAME: value. For values from a Secret, name it under secrets.")
        if name in pairs:
            raise ValueError(f"{name} is given twice. Keep one.")
        pairs[name] = setting
    return pairs


def switch(value: object) -> object:
    """`true` for a section turns it on with its defaults, and `false` leaves it out."""
    word = str(value).strip().lower() if isinstance(value, bool | str) else ""
    return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("A limit of 0 would end the job at once. Give a duration such as 30m, or leave the field out.")
    return duration


def _limit_or_off(value: object) -> timedelta | None:
    if switch(value) is None:
        return None
    try:
        limit = units.parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error} To turn it off, write `off`.") from None
    if not limit:
        raise ValueError("A limit of 0 would end the job at once. Give a duration such as 30m, or `off`.")
    return limit


def _digest(digest: str) -> str:
    match = re.fullmatch(r"(?:sha256[:-])?([0-9a-f]{64})", digest.lower())
    if not match:
        raise ValueError("A digest is sha256: and 64 hex digits. Copy the one that `mpiflow stage` prints.")
    return f"sha256:{match[1]}"


def _schema(*kinds: str, **more: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(kinds), **more})


def _count_schema(least: int) -> WithJsonSchema:
    return _schema("integer", "string", minimum=least, pattern=r"^\d+(\.0*)?$")


_SCALAR = _schema("string", "number", "boolean", "null")

OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)

Text = Annotated[str, BeforeValidator(text), _SCALAR]
Word = Annotated[str, _matching(r"\S.*", "This is empty or has several lines. Give one value.")]
Name = Annotated[str, _stripped(_name), WithJsonSchema({"type": "string", "pattern": f"^{_NAME}$"})]
Image = Annotated[str, _stripped(uris.image)]
ObjectName = Annotated[
    str, _matching(_DNS, "This must be the name of a Kubernetes object: lower-case letters, digits, '-' and '.'.")
]
InputName = Annotated[
    str,
    _matching(
        "[A-Za-z0-9][A-Za-z0-9_-]{0,63}", "An input's name has at most 64 letters, digits, '-' and '_', as in eval-set."
    ),
]
ChannelName = Annotated[
    str,
    _matching(r"(?!\.+$)[A-Za-z0-9._-]{1,64}", "A channel's name has at most 64 letters, digits, '.', '-' and '_'."),
]
ObjectNames = Annotated[tuple[ObjectName, ...], OneOrMore, AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
ResourceName = Annotated[
    str, _matching(f"{_DNS}/{_LABEL}", "Give the resource as the cluster names it, like nvidia.com/gpu or rdma/ib.")
]
LabelKey = Annotated[
    str, _matching(f"(?:{_DNS}/)?{_LABEL}", "This is not a label's key. Write it like team or example.com/rack.")
]
LabelValue = Annotated[
    str,
    _matching(
        f"(?:{_LABEL})?",
        "A label's value has at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end.",
    ),
    _SCALAR,
]
Labels = dict[LabelKey, LabelValue]
Network = Annotated[
    str, _matching(rf"(?:{_DNS}/)?{_DNS}(?:@[\w.-]{{1,15}})?", "Write each network as name or namespace/name.")
]
Networks = Annotated[tuple[Network, ...], OneOrMore]
EnvName = Annotated[
    str,
    _matching("[A-Za-z_][A-Za-z0-9_]*", "A variable's name has only letters, digits and '_', and no digit first."),
    AfterValidator(_env_name),
]
Env = Annotated[dict[EnvName, Text], BeforeValidator(env_pairs)]
Command = Annotated[tuple[Text, ...], BeforeValidator(command.split), AfterValidator(command.validate)]
Texts = tuple[Text, ...]
Flags = Annotated[tuple[Text, ...], BeforeValidator(command.split_flags), AfterValidator(command.validate_flags)]
ExtendedName = Annotated[
    str,
    _matching(
        rf"{_DNS}/{_LABEL}|hugepages-\d+[KMG]i|ephemeral-storage",
        "Give the resource as the cluster names it, like vpc.amazonaws.com/efa, hugepages-2Mi or ephemeral-storage.",
    ),
]
Quantity = Annotated[
    str,
    _matching(r"[0-9]{1,18}(?:\.[0-9]{1,9})?(?:[kMGTP]|[KMGTP]i)?", "Give a count or a size, such as 4 or 5120Mi."),
    _schema("integer", "string"),
]
Globs = Annotated[tuple[Word, ...], OneOrMore]
Digest = Annotated[str, _stripped(_digest)]
MountPath = Annotated[str, _matching(r"(?!.*/\.\.(?:/|$))/[^/:][^:]*", "Give an absolute path, such as /data.")]
SubPath = Annotated[
    str, _matching(r"(?!(?:.*/)?\.\.(?:/|$))[^/].*", "Give a path within the volume, with no '..' and no '/' first.")
]

SourceUri = Annotated[str, _stripped(uris.source)]
StoreUri = Annotated[str, _stripped(uris.store)]
WorkspaceUri = Annotated[str, _stripped(uris.workspace)]
ResumeFrom = Annotated[str, _stripped(uris.resume_from)]
TrackingUrl = Annotated[str, _stripped(uris.server)]
ExperimentName = Annotated[str, _matching(r"[^\x00-\x1f]{1,256}", "Give one line of at most 256 characters.")]
RegistryUrl = Annotated[str, _stripped(uris.registry)]
ModelName = Annotated[
    str,
    _matching(
        r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}",
        "A model's name becomes part of a URI. Use at most 128 letters, digits, '.', '_' and '-', such as llama-sft.",
    ),
]
WebhookUrl = Annotated[str, _stripped(uris.webhook)]

# Not `Field`: pydantic 2.11, which older Airflows pin, would share one default among the fields of such a type.
Count = Annotated[int, Interval(ge=0, lt=2**31), BeforeValidator(units.parse_count), _count_schema(0)]
PositiveCount = Annotated[int, Interval(ge=1, lt=2**31), BeforeValidator(units.parse_count), _count_schema(1)]
Cpu = Annotated[str, BeforeValidator(units.parse_cpu), _schema("number", "string")]
Memory = Annotated[str, BeforeValidator(units.parse_memory), _schema("integer", "string", minimum=4 * 1024**2)]
Duration = Annotated[
    timedelta,
    BeforeValidator(units.parse_duration),
    PlainSerializer(units.format_duration, when_used="json"),
    _schema("number", "string", minimum=0),
]
Limit = Annotated[Duration, AfterValidator(_positive)]
LimitOrOff = Annotated[
    timedelta | None,
    BeforeValidator(_limit_or_off),
    # None in data means unset, which gives the default, so off has to be written as a word.
    PlainSerializer(lambda limit: units.format_duration(limit) if limit else "off"),
    _schema("number", "string", "boolean", minimum=0, **{"not": {"const": True}}),
]
