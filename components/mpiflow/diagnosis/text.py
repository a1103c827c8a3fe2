"""Text helpers: cleaning and shortening other programs' output, and formatting counts and durations."""

import re

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?)")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """What a terminal would leave on screen: no colours, no control characters, a progress bar's last state."""
    return _UNPRINTABLE.sub("\ufffd", _ESCAPES.sub("", text).rstrip("\r").rpartition("\r")[2])


def shorten(text: str, limit: int) -> str:
    """Cuts from the middle, since an error's type comes first and its details last."""
    if len(text) <= limit:
        return text
    end = limit // 3
    return f"{text[: limit - end - 5]} ... {text[-end:]}"


def one_line(text: str, limit: int = 400) -> str:
    return shorten(printable(" ".join(text.split())), limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """The two largest units, written as in a job file."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    parts = [(hour, "h"), (minute, "m")] if hour else [(minute, "m"), (second, "s")]
    return "".join(f"{number}{unit}" for number, unit in parts if number)
