"""A run, told as text, Markdown or one HTML page. Pure: no I/O and no clock."""

from mpiflow.report.brief import markdown
from mpiflow.report.page import html
from mpiflow.report.text import failure_text

__all__ = ["failure_text", "html", "markdown"]
