"""The `serve` operation: hands one result of a run to `mpiflow download`, and ends once that stops asking."""

from typing import Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.results.base import Place, Wanted
from mpiflow_initializers.results.lookup import open_results
from mpiflow_initializers.results.server import Server
from mpiflow_initializers.tasks.spec import Task


def run_task(task: Task) -> dict[str, Any]:
    """`to` is the run's own folder. The arguments are `in_store`, `wanted`, `token_sha256` and `idle_seconds`."""
    arguments = task.arguments
    place = Place(task.to or "", arguments["in_store"])
    results = open_results(place, Wanted(**arguments["wanted"]), Credentials.for_task(task))
    Server(results, arguments["token_sha256"]).serve_until_idle(arguments["idle_seconds"])
    return {}
