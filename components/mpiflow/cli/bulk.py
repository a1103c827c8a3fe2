"""`cancel` and `delete` for a selection: shows the runs, asks, acts, and reports each outcome."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import typer

from mpiflow.cli.common import Format, note, show, terminal_width
from mpiflow.cli.waiting import progress
from mpiflow.errors import BadInput, MpiflowError

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.model.record import Record
    from mpiflow.model.run_filter import Filters
    from mpiflow.workflows.selection import Outcome


class Options(NamedTuple):
    yes: bool
    dry_run: bool
    output: Format


def cancel(client: "Client", wanted: "Filters", options: Options) -> None:
    from mpiflow.workflows.selection import Selection

    selection = Selection(client, **wanted)
    ended = len(selection.records) - len(selection.to_cancel)
    remarks = {"Left out, having ended": ended}
    _ask_and_act(client, "cancel", selection.to_cancel, remarks, selection.cancel, options)


def delete(client: "Client", wanted: "Filters", options: Options, force: bool) -> None:
    from mpiflow.workflows.selection import Selection

    selection = Selection(client, **wanted)
    records = selection.to_delete(force=force)
    spared = Counter(selection.why_spared(record, force=force) for record in selection.records)
    unstored = [record for record in records if not record.job.checkpoints.to and not record.recollection]
    remarks = {
        "Live, and cancelled first": sum(not record.phase.final for record in records),
        "With a model or checkpoints in no store": sum(bool(r.collection.model or r.checkpoints) for r in unstored),
        f"With results that did not reach the store, {'which are lost' if force else 'and so kept'}": sum(
            bool(record.uncollected) for record in records
        ),
        **{f"Left out, {why}": many for why, many in spared.items() if why},
    }
    _ask_and_act(client, "delete", records, remarks, partial(selection.delete, force=force), options)


def _ask_and_act(
    client: "Client",
    verb: str,
    records: list["Record"],
    remarks: dict[str, int],
    act: Callable[..., list["Outcome"]],
    options: Options,
) -> None:
    from mpiflow.diagnosis.text import count

    user = client.backend.user() if records else ""
    remarks = {"Other users'": sum(record.submitted_by != user for record in records) if user else 0, **remarks}
    lines = [f"{remark}: {count(many, 'run')}." for remark, many in remarks.items() if many]
    namespace = getattr(client.backend, "namespace", None)
    what = f"{count(len(records), 'run')} {f'in the namespace {namespace}' if namespace else 'on this machine'}"
    if not records or options.dry_run:
        verdict = f"This would {verb} {what}." if options.dry_run else f"There is nothing to {verb}."
        progress(options.output)("\n".join([*_table(records, options.output == Format.TEXT), *lines, verdict]))
        show(options.output, [{"run": record.id, "result": None, "error": None} for record in records], "")
        return
    note("\n".join([*_table(records, False), *lines]))
    if not options.yes:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise BadInput(f"This would {verb} {what}, and there is no terminal to ask on. To go ahead, add --yes.")
        if not typer.confirm(f"{verb.capitalize()} {what}?", err=True):
            raise MpiflowError("Nothing was changed.")

    def tell(outcome: "Outcome") -> None:
        (note if outcome.error else progress(options.output))(f"{outcome.run}: {outcome.error or outcome.result}")

    outcomes = act(on_outcome=tell)
    show(options.output, [each._asdict() | {"error": each.error and each.error.to_dict()} for each in outcomes], "")
    if failed := sum(outcome.error is not None for outcome in outcomes):
        raise MpiflowError(f"Could not {verb} {failed} of {count(len(outcomes), 'run')}. The reasons are above.")


def _table(records: list["Record"], on_stdout: bool) -> list[str]:
    from mpiflow.cli.run_table import run_table
    from mpiflow.workflows.listing import listing

    rows, width = (
        listing(records, [record.status() for record in records]),
        terminal_width(sys.stdout if on_stdout else sys.stderr),
    )
    return [run_table(rows, width, always=("OWNER", "FOR"))] if records else []
