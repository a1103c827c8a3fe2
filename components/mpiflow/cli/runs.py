"""Finds the run that a command names."""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import client, note
from mpiflow.errors import BadInput, MpiflowError, NoController, RunNotFound

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.run import Run

LAST = "last"
RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="The run's name, as `mpiflow list` shows it, or `last` for your newest.")
]


def cluster_if_any(namespace: str | None) -> "Client | None":
    """None if no cluster is configured and none was asked for."""
    from mpiflow.backends.kubernetes.api.connection import NoCluster

    try:
        return client(False, namespace)
    except NoCluster:
        if namespace:
            raise
        return None


def client_to_list(local: bool, namespace: str | None) -> "Client":
    """With neither --local nor a namespace: the cluster if there is one, else this machine."""
    return client(local, namespace) if local else cluster_if_any(namespace) or client(True, None)


def _client_of(name: str, local: bool, namespace: str | None) -> "Client":
    """With neither --local nor a namespace: this machine if it has a run of that name, else the cluster."""
    if local or namespace:
        return client(local, namespace)
    with suppress(RunNotFound):
        (here := client(True, None)).get(name)
        return here
    return cluster_if_any(None) or client(True, None)


def resolve_run(name: str, local: bool, namespace: str | None) -> tuple["Client", str]:
    """The run's client and its name. Says which run `last` is, before anything is done to it."""
    if ":/" in name:
        raise BadInput("This takes a run's name, and not a URI. To fetch a stored model, use `mpiflow stage URI DEST`.")
    if name != LAST:
        return _client_of(name, local, namespace), name
    chosen, run = (only := client(local, namespace), only.last()) if local or namespace else _last_anywhere()
    where = run.record().context.get("namespace")
    note(f"`last` is {run.id}, {f'in the namespace {where}' if where else 'on this machine'}.")
    return chosen, run.id


def _last_anywhere() -> tuple["Client", "Run"]:
    """The newer of this machine's and the cluster's. It is an error if the cluster does not answer."""
    here, found = client(True, None), []
    if cluster := cluster_if_any(None):
        from mpiflow.backends.kubernetes.api.client import Forbidden

        try:
            with suppress(RunNotFound, NoController, Forbidden):
                found.append((cluster, cluster.last()))
        except MpiflowError as error:
            raise MpiflowError(f"{error} For the last run on this machine, add --local.") from None
    with suppress(RunNotFound):
        found.append((here, here.last()))
    if not found:
        where = "on this machine or in the kubeconfig's namespace" if cluster else "on this machine"
        raise RunNotFound(f"You have no run {where}, so there is no `last`. For another namespace, add -n NAMESPACE.")
    return max(found, key=lambda pair: pair[1].record().created)


def find_run(name: str, local: bool, namespace: str | None) -> "Run":
    chosen, name = resolve_run(name, local, namespace)
    return chosen.get(name)


def looks_like_a_run(word: str) -> bool:
    """`last`, or a name as mpiflow makes them. A path that exists comes first."""
    from mpiflow_initializers.workspace import HASHED_NAME

    return not os.path.lexists(word) and bool(word == LAST or HASHED_NAME.fullmatch(word))


def run_named(word: str, local: bool, namespace: str | None) -> "Run | None":
    """The run, if a word that may also be a URI or a path names one. With --local or a namespace, any name does."""
    if os.path.lexists(word) or not re.fullmatch(r"[a-z][a-z0-9-]*", word):
        return None
    return find_run(word, local, namespace) if local or namespace or looks_like_a_run(word) else None
