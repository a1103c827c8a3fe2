"""Include and exclude globs: one rule for every source, close to that of .gitignore."""

import re
from collections.abc import Iterable

from mpiflow_initializers.errors import BadInput

_TOKEN = re.compile(r"\*\*/|\*\*|\*|\?|\[!?\]?[^\]]*\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Globs:
    """A file is selected if it matches some include (or there is none), and no exclude."""

    def __init__(self, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> None:
        self.include, self.exclude = tuple(include), tuple(exclude)
        self._include, self._exclude = list(map(_compile, self.include)), list(map(_compile, self.exclude))

    def selects(self, path: str) -> bool:
        return (not self._include or any(glob.match(path) for glob in self._include)) and not self.excludes(path)

    def excludes(self, path: str) -> bool:
        return any(glob.match(path) for glob in self._exclude)

    def unused(self, paths: list[str]) -> list[str]:
        """The includes that match nothing, which are most likely mistyped."""
        return [text for text, glob in zip(self.include, self._include, strict=True) if not any(map(glob.match, paths))]


def _compile(pattern: str) -> re.Pattern[str]:
    """With no slash it matches a name at any depth, and otherwise from the root. A folder matches all below it."""
    anywhere = "" if "/" in pattern.rstrip("/") else "(?:.*/)?"
    body = re.sub(r"\*{3,}", "**", pattern.removeprefix("./").strip("/"))
    if not body:
        raise BadInput(f"The pattern {pattern!r} is empty. Give a glob such as `*.json`.")
    end = "/" if pattern.endswith("/") else r"(?:/|\Z)"
    try:
        return re.compile(anywhere + "".join(map(_translate, _TOKEN.findall(body))) + end, re.DOTALL)
    except re.error as error:
        raise BadInput(f"The pattern {pattern!r} is not a valid glob: {error.msg}.") from None


def _translate(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if len(token) == 1:
        return re.escape(token)
    negated = token[1] == "!"
    members = re.escape(token[1 + negated : -1]).replace(r"\-", "-")
    return f"[^/{members}]" if negated else f"[{members}]"
