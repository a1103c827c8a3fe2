"""`mpiflow usage`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, client, note, show, table
from mpiflow.cli.runs import cluster_if_any
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.workflows.usage import Usage, UsageRow


class Group(StrEnum):
    USER = "user"
    NAMESPACE = "namespace"
    QUEUE = "queue"


class UsageFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def usage(
    by: Annotated[Group, typer.Option(help="What each row is.")] = Group.USER,
    since: Annotated[str, typer.Option(metavar="WHEN", help="Such as 30d, 12h or 2026-12-01 (UTC).")] = "30d",
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Like --since. Default: now.")] = None,
    local: Local = False,
    namespace: Namespace = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Every namespace whose runs you may list.")
    ] = False,
    output: Annotated[UsageFormat, typer.Option("--output", "-o", help="csv has no total.")] = UsageFormat.TEXT,
) -> None:
    """Show GPU-hours, useful and wasted, and their cost. Live and deleted runs count too."""
    from mpiflow.workflows import usage as workflow

    if everywhere and (local or namespace):
        raise BadInput("--all-namespaces covers the whole cluster. Give it without --local and --namespace.")
    chosen = client(local, namespace) if local or everywhere else cluster_if_any(namespace) or client(True, None)
    found = workflow.usage(chosen, by.value, since, until, all_namespaces=everywhere)
    for warning in found.warnings:
        note(f"warning: {warning}")
    if output == UsageFormat.CSV:
        sys.stdout.write(found.to_csv())
    else:
        show(Format(output.value), found.model_dump(mode="json"), _text(found))


def _text(found: "Usage") -> str:
    period = f"from {found.since:%Y-%m-%d %H:%M} to {found.until:%Y-%m-%d %H:%M} UTC"
    if not found.rows:
        return f"No GPU was used {period}."
    header = [found.by.upper(), "GPU-HOURS", "USEFUL", "WASTED", "WASTED-%", "COST", "WASTED-COST"]
    unnamed = "(unknown)" if found.by == "user" else "(none)"
    rows = [header, *(_cells(row.name or unnamed, row) for row in found.rows), _cells("TOTAL", found.total)]
    if any(row.cost is not None for row in found.rows):
        return f"{table(rows)}\n\nThis is {period}, at the site's present prices."
    return f"{table([row[:-2] for row in rows])}\n\nThis is {period}. For costs, set the site's gpu_prices."


def _cells(name: str, row: "UsageRow") -> list[str]:
    hours = map(_amount, (row.gpu_hours, row.useful_gpu_hours, row.wasted_gpu_hours))
    share = f"{row.wasted_gpu_hours / row.gpu_hours:.0%}" if row.gpu_hours else "-"
    costs = ("-" if cost is None else f"{_amount(cost)} {row.currency}" for cost in (row.cost, row.wasted_cost))
    return [name if name.isprintable() else ascii(name), *hours, share, *costs]


def _amount(number: float) -> str:
    return "<0.01" if 0 < number < 0.005 else f"{number:,.2f}"
