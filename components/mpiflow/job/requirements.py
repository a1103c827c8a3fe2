"""The job's `requirements`: a file's path in the code, or a list of packages."""

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from mpiflow.job.field_types import is_text, text
from mpiflow.job.units import quoted

MAX_PACKAGES = 200
_PACKAGE = re.compile(r"[A-Za-z0-9][\w.-]*\s*(?:\[[\w\s,.-]*\])?\s*(?:$|[<>;(]|[=!~]=|@\s*\S+://)|[a-z+]+://\S")
_CREDENTIALS = re.compile(r"://(?!git@|[^/@]*\$\{\w+\}[^/@]*@)[^/@\s]*@")


def _parse(value: object) -> str | tuple[str, ...]:
    if is_text(value):
        return _file(text(value).strip())
    if not isinstance(value, list | tuple):
        raise ValueError("Give a file's path in the code, such as requirements.txt, or a list, such as [peft, trl].")
    if len(value) > MAX_PACKAGES:
        raise ValueError(f"This lists over {MAX_PACKAGES} packages. Put them in a file in the code, and give its path.")
    return tuple(_packages([text(each).strip() for each in value]))


def _file(path: str) -> str:
    if not path or re.search(r"[\x00-\x1f<>=,]|://|^-r |pip3? install ", path):
        raise ValueError("This is not a file's path. To name packages, write a list, such as [peft, trl==0.21.0].")
    if (path := posixpath.normpath(path)).startswith(("/", "../", "~")):
        raise ValueError("Give the file's path within `code`, such as requirements.txt, and move it there if need be.")
    return path


def _packages(words: list[str]) -> Iterator[str]:
    """YAML splits `[numpy>=1,<3]` at its comma, so such parts are joined again."""
    while words:
        word = words.pop(0)
        while words and re.match(r"[<>]|[=!~]=", words[0]):
            word += f",{words.pop(0)}"
        if _CREDENTIALS.search(word):
            raise ValueError("A URL here holds credentials. Write ${NAME} for them, and name a Secret under `secrets`.")
        if word.endswith(".txt"):
            raise ValueError(f"For a file, leave out the brackets: `requirements: {word.removeprefix('-r ')}`.")
        if not _PACKAGE.match(word) or re.search(r"[\x00-\x1f]|\s--?[a-z]", word) or len(word) > 500:
            raise ValueError(
                f"{quoted(word)} is not one package, such as trl==0.21.0. For pip's options or a path, use a file."
            )
        yield word


Requirements = Annotated[
    str | tuple[str, ...],
    BeforeValidator(_parse),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}, "maxItems": MAX_PACKAGES}),
]
