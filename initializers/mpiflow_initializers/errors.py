"""Errors for users: each message names the cause and the next step, and is shown without a traceback."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple


class Problem(NamedTuple):
    """One thing that is wrong. `field` is a path such as `resources.gpus` or `volumes[0].mount`, or is empty."""

    field: str
    message: str


class MpiflowError(Exception):
    """The work failed. The command line exits 1."""

    code: ClassVar[str] = "failed"
    """For programs. Messages may change between releases, and codes do not."""

    def __init__(self, *args: object, problems: Iterable[Problem] = ()) -> None:
        super().__init__(*args)
        self.problems = tuple(problems)

    def to_dict(self) -> dict[str, object]:
        return {"code": self.code, "message": str(self), "problems": [problem._asdict() for problem in self.problems]}


class BadInput(MpiflowError, ValueError):
    """The request itself is wrong, so repeating it cannot help. The command line exits 2."""

    code = "bad-input"


class NotFound(MpiflowError):
    """The source has nothing under this name."""

    code = "not-found"


class Corrupt(MpiflowError):
    """Data does not match its digest."""

    code = "corrupt"


class SourceChanged(MpiflowError):
    """A file was rewritten or removed while it was being read."""

    code = "source-changed"


class Obstructed(MpiflowError):
    """The destination cannot take the files, so no other source would help."""

    code = "obstructed"
