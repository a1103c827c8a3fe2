"""The local backend. It serves clients, and the driver of each run.

HOME/runs/RUN/record.json
HOME/runs/RUN/attempts/N/    one supervisor's folder, with the log
HOME/runs/RUN/tasks/NAME/    staging and collecting
HOME/runs/RUN/drivers/ID/    the run's driver, and the submitter's environment until the run is over
HOME/usage/                  GPU time, which outlives the runs
HOME/site.yaml               prices and limits
HOME/reserve                 space that is given up when the disk is full
HOME/secrets/NAME/KEY        what a Secret is on a cluster
HOME/workspace/              the default workspace
"""

import dataclasses
import getpass
import json
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpiflow.agent.settings import FILE as SETTINGS_FILE
from mpiflow.backends.base import Observation, TaskState
from mpiflow.backends.debugging import Streams
from mpiflow.backends.local import debugging, preflight
from mpiflow.backends.local.disk_reserve import Reserve, is_full
from mpiflow.backends.local.driver_process import Driver
from mpiflow.backends.local.environment import check_runnable, find_mpirun, rank_environment
from mpiflow.backends.local.logfile import read_log
from mpiflow.backends.local.orphans import kill_orphans
from mpiflow.backends.local.plan import SLACK_SECONDS, Plan
from mpiflow.backends.local.records import Records
from mpiflow.backends.local.site import read_site
from mpiflow.backends.local.usage import LocalUsage
from mpiflow.backends.processes import Detached, ProcessTasks, credentials_here
from mpiflow.diagnosis.metric_history import MetricHistory, join_series
from mpiflow.errors import BadInput, Conflict, InvalidJob, RunNotFound
from mpiflow.job import MPIJob
from mpiflow.job.problems import problem_in
from mpiflow.launch.command import agent_settings, mpirun_arguments, mpirun_script, rank_files
from mpiflow.model import requests, turns
from mpiflow.model.check import Check
from mpiflow.model.gpu_policy import GpuPolicy
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared, Request
from mpiflow.model.series import Series
from mpiflow.model.stacks import Stacks
from mpiflow.model.status import Fact, LogLine, WorkerState
from mpiflow.model.usage import Book
from mpiflow.packing.code import Code
from mpiflow.packing.limit import Limit
from mpiflow.report.links import links_of
from mpiflow_initializers import workspace as layout
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.tasks.spec import Task

if TYPE_CHECKING:
    from mpiflow_initializers.results.base import Place, Route, Wanted


