"""The content of a report, shared by the HTML and Markdown formats: a run's view, formatted."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from mpiflow.diagnosis import sample, with_ranks
from mpiflow.diagnosis.text import count, duration
from mpiflow.model.series import Series
from mpiflow.model.status import LogLine, Phase
from mpiflow.model.views import AttemptView, RankView, RunView, WorkerView
from mpiflow.report.status import hours, percent, registration_text, restarts_text, time_parts
from mpiflow_initializers.progress import size_text

_MEANINGS = {
    "training": "Work that was kept",
    "queued": "Waiting for quota. The first wait does not lower goodput",
    "starting": "From admission until the ranks ran",
    "restarting": "From a fault until the ranks ran again",
    "hung": "The ranks made no progress",
    "redone": "Work that no checkpoint kept",
}


class Table(NamedTuple):
    columns: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


class Content:
    """Reads the log once, and holds at most `max_bytes` of it."""

    def __init__(self, run: RunView, lines: Iterable[LogLine], series: Iterable[Series], max_bytes: int) -> None:
        self.line_counts: Counter[int | None] = Counter()
        self.lines = sample(self._count_lines(lines), max_bytes)
        self.run = with_ranks(run, self.lines)
        self.series = {each.name: each for each in series if each.points}
        self.diagnosis = None if run.phase is Phase.SUCCEEDED else run.diagnosis

    def _count_lines(self, lines: Iterable[LogLine]) -> Iterator[LogLine]:
        for line in lines:
            self.line_counts[line.rank] += 1
            yield line

    @property
    def headline(self) -> str:
        run = self.run
        if self.diagnosis:
            text = self.diagnosis.summary
        elif run.phase is Phase.SUCCEEDED and run.job.manifest:
            text = f"the {run.job.manifest['kind']} succeeded"
        elif run.phase is Phase.SUCCEEDED:
            text = f"{count(run.job.world_size, 'rank')} on {count(run.job.workers, 'worker')} ran to the end"
            text += f", after {count(run.restarts, 'restart')}" if run.restarts else ""
        else:
            text = run.detail or "the run has not ended yet"
        return f"{text[:1].upper()}{text[1:].rstrip('.')}."

    @property
    def result(self) -> list[tuple[str, str]]:
        run, diagnosis = self.run, self.diagnosis
        rows = [
            ("Kind", diagnosis and f"{diagnosis.kind} ({restarts_text(run)})"),
            ("Cancelled by", run.cancelled_by),
            ("Suspect node", diagnosis and diagnosis.suspect_node),
            ("Model", run.model),
            ("Registry", registration_text(run.registration)),
            ("Last checkpoint", run.checkpoints[0].uri if run.checkpoints else run.checkpoint),
            ("Took" if run.ended else "So far", duration(run.seconds)),
            ("Goodput", None if run.goodput is None else percent(run.goodput)),
            ("GPU-hours", hours(run.gpu_seconds) if run.gpus or run.gpu_seconds else None),
        ]
        return [(label, text) for label, text in rows if text]

    @property
    def time_parts(self) -> list[tuple[str, float]]:
        return time_parts(self.run.time_split) if self.run.time_split else []

    @property
    def time_split(self) -> Table:
        rows = [(name.title(), duration(seconds), _MEANINGS[name]) for name, seconds in self.time_parts]
        return Table(("Time spent", "Lasted", "Meaning"), rows)

    @property
    def restarts(self) -> Table:
        rows = [
            (
                _format_time(each.time),
                str(attempt.number),
                *("" if index is None else str(index) for index in (each.rank, each.worker)),
                f"{each.kind}: {each.summary}",
            )
            for attempt in self.run.attempts
            for each in attempt.restarts
        ]
        return Table(("Restarted in place (UTC)", "Attempt", "Rank", "Worker", "Cause"), rows)

    @property
    def phases(self) -> Table:
        rows = [
            (
                _format_time(at.time),
                str(at.attempt),
                str(at.phase),
                "" if at.phase.final else duration(at.seconds or 0),
                at.detail,
            )
            for at in self.run.history
        ]
        return Table(("Began (UTC)", "Attempt", "Phase", "Lasted", "Detail"), rows)

    @property
    def attempts(self) -> Table:
        rows = list(map(_attempt_row, self.run.attempts))
        if old := self.run.earlier_attempts:
            causes = _count_kinds(old.failures)
            rows.insert(0, (f"1-{old.count}", "", "", duration(old.seconds), hours(old.gpu_seconds), causes))
        return Table(("Attempt", "Outcome", "Started from", "Ran for", "GPU-hours", "Cause"), rows)

    @property
    def metrics(self) -> Table:
        printed = {name: series.points[-1][1] for name, series in self.series.items()}
        latest = printed | self.run.metrics
        if not self.run.ended:  # A live run's status lags behind its series.
            steps = {series.axis: series.points[-1][0] for series in self.series.values() if series.axis in latest}
            latest |= printed | steps
        rows = [
            (name, number(value), number(self.series[name].points[0][1]) if name in self.series else "")
            for name, value in latest.items()
        ]
        return Table(("Metric", "Latest", "First"), rows)

    @property
    def checkpoints(self) -> Table:
        rows = [
            (saved.name, "" if saved.step is None else str(saved.step), "yes" if saved.in_store else "no", saved.uri)
            for saved in self.run.checkpoints
        ]
        return Table(("Checkpoint", "Step", "In the store", "Where"), rows)

    @property
    def inputs(self) -> Table:
        rows = [
            (name, staged.source, f"{count(staged.files, 'file')}, {_format_size(staged.bytes)}", staged.digest)
            for name, staged in self.run.inputs.items()
        ]
        return Table(("Input", "Source", "Size", "Digest"), rows)

    @property
    def job(self) -> list[tuple[str, str]]:
        run, job = self.run, self.run.job
        each = [
            count(job.slots_per_worker, "slot"),
            job.resources.gpus and count(job.resources.gpus, "GPU"),
            job.resources.cpu and f"{job.resources.cpu} CPU",
            job.resources.memory and f"{job.resources.memory} memory",
        ]
        rows = [
            ("Manifest" if job.manifest else "Command", shlex.join(job.command)),
            ("Workers", f"{job.workers}, each with {', '.join(part for part in each if part)}"),
            ("Image", job.image),
            ("Image digest", run.attempts[-1].image_digest),
            ("Queue", run.queue),
            ("Resumes from", job.resume_from),
            ("Backend", _join(" ", run.backend, run.namespace)),
            ("Submitted", _join(" by ", f"{_format_time(run.created)} UTC", run.submitted_by)),
            ("Started by", ", ".join(f"{name}={value}" for name, value in run.origin.items() if name != "report")),
        ]
        return [(label, text) for label, text in rows if text]


def _attempt_row(attempt: AttemptView) -> tuple[str, ...]:
    return (
        str(attempt.number),
        attempt.outcome or "not ended",
        "" if attempt.resumed_from is None else attempt.resumed_from or "the beginning",
        duration(attempt.seconds),
        hours(attempt.gpu_seconds),
        _join(
            "; ",
            f"{attempt.diagnosis.kind}: {attempt.diagnosis.summary}" if attempt.diagnosis else "",
            f"restarted in place after {_count_kinds(attempt.restarts_by_kind)}" if attempt.restarts_by_kind else "",
        ),
    )


def _count_kinds(failures: dict[str, int]) -> str:
    return ", ".join(f"{kind} ({times:,})" for kind, times in Counter(failures).most_common())


def worker_state(worker: WorkerView) -> str:
    return _join(", ", worker.state, worker.reason)


def worker_place(worker: WorkerView) -> str:
    return _join(" on ", worker.name, worker.node)


def rank_state(rank: RankView) -> str:
    return f"exit {rank.exit_code}" if rank.state == "exited" else rank.state.replace("-", " ")


def _join(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))


def _format_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def number(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e12 else f"{value:.5g}"


def _format_size(size: int) -> str:
    return size_text(size).replace(".0 ", " ")
