"""The result of one check made before a job starts."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, Self

from mpiflow.model.status import Data

MARKS = {"ok": "ok", "warning": "WARNING", "failed": "FAILED", "not-checked": "not checked"}


class Check(Data, frozen=True):
    """`failed` would stop the job, `warning` may, and `not-checked` is what this account could not find out."""

    name: str
    state: Literal["ok", "warning", "failed", "not-checked"]
    summary: str
    fix: str = ""

    @classmethod
    def ok(cls, name: str, summary: str) -> Self:
        return cls(name=name, state="ok", summary=summary)

    @classmethod
    def warning(cls, name: str, summary: str, fix: str) -> Self:
        return cls(name=name, state="warning", summary=summary, fix=fix)

    @classmethod
    def failed(cls, name: str, summary: str, fix: str = "") -> Self:
        return cls(name=name, state="failed", summary=summary, fix=fix)

    @classmethod
    def not_checked(cls, name: str, summary: str, fix: str = "") -> Self:
        return cls(name=name, state="not-checked", summary=summary, fix=fix)

    def __str__(self) -> str:
        return f"{self.summary} {self.fix}".strip()


def all_passed(checks: Iterable[Check]) -> bool:
    return all(check.state != "failed" for check in checks)


def totals(checks: Iterable[Check]) -> str:
    counts = Counter[str](check.state for check in checks)
    return ", ".join(f"{counts[state]} {mark.lower()}" for state, mark in MARKS.items() if counts[state])