class LocalBackend:
    poll_interval = 0.1
    code_limit: Limit | None = None

    def __init__(self, home: str | os.PathLike[str] | None = None, env: Mapping[str, str] | None = None) -> None:
        self.home = Path(home or os.environ.get("MPIFLOW_HOME") or "~/.mpiflow").expanduser().resolve()
        self._env = dict(env or {})
        self._secrets = self.home / "secrets"
        self._records = Records(self.home)
        self._reserve = Reserve(self.home)
        self._usage = LocalUsage(self.home)
        self._submissions: set[str] = set()
        self._sweeps_due: dict[str, float] = {}

    def prepare(self, job: MPIJob) -> Prepared:
        check_runnable(job)
        for check in preflight.registry_client(job):
            if check.state == "failed":
                raise InvalidJob(f"{check.summary} {check.fix}")
        job, problems = read_site(self.home).with_timeout(job)
        if problems:
            raise InvalidJob("\n".join(problems), problems=map(problem_in, problems))
        context = {
            "backend": "local",
            "home": str(self.home),
            "cwd": os.getcwd(),
            "python": sys.executable,
            "mpirun": find_mpirun(job),
            "submission": self._new_submission(),
        }
        checks = (*preflight.secret_folders(job, self._secrets), *preflight.webhook(job, self._secrets, self._env))
        warnings = (check.summary for check in checks if check.state != "ok")
        return Prepared(job, context, user(), tuple(warnings))

    def send_code(self, code: Code, workspace: str | None) -> None:
        """Straight into the workspace, so that an edit just after the submit does not reach the run."""
        from mpiflow_initializers.staging.inputs import Inputs  # Slow to import.

        Inputs(self._root(workspace), "").add(code.content, code.open_file)

    def own_folders(self, job: MPIJob) -> list[Path]:
        return [
            self.home,
            *(self._root(job.workspace) / name for name in (layout.INPUTS, layout.RUNS, layout.PACKAGES)),
        ]

    def run_checks(self, record: Record) -> list[Check]:
        job, secrets = record.job, self._secrets
        return [
            *preflight.run_checks(job, secrets),
            *preflight.webhook(job, secrets, self._env),
            *preflight.site(job, self.home),
        ]

    def render(self, record: Record) -> list[dict[str, Any]]:
        job, root = record.job, self._root(record.job.workspace)
        mpirun = [record.context["mpirun"], *mpirun_arguments(job)] if record.context["mpirun"] else None
        return [{"run": record.id, "workspace": str(root), "mpirun": mpirun, "job": job.to_dict()}]

    def create(self, record: Record, request: Request) -> Record:
        record = requests.apply(record, request, datetime.now(UTC), user())
        self._sweeps_due.clear()
        with self._submitting(record):
            created = self._records.create(record)
        self._reserve.refill()
        return created

    def request(self, record: Record, request: Request) -> Record:
        if request.claim:
            self._sweeps_due.clear()
        driver = self._driver(record)
        if request.collect or request.register:  # A driver of its own gives it this client's credentials.
            record = record.changed(context=record.context | {"submission": self._new_submission()})
        saved = self.save(requests.apply(record, request, datetime.now(UTC), user()))
        if driver.folder != self._driver(saved).folder:
            driver.environment_file.unlink(missing_ok=True)
        return saved

    def load(self, run: str, *, fresh: bool = False) -> Record:
        return self._records.load(run)

    def save(self, record: Record) -> Record:
        with self._submitting(record):
            saved = self._records.save(record)
        if record.idle:
            self._driver(record).environment_file.unlink(missing_ok=True)
            self._usage.keep(saved)
        return saved

    def records(self) -> list[Record]:
        return self._records.all()

    def usage(self, all_namespaces: bool = False) -> tuple[list[Book], datetime]:
        records, now = self.records(), datetime.now(UTC)
        return [self._usage.book(records, now)], now

    def delete(self, run: str, revision: str | None = None) -> None:
        def remove_files(record: Record) -> None:
            if revision not in (None, record.revision):
                raise Conflict(f"The record of {run} has changed.")
            shutil.rmtree(self._root(record.job.workspace) / layout.RUNS / run, ignore_errors=True)
            self._usage.keep(record, deleting=True)

        self._records.delete(run, remove_files)
        self._reserve.refill()

    def trials(self, record: Record, *, fresh: bool = False) -> list[Record]:
        sweep = record.trial.sweep if record.trial else None
        return [each for each in self._records.all(record.job.name) if each.trial and each.trial.sweep == sweep]

    def ensure_driven(self, record: Record, *, patient: bool = False) -> None:
        """A trial that waits for its turn has no process. A trial that ends, or any client, starts the next one's."""
        if not (record.trial and turns.is_waiting(record) and record.cancel is None):
            self._drive(record)
        elif time.monotonic() >= self._sweeps_due.get(record.trial.sweep, 0):
            self._sweeps_due[record.trial.sweep] = time.monotonic() + 1  # A list of runs asks for each trial.
            self.drive_sweep(record)

    def drive_sweep(self, record: Record) -> None:
        for each in turns.due(self.trials(record)):
            with suppress(RunNotFound):
                self._drive(each)

    def _drive(self, record: Record) -> None:
        driver = self._driver(record)
        if driver.alive:
            return
        with self._records.writing():
            self._reserve.make_room()
            with driver.starting():
                if driver.alive or (record := self.load(record.id)).idle:
                    return
                if not driver.environment_file.exists():
                    with suppress(Conflict):
                        self._records.save(record.with_warning(driver.LOST_ENVIRONMENT))
                driver.launch(self.home, record, self._env)

    def locate(self, workspace: str | None, path: str) -> str:
        return str(self._root(workspace) / path)

    def credentials(self, secret: str | None) -> Credentials:
        """What a task that names this secret has."""
        folder = self._secrets / secret if secret and (self._secrets / secret).is_dir() else None
        return Credentials(Credentials.from_secret(folder).secret, {**os.environ, **self._env})

    def can_run_tasks(self, job: MPIJob) -> bool:
        return True

    def standalone_task(self, name: str, task: Task, workspace: str | None, job: MPIJob | None) -> TaskState:
        return self._task(None, name, task, workspace)

    def drop_standalone_task(self, name: str) -> None:
        self._tasks(None).drop(name)

    def task(self, record: Record, name: str, task: Task) -> TaskState:
        return self._task(record, name, task, record.job.workspace)

    def _task(self, record: Record | None, name: str, task: Task, workspace: str | None) -> TaskState:
        has_secret = task.secret and (self._secrets / task.secret).is_dir()
        task = dataclasses.replace(
            task,
            workspace=str(self._root(workspace)),
            secrets=str(self._secrets),
            secret=task.secret if has_secret else None,
        )
        try:
            Path(task.workspace).mkdir(parents=True, exist_ok=True)
            return self._tasks(record).task(name, task)
        except OSError as error:
            advice = "Free space on its disk." if is_full(error) else "Choose another folder."
            return TaskState.failed(f"Cannot write {error.filename or self.home}: {error.strerror}. {advice}")

    def drop_task(self, record: Record, name: str) -> bool:
        return self._tasks(record).drop(name)

    def links(self, record: Record) -> list[tuple[str, str]]:
        return list(links_of(record.origin, "local", None))

    def start(self, record: Record) -> None:
        job, root = record.job, self._root(record.job.workspace)
        supervisor, files = Detached(self._attempt(record)), rank_files(job)
        self._reserve.make_room(sum(map(len, files.values())))
        with supervisor.starting():
            if supervisor.started or (supervisor.folder / "stop").exists():
                return
            (supervisor.folder / "ranks").mkdir(exist_ok=True)
            for name, text in files.items():
                (supervisor.folder / "ranks" / name).write_bytes(os.fsencode(text))
            (script := supervisor.folder / "mpirun.sh").write_text(mpirun_script())
            settings = agent_settings(record, root, idle_gpus_after=self._idle_gpus_after())
            if settings.timeout is not None:
                settings = dataclasses.replace(settings, timeout=settings.timeout + SLACK_SECONDS)
            (supervisor.folder / SETTINGS_FILE).write_text(settings.to_json())
            attempt = record.id, record.attempt.number, record.incarnation
            resume = Task("resume", *attempt, world_size=job.world_size, workspace=str(root))
            plan = Plan(
                mpirun=["/bin/sh", str(script), mpirun, ""] if (mpirun := record.context["mpirun"]) else [],
                resume_task=json.dumps(dataclasses.asdict(resume)),
                staged_code=str(root / record.inputs["code"].path) if job.code else None,
                home=str(self.home),
                record=str(self._records.folder(record.id) / "record.json"),
            )
            (supervisor.folder / "plan.json").write_text(json.dumps(vars(plan)))
            env = rank_environment(record, root, self._secrets)
            supervisor.start(sys.executable, "mpiflow.backends.local.supervisor", [], env)

    def observe(self, record: Record) -> Observation:
        supervisor = Detached(folder := self._attempt(record))
        alive = supervisor.alive
        indexes = range(record.job.workers)
        if alive and not (folder / "running").exists():
            return Observation("starting", workers=tuple(WorkerState(index=i, state="pending") for i in indexes))
        if alive:
            printed = (folder / "printed").stat().st_mtime if (folder / "printed").exists() else None
            workers = tuple(WorkerState(index=i, state="running") for i in indexes)
            return Observation("running", workers=workers, last_output=printed)
        workers = tuple(WorkerState(index=i, state="ended") for i in indexes)
        with suppress(FileNotFoundError):
            succeeded = (folder / "outcome").read_text() == "succeeded"
            return Observation("succeeded" if succeeded else "failed", workers=workers)
        message = f"The process that supervises mpirun is gone. {supervisor.last_line()}".strip()
        lost = Fact(source="mpiflow", reason="launcher-lost", message=message)
        return Observation("failed", workers=workers, facts=(lost,))

    def stop(self, record: Record) -> bool:
        if not self._records.folder(record.id).exists():
            return True
        supervisor = Detached(self._attempt(record))
        if not (supervisor.folder / "stop").exists():
            self._reserve.make_room()
            with supervisor.starting():
                (supervisor.folder / "stop").touch()
        if supervisor.alive:
            return False
        return (supervisor.folder / "outcome").exists() or kill_orphans(supervisor.folder)

    def logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        if after and not re.fullmatch(r"[1-9]\d{0,8}:\d{1,9}:\d{1,15}", after):
            raise BadInput(f"{after!r} is not a log cursor. Pass one that this run gave, or none to read it all.")
        first, *position = map(int, (after or "1:0:0").split(":"))
        for number in range(first, record.attempt.number + 1):
            lines = read_log(self._attempt(record, number), *(position if number == first else ()))
            for when, rank, text, segment, offset in lines:
                yield LogLine(when, number, rank, text), f"{number}:{segment}:{offset}"

    def attempt_logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        attempt = f"{record.attempt.number}:"
        return self.logs(record, after if after.startswith(attempt) else f"{attempt}0:0")

    def series(self, record: Record) -> list[Series]:
        def history(number: int) -> MetricHistory:
            found = MetricHistory(number)
            for when, rank, text, _, _ in read_log(self._attempt(record, number), all_metrics=True):
                found.add(when, rank, text)
            return found

        return join_series(map(history, range(1, record.attempt.number + 1)), record.created.timestamp())

    def stacks(self, record: Record) -> Stacks:
        return debugging.stacks(record, self._attempt(record))

    def exec(self, record: Record, worker: int, command: Sequence[str], streams: Streams) -> int:
        submitted = self._driver(record).submitters_environment()
        env = rank_environment(record, self._root(record.job.workspace), self._secrets, submitted)
        return debugging.run_command(record, self._attempt(record), env, worker, command, streams)

    def result_routes(self, record: Record, place: "Place", wanted: "Wanted") -> Iterator["Route"]:
        from mpiflow_initializers.results.lookup import open_results

        secret = self._secrets / place.secret if place.secret and (self._secrets / place.secret).is_dir() else None
        credentials = credentials_here(self._env, secret)
        yield "from this machine", lambda: nullcontext(open_results(place, wanted, credentials))

    def user(self) -> str:
        return user()

    def dashboard_url(self, run: str) -> str | None:
        return None

    def hold(self, run: str) -> AbstractContextManager[None]:
        return nullcontext()

    def release(self, run: str) -> None:
        """Nothing is held open between steps."""

    def _idle_gpus_after(self) -> timedelta | None:
        with suppress(BadInput):  # A mistake in the settings refuses new runs, and fails no live one.
            return read_site(self.home).idle_gpus_after
        return GpuPolicy().idle_gpus_after

    def _new_submission(self) -> str:
        self._submissions.add(name := secrets.token_hex(4))
        return name

    def _root(self, workspace: str | None) -> Path:
        """A job written for a cluster runs here unchanged: its pvc:// workspace is replaced by the default one."""
        if not workspace or workspace.startswith("pvc://"):
            return self.home / "workspace"
        return Path(workspace.removeprefix("file://")).expanduser().absolute()

    def _attempt(self, record: Record, number: int | None = None) -> Path:
        return self._records.folder(record.id) / "attempts" / str(number or record.attempt.number)

    def _tasks(self, record: Record | None) -> ProcessTasks:
        folder = self._records.folder(record.id) if record else self.home
        return ProcessTasks(folder / "tasks", self._env, self._reserve.make_room)

    def _driver(self, record: Record) -> Driver:
        return Driver(self._records.folder(record.id) / "drivers" / record.context["submission"])

    @contextmanager
    def _submitting(self, record: Record) -> Iterator[None]:
        """The environment is in place before the record, from which any other process may start the run's driver."""
        if record.context["submission"] not in self._submissions:
            yield
            return
        driver = self._driver(record)
        try:
            with self._records.writing():
                driver.keep_environment(self._env)
            yield
        except BaseException:
            shutil.rmtree(driver.folder, ignore_errors=True)
            raise
        self._submissions.discard(record.context["submission"])


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
