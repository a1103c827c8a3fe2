"""Text helpers: cleaning and shortening other programs' output, and formatting counts and durations."""

from mpiflow_initializers.terminal import printable as printable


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
