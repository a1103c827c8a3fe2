"""A run, told as text, Markdown or one HTML page. Pure: no I/O and no clock."""

from mpiflow.report.html import html
from mpiflow.report.markdown import markdown
from mpiflow.report.text import failure_text

__all__ = ["failure_text", "html", "markdown"]
