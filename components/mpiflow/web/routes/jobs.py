"""Writing, checking and submitting a job."""

from contextlib import suppress

from fastapi import APIRouter, Depends, Request
from pydantic import JsonValue

from mpiflow.errors import BadInput, InvalidJob, RunNotFound
from mpiflow.job import MPIJob, hidden_values, yaml_document
from mpiflow.job.schema import job_schema
from mpiflow.model.check import Check
from mpiflow.model.quota import Advice, Queue
from mpiflow.web.accounts import Account
from mpiflow.web.models import Draft, FieldProblem, Items, RunDetail, Submission, Template, Validation
from mpiflow.web.routes.context import NAMESPACE, Site, SiteOf, User, changes_nothing
from mpiflow.web.routes.runs import detail_of
from mpiflow.web.templates import templates
from mpiflow.workflows import drafts
from mpiflow.workflows.snippets import snippets

router = APIRouter()


@router.get("/job-schema")
def get_job_schema() -> dict[str, JsonValue]:
    return job_schema()


@router.get(NAMESPACE + "/templates")
def list_templates(user: User, namespace: str) -> Items[Template]:
    return Items[Template](items=tuple(templates(local=user.local)))


@router.get(NAMESPACE + "/queues")
def list_queues(user: User, namespace: str) -> Items[Queue]:
    return Items[Queue](items=tuple(user.queues(namespace)))


@router.post(NAMESPACE + "/validate", dependencies=[Depends(changes_nothing)])
def validate_job(user: User, site: SiteOf, namespace: str, body: Draft) -> Validation:
    """The checks of a submit. An invalid job is an answer, and not an error."""
    user.client(namespace, "create")
    data: dict[str, JsonValue] | None
    advice: list[Advice] = []
    job, problems = None, []
    try:
        job = _read(body, site)
        _with_hidden_values(job, body, user, namespace)
        advice += drafts.explanations(job)
        advice += [Advice(field="", level="warning", message=text) for text in user.check(namespace, job)]
    except InvalidJob as error:
        problems += [FieldProblem(**problem._asdict()) for problem in error.problems]
    was_typed = "translated_from" not in (body.job or body.text or "")
    if job and was_typed and (data := drafts.with_launch_line(job, read_files=site.login.on_users_machine)):
        text = yaml_document.dump(data)
    elif job:
        data, text = job.to_dict(), job.to_yaml()
    elif body.text is None:
        data, text = body.job or {}, yaml_document.dump(body.job)
    else:
        data, text = drafts.as_written(body.text), body.text
    if sized := job or drafts.size_of(data):
        advice[:0] = user.advice(namespace, sized)
    code = job and snippets(job, None if user.local else namespace)
    return Validation(
        valid=not problems, problems=tuple(problems), job=data, yaml=text, code=code, advice=tuple(advice)
    )


@router.post(NAMESPACE + "/doctor", dependencies=[Depends(changes_nothing)])
def run_doctor(user: User, site: SiteOf, namespace: str, body: Draft) -> Items[Check]:
    """The checks of `mpiflow doctor` that start no pod."""
    return Items[Check](items=tuple(user.client(namespace, "create").doctor(_read(body, site))))


@router.post(NAMESPACE + "/runs", status_code=201)
def submit_run(request: Request, user: User, site: SiteOf, namespace: str, body: Submission) -> RunDetail:
    client = user.client(namespace, "create")
    job = _with_hidden_values(_read(body, site), body, user, namespace)
    if user.local:
        user.check(namespace, job)
    earlier = None
    with suppress(RunNotFound):
        earlier = client.get(body.based_on) if body.based_on and user.local else None
    run = client.submit(job, body.key, clone_of=earlier)
    request.state.run = run.id
    return detail_of(run.record(), namespace, site)


def _read(draft: Draft, site: Site) -> MPIJob:
    if (draft.job is None) == (draft.text is None):
        raise BadInput("Give the job in exactly one of `job`, as data, and `text`, as YAML.")
    own_files = site.login.on_users_machine
    if draft.text is None:
        job = MPIJob.from_dict(draft.job or {}, read_files=own_files)
    else:
        job = MPIJob.from_text(draft.text, read_files=own_files)
    if not own_files:
        drafts.refuse_paths(job)
    return job


def _with_hidden_values(job: MPIJob, draft: Draft, user: Account, namespace: str) -> MPIJob:
    """The result goes to the backend, and never into a reply."""
    data, original = job.to_dict(), {}
    if draft.based_on:
        with suppress(RunNotFound):  # It matters only if a value is hidden.
            original = user.client(namespace, "read").get(draft.based_on).record().job.to_dict()
    restored = hidden_values.restore(data, original)
    return job if restored == data else MPIJob.model_validate(restored)
