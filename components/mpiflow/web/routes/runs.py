"""Listing, showing, comparing and ending runs."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request

from mpiflow.errors import BadInput, MpiflowError, Problem
from mpiflow.job import MPIJob, hidden_values
from mpiflow.model.events import Event, events_of
from mpiflow.model.record import Record
from mpiflow.model.stacks import Stacks
from mpiflow.model.views import run_view
from mpiflow.report.links import links_of
from mpiflow.web.accounts import OtherKind
from mpiflow.web.errors import Uncollected
from mpiflow.web.models import Items, JobFile, Link, Retry, RunDetail, RunList
from mpiflow.web.routes.context import NAMESPACE, RUN, Site, SiteOf, User
from mpiflow.workflows import comparison, drafts

MAX_COMPARED = 5

router = APIRouter()


def detail_of(record: Record, namespace: str, site: Site) -> RunDetail:
    now = datetime.now(UTC)
    links = [*links_of(record.origin, namespace, site.kfp_run_url)]
    links += [("MLflow run", record.tracking.url)] if record.tracking else []
    return RunDetail(
        **dict(run_view(record, now)) | {"namespace": namespace},
        now=now,
        spans=record.ledger.spans if record.ledger else (),
        cancelling=record.cancel is not None and not record.phase.final,
        links=tuple(Link(label=label, url=url) for label, url in links),
    )


@router.get("/runs")
def list_all_runs(user: User) -> RunList:
    return _newest_first(user.runs(None))


@router.get(NAMESPACE + "/runs")
def list_runs(user: User, namespace: str) -> RunList:
    return _newest_first(user.runs(namespace))


@router.get(RUN)
def get_run(user: User, site: SiteOf, namespace: str, run: str) -> RunDetail:
    with user.watch(namespace, run, "read") as watched:
        warnings = watched.run().status().warnings
        return detail_of(watched.record(), namespace, site).model_copy(update={"warnings": warnings})


@router.get(RUN + "/job")
def get_job(user: User, namespace: str, run: str) -> JobFile:
    with user.watch(namespace, run, "read") as watched:
        data, hidden = hidden_values.hide(watched.record().job.to_dict())
    return JobFile(job=data, yaml=MPIJob.model_validate(data).to_yaml(), hidden=tuple(hidden))


@router.get(RUN + "/events")
def list_events(user: User, namespace: str, run: str) -> Items[Event]:
    with user.watch(namespace, run, "read") as watched:
        return Items[Event](items=tuple(events_of(watched.record())))


@router.post(RUN + "/cancel")
def cancel_run(user: User, site: SiteOf, namespace: str, run: str) -> RunDetail:
    """Returns at once. The ranks get their grace period."""
    found = user.client(namespace, "cancel").get(run)
    found.cancel("Cancelled in the dashboard.", wait=False)
    return detail_of(found.record(), namespace, site)


@router.post(RUN + "/retry")
def retry_run(user: User, site: SiteOf, namespace: str, run: str, body: Retry | None = None) -> RunDetail:
    client = user.client(namespace, "retry")
    if not site.login.on_users_machine:
        drafts.refuse_paths(client.get(run).record().job)
        drafts.refuse_fixed_fields(body.overrides if body else ())
    return detail_of(client.retry(run, body.overrides if body else ()).record(), namespace, site)


@router.delete(RUN, status_code=204)
def delete_run(request: Request, user: User, namespace: str, run: str, force: bool = False) -> None:
    """Waits for a live run to stop. Without `force`, a run whose results are in no store is kept."""
    request.state.force = force
    found = user.client(namespace, "delete").get(run)
    try:
        found.delete(force=force)
    except MpiflowError as error:
        if not force and error.code == MpiflowError.code and found.record().uncollected:
            raise Uncollected(str(error)) from None
        raise


@router.post(RUN + "/stacks")
def take_stacks(user: User, namespace: str, run: str) -> Stacks:
    return user.client(namespace, "stacks").get(run).stacks()


@router.delete(NAMESPACE + "/jobs/{kind}/{name}", status_code=204)
def delete_other_job(user: User, namespace: str, kind: OtherKind, name: str) -> None:
    user.delete_other_job(namespace, kind, name)


@router.get("/compare")
def compare_runs(
    user: User, run: Annotated[list[str], Query(description="NAMESPACE/RUN, two to five times.")]
) -> comparison.Comparison:
    if not 2 <= len(run) <= MAX_COMPARED or not all("/" in each for each in run):
        message = f"Give 2 to {MAX_COMPARED} runs to compare, each as run=NAMESPACE/RUN."
        raise BadInput(message, problems=[Problem("run", message)])

    def read(namespace: str, name: str) -> comparison.Compared:
        with user.watch(namespace, name, "logs") as watched:
            return comparison.Compared(namespace, watched.record(), watched.series())

    return comparison.compare([read(*each.split("/", 1)) for each in run])


def _newest_first(runs: RunList) -> RunList:
    items = sorted(runs.items, key=lambda row: (row.created, row.run), reverse=True)
    return runs.model_copy(update={"items": tuple(items)})
