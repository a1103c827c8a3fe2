"""Builds HTML so that text is escaped unless it was made here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from mpiflow.diagnosis.text import printable


class Html(str):
    """Markup that is safe to put in a page as it is."""


Content: TypeAlias = str | Iterable["Content"] | None


def join(*content: Content) -> Html:
    return Html("".join(map(_render, content)))


def tag(name: str, *content: Content, **attributes: str | float | bool | None) -> Html:
    """`class_` gives `class`, and `aria_label` gives `aria-label`. An attribute of None or False is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else _render(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{name}{written}>{join(*content)}</{name}>")


def _render(content: Content) -> str:
    if content is None or isinstance(content, Html):
        return content or ""
    return escape(printable(content)) if isinstance(content, str) else join(*content)
