"""Renders a run as terminal text, Markdown or one HTML page."""

from mpiflow.report.html import render_html
from mpiflow.report.markdown import render_markdown
from mpiflow.report.status import failure_text

__all__ = ["failure_text", "render_html", "render_markdown"]
