"""The client: submits, finds and lists runs on one backend."""

import builtins
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self, Unpack

from mpiflow.backends.base import Backend
from mpiflow.errors import BadInput, InvalidJob, MpiflowError, NoController, Problem, RunNotFound
from mpiflow.job import MPIJob, Source
from mpiflow.lifecycle import local_code, submission, tasks
from mpiflow.lifecycle.standalone_tasks import run_standalone_task
from mpiflow.lifecycle.updates import cursor_for_retry
from mpiflow.model.check import Check
from mpiflow.model.record import Record, run_name
from mpiflow.model.requests import Claim, Prepared, Request
from mpiflow.model.run_filter import ME, Filters, RunFilter
from mpiflow.model.status import RunStatus, StagedInput
from mpiflow.report.plan import Plan, plan
from mpiflow.run import OnLog, Run, status_of
from mpiflow_initializers.tasks.spec import Task


class Client:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @classmethod
    def local(cls, home: str | os.PathLike[str] | None = None, env: Mapping[str, str] | None = None) -> Self:
        """Runs on this machine, kept in `home` (default: $MPIFLOW_HOME, else ~/.mpiflow).

        `env` adds variables, such as credentials, for staging and collecting; the ranks do not get them.
        """
        from mpiflow.backends.local.backend import LocalBackend

        return cls(LocalBackend(home, env))

    @classmethod
    def kubernetes(
        cls,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        api_client: Any = None,
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """Runs on Kubeflow Trainer, reached as kubectl would reach it, or as the pod's own service account."""
        from mpiflow.backends.kubernetes.backend import KubernetesBackend

        return cls(KubernetesBackend(namespace, kubeconfig=kubeconfig, context=context, api_client=api_client, env=env))

    def submit(
        self,
        job: MPIJob,
        key: str | None = None,
        *,
        owner: str | None = None,
        lease: timedelta | None = None,
        origin: Mapping[str, str] | None = None,
        clone_of: Run | None = None,
    ) -> Run:
        """Start a run, or adopt the one that `key` names; a failed or cancelled one gets a new attempt.

        Each submit takes the run over for `owner`. With a `lease`, the run ends once no client has renewed it for
        that long. `origin` says what started the run. Locally, a `clone_of` a run works in that run's folder.
        """
        check_types(job, key, lease)
        request = Request(claim=Claim(owner, origin or {}), lease=lease)
        prepared, code = local_code.prepare(self.backend, job)
        if code:
            local_code.send(self.backend, code, prepared.job, key)
        prepared = replace(prepared, has_own_timeout=job.timeout is not None)
        prepared = submission.in_folder_of(clone_of.record(), prepared) if clone_of and not job.code else prepared
        record = submission.submit(self.backend, prepared, key, request)
        return Run(self.backend, self._driven(record), lease)

    def retry(self, run_id: str, overrides: Iterable[str] = ()) -> Run:
        """Give a failed or cancelled run a new attempt, which resumes from its checkpoints.

        Each override is like `resources.memory=64Gi`, and may change what a submit of the same key may change.
        No pipeline owns the new attempt, and waiting shows only its lines.
        """
        record = self.backend.load(run_id, fresh=True)
        prepared = submission.prepare_retry(self.backend, record, overrides)
        with self.backend.hold(run_id):
            cursor = cursor_for_retry(self.backend, record)
        record = submission.resubmit(self.backend, run_id, prepared, Request(claim=Claim(None, {})))
        return Run(self.backend, self._driven(record), cursor=cursor)

    def dry_run(self, job: MPIJob, key: str | None = None) -> builtins.list[dict[str, Any]]:
        """What `submit` would send for a new run."""
        return self.plan(job, key).documents

    def plan(self, job: MPIJob, key: str | None = None) -> Plan:
        """What `submit` would do for a new run: a summary for people, and what it would send."""
        check_types(job, key)
        prepared, code = local_code.prepare(self.backend, job)
        if problem := local_code.missing_script(job, code):
            raise InvalidJob(f"command: {problem}", problems=[Problem("command", problem)])
        record = submission.new_record(prepared, key)
        return plan(record, self.backend.render(record), f"{code.content.source}: {code}" if code else None)

    def doctor(self, job: MPIJob) -> builtins.list[Check]:
        """All that would stop the job, each with its fix, and what passed or could not be checked. Starts nothing."""
        check_types(job, None)
        job, of_the_code = local_code.check(self.backend, job)
        return [*of_the_code, *self.backend.run_checks(submission.new_record(Prepared(job, {}, ""), None))]

    def get(self, run_id: str, *, lease: timedelta | None = None) -> Run:
        return Run(self.backend, self.backend.load(run_id, fresh=True), lease)

    def last(self) -> Run:
        """The newest run that this user submitted. Raises `RunNotFound` if there is none."""
        records, user = self.backend.records(), self.backend.user()
        if records and not user:
            raise BadInput("The cluster does not say who you are, so `last` cannot be found. Give the run's name.")
        if not (own := [record for record in records if record.submitted_by == user]):
            others = " The runs here are other users'; give one's name." if records else ""
            raise RunNotFound(f"{user or 'This user'} has submitted no run here, so there is no `last`.{others}")
        return Run(self.backend, max(own, key=lambda record: record.created))

    def find(self, job_name: str, key: str) -> Run | None:
        try:
            return self.get(run_name(job_name, key))
        except RunNotFound:
            return None

    def list(self, **filters: Unpack[Filters]) -> builtins.list[RunStatus]:
        """Every run, or those that meet all the filters, newest first."""
        return self.statuses(self.records(**filters))

    def records(self, **filters: Unpack[Filters]) -> builtins.list[Record]:
        wanted, now = RunFilter.parse(**filters), datetime.now(UTC)
        if wanted.owner == ME:
            if not (user := self.backend.user()):
                raise BadInput(f"The cluster does not say who you are. Give the owner's name in place of `{ME}`.")
            wanted = replace(wanted, owner=user)
        matching = (record for record in self.backend.records() if wanted.matches(record, now))
        return sorted(matching, key=lambda record: record.created, reverse=True)

    def statuses(self, records: Iterable[Record]) -> builtins.list[RunStatus]:
        """Also logs why a run is not driven, since a local driver's crash is reported only once."""
        problems: dict[str, str] = {}

        def keep(error: MpiflowError) -> None:
            if isinstance(error, NoController):
                problems.setdefault(error.code, f"The live runs are as they were last seen. {error}")
            else:
                problems[str(error)] = str(error)

        statuses = [status_of(self.backend, record, keep) for record in records]
        for problem in problems.values():
            logging.getLogger("mpiflow").warning("%s", problem)
        return statuses

    def stage(
        self,
        source: Source | str,
        *,
        workspace: str | None = None,
        job: MPIJob | None = None,
        on_log: OnLog | None = None,
    ) -> StagedInput:
        """Stage an input ahead of any run. The result's `uri` is a valid input for a job with this workspace.

        `job` gives the default workspace and Secret, and the helper pod's service account, tolerations, pull secrets
        and UID.
        """
        # As a job's field, a source gets a job's checks and messages, and a relative path is made absolute.
        fields = source.model_dump(mode="json", exclude_defaults=True) if isinstance(source, Source) else source
        workspace = workspace or (job.workspace if job else None)
        checked = MPIJob.from_dict({"name": "stage", "command": ["true"], "dataset": fields, "workspace": workspace})
        task = tasks.stage(checked.sources["dataset"], job.secret if job else None)
        value = run_standalone_task(self.backend, task, checked.workspace, on_log, job=job)
        return tasks.staged_input(self.backend, checked.workspace, value)

    def call(
        self,
        operation: str,
        arguments: Mapping[str, Any],
        *,
        workspace: str | None = None,
        secret: str | None = None,
        job: MPIJob | None = None,
    ) -> dict[str, Any]:
        """Run one of the initializers' operations next to the data. `job` is as for `stage`."""
        task = Task("call", operation=operation, arguments=dict(arguments), secret=secret)
        return run_standalone_task(self.backend, task, workspace or (job.workspace if job else None), job=job)

    def _driven(self, record: Record) -> Record:
        if not record.idle:
            with suppress(MpiflowError):  # The run exists, so the caller must get it. `wait` reports the same error.
                self.backend.ensure_driven(record)
        return record


def check_types(job: object, key: object, lease: object = None) -> None:
    if not isinstance(job, MPIJob):
        raise BadInput(f"The job is a {type(job).__name__}. Make it with MPIJob.from_file or MPIJob.from_dict.")
    if not isinstance(key, str | None):
        raise BadInput(f"The key must be text. Pass str({key!r}).")
    if not isinstance(lease, timedelta | None):
        raise BadInput(f"The lease must be a timedelta, such as timedelta(minutes=10), and not {lease!r}.")
