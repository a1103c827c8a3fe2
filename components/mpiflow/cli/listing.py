"""`mpiflow list`."""

import gc

from mpiflow.cli.common import Format, Local, Namespace, Output, client, show, table
from mpiflow.cli.runs import cluster_if_any


def list_runs(local: Local = False, namespace: Namespace = None, output: Output = Format.TEXT) -> None:
    """List runs, newest first: the cluster's, or with --local or no cluster, this machine's."""
    gc.disable()  # Nothing here becomes garbage, and the search for it slows a long list.
    try:
        from mpiflow.report.status import activity, age, percent

        chosen = client(local, namespace) if local else cluster_if_any(namespace) or client(True, None)
        runs = chosen.list()
    finally:
        gc.enable()
    rows = [
        (
            *(s.run, s.phase, age(s.since), s.queue or "-", str(s.restarts)),
            *("-" if s.goodput is None else percent(s.goodput), age(s.created), activity(s, 100)),
        )
        for s in runs
    ]
    columns = ("RUN", "PHASE", "FOR", "QUEUE", "RESTARTS", "GOODPUT", "AGE", "DETAIL")
    text = table([columns, *rows]) if rows else "There are no runs."
    show(output, [status.model_dump(mode="json") for status in runs], text)
