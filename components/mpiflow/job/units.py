"""Parses durations, sizes and counts, and normalises each to the form in which it is stored."""

import math
import re
from datetime import timedelta
from decimal import Decimal

_NUMBER = r"(?:\d{1,18}(?:\.\d{0,9})?|\.\d{1,9})"
_SECONDS = {
    **dict.fromkeys(("w", "week", "weeks"), Decimal(604800)),
    **dict.fromkeys(("d", "day", "days"), Decimal(86400)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(3600)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    "ms": Decimal("0.001"),
}
_BYTES = {
    **{unit: 1000**power for power, unit in enumerate(("k", "M", "G", "T", "P"), 1)},
    **{unit: 1024**power for power, unit in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi"), 1)},
}
_MAX_DURATION = timedelta(days=3650)
_MIN_MEMORY = 4 * 1024**2


def parse_duration(value: object) -> timedelta:
    """Reads `90m`, `1h30m`, `2 days`, `01:30:00` or a number of seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else _seconds(str(value).strip().lower())
    if seconds is None or seconds < 0:
        raise ValueError(f"{quoted(value)} is not a duration. Write it like 45s, 90m, 1h30m or 2d.")
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"{quoted(value)} is over ten years. Leave the field out for no limit.")
    return timedelta(milliseconds=round(seconds * 1000))


def parse_age(value: object) -> timedelta:
    """A duration that decides what is deleted. A bare number would be seconds to someone who meant days."""
    if (age := parse_duration(value)) and re.fullmatch(_NUMBER, number := str(value).strip()):
        raise ValueError(f"{number} has no unit. Write it like {number}d or {number}h.")
    return age


def _seconds(text: str) -> Decimal | None:
    if re.fullmatch(_NUMBER, text):
        return Decimal(text)
    if clock := re.fullmatch(r"(\d{1,9}):([0-5]\d):([0-5]\d)", text):
        return Decimal(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]))
    term = rf"({_NUMBER}) ?([a-z]+) ?"
    terms = re.findall(term, text) if re.fullmatch(f"(?:{term}){{1,6}}", text) else []
    if not terms or any(unit not in _SECONDS for _, unit in terms):
        return None
    return sum((Decimal(number) * _SECONDS[unit] for number, unit in terms), Decimal(0))


def format_duration(duration: timedelta) -> str:
    """The short spelling, such as `1h30m`."""
    minutes, milliseconds = divmod(round(duration.total_seconds() * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    amounts = ((Decimal(hours), "h"), (Decimal(minutes), "m"), (Decimal(milliseconds) / 1000, "s"))
    return "".join(f"{_plain(amount)}{unit}" for amount, unit in amounts if amount) or "0s"


def parse_memory(value: object) -> str:
    """Reads `16Gi`, `16 GB` or `16g` as a Kubernetes quantity."""
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgtp]i?)b?)?", str(value).strip(), re.IGNORECASE)
    if not match:
        raise ValueError(f"{quoted(value)} is not a size. Write it like 512Mi, 16Gi or 16 GB.")
    number, unit = Decimal(match[1]), (match[2] or "").capitalize()
    unit = "k" if unit == "K" else unit
    size = number * _BYTES.get(unit, 1)
    if size < _MIN_MEMORY:
        problem = "is too little to start a process" if unit or not number else "has no unit, so it means bytes"
        likely = _plain(number or Decimal(1)) + ("Gi" if number < 500 else "Mi")
        raise ValueError(f"{quoted(value)} {problem}. Did you mean {likely}?")
    return f"{_plain(number)}{unit}" if size == int(size) else f"{math.ceil(size / _BYTES['Mi'])}Mi"


def parse_cpu(value: object) -> str:
    """Reads `4`, `0.5` or `500m` as a Kubernetes quantity."""
    match = re.fullmatch(rf"({_NUMBER}) ?(m|cores?|v?cpus?)?", str(value).strip())
    millicores = math.ceil(Decimal(match[1]) * (1 if match[2] == "m" else 1000)) if match else 0
    if not millicores:
        raise ValueError(f"{quoted(value)} is not a number of cores. Write it like 4, 0.5 or 500m.")
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def parse_count(value: object) -> int:
    """Reads `4`, `"4"` or `4.0`."""
    match = re.fullmatch(r"([+-]?\d{1,18})(?:\.0*)?", str(value).strip().replace("_", ""))
    if not match:
        raise ValueError(f"{quoted(value)} is not a whole number. Write it like 4.")
    return int(match[1])


def quoted(value: object) -> str:
    """A value for an error message: quoted, shortened, and on one line."""
    if isinstance(value, dict):
        return "A set of keys"
    if isinstance(value, list | tuple):
        return "A list"
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"
