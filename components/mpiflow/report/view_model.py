"""The content of a report, shared by the HTML and Markdown formats."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from mpiflow.diagnosis import sample
from mpiflow.diagnosis.log_scan import scan_log
from mpiflow.diagnosis.metric_lines import MAX_METRICS, parse_metrics
from mpiflow.diagnosis.text import count, duration
from mpiflow.launch.events import parse_event
from mpiflow.model.record import Attempt, Change, Record
from mpiflow.model.status import LogLine, Phase
from mpiflow.report.status import restarts_text
from mpiflow_initializers.progress import size_text

_AXES = ("step", "global_step", "iteration", "epoch")


class Table(NamedTuple):
    columns: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


class Point(NamedTuple):
    attempt: int
    x: float
    y: float | None


class Curve(NamedTuple):
    name: str
    axis: str
    points: list[Point]

    @property
    def values(self) -> list[float]:
        return [point.y for point in self.points if point.y is not None]


class Worker(NamedTuple):
    number: int
    state: str
    place: str
    ranks: dict[int, str]
    """How each of its ranks ended."""
    at_fault: bool


class ViewModel:
    """Reads the log once, and holds at most `max_bytes` of it."""

    def __init__(self, record: Record, lines: Iterable[LogLine], max_bytes: int) -> None:
        self.record = record
        self.line_counts: Counter[int | None] = Counter()
        self.lines = sample(self._count_lines(lines), max_bytes)
        self.diagnosis = None if record.phase is Phase.SUCCEEDED else record.diagnosis
        self.now = record.history[-1].time
        if self.lines and not record.phase.final:
            self.now = max(self.now, datetime.fromtimestamp(self.lines[-1].time, UTC))

    def _count_lines(self, lines: Iterable[LogLine]) -> Iterator[LogLine]:
        for line in lines:
            self.line_counts[line.rank] += 1
            yield line

    @property
    def headline(self) -> str:
        record = self.record
        if self.diagnosis:
            text = self.diagnosis.summary
        elif record.phase is Phase.SUCCEEDED and record.job.manifest:
            text = f"the {record.job.manifest['kind']} succeeded"
        elif record.phase is Phase.SUCCEEDED:
            text = f"{count(record.job.world_size, 'rank')} on {count(record.job.workers, 'worker')} ran to the end"
            text += f", after {count(record.restarts, 'restart')}" if record.restarts else ""
        else:
            text = record.detail or "the run has not ended yet"
        return f"{text[:1].upper()}{text[1:].rstrip('.')}."

    @property
    def result(self) -> list[tuple[str, str]]:
        record, diagnosis = self.record, self.diagnosis
        gpu_hours = sum(map(self.gpu_hours, record.attempts))
        rows = [
            ("Kind", diagnosis and f"{diagnosis.kind} ({restarts_text(record.status())})"),
            ("Suspect node", diagnosis and diagnosis.suspect_node),
            ("Model", record.collection.model),
            ("Last checkpoint", record.collection.checkpoint),
            ("Took" if record.phase.final else "So far", duration((self.now - record.created).total_seconds())),
            ("GPU-hours", _format_hours(gpu_hours) if record.job.resources.gpus else None),
        ]
        return [(label, text) for label, text in rows if text]

    @cached_property
    def spans(self) -> list[tuple[Change, float]]:
        """Each change of phase, and the seconds until the next."""
        history = self.record.history
        ends = [*(change.time for change in history[1:]), self.now]
        return [(change, (end - change.time).total_seconds()) for change, end in zip(history, ends, strict=True)]

    @property
    def phases(self) -> Table:
        rows = [
            (
                _format_time(at.time),
                str(at.attempt),
                str(at.phase),
                "" if at.phase.final else duration(seconds),
                at.detail,
            )
            for at, seconds in self.spans
        ]
        return Table(("Began (UTC)", "Attempt", "Phase", "Lasted", "Detail"), rows)

    def gpu_hours(self, attempt: Attempt) -> float:
        return attempt.gpus * attempt.seconds(self.now) / 3600

    @property
    def attempts(self) -> Table:
        resumed = {
            line.attempt: event.fields.get("checkpoint") or "the beginning"
            for line in self.lines
            if (event := parse_event(line)) and event.name == "resume"
        }
        rows = [
            (
                str(attempt.number),
                attempt.outcome or "not ended",
                resumed.get(attempt.number, ""),
                duration(attempt.seconds(self.now)),
                _format_hours(self.gpu_hours(attempt)),
                f"{attempt.diagnosis.kind}: {attempt.diagnosis.summary}" if attempt.diagnosis else "",
            )
            for attempt in self.record.attempts
        ]
        return Table(("Attempt", "Outcome", "Started from", "Ran for", "GPU-hours", "Cause"), rows)

    def workers(self, attempt: Attempt) -> list[Worker]:
        job, diagnosis = self.record.job, attempt.diagnosis
        scan = scan_log(self.lines, attempt.number, job.world_size)

        def outcome(rank: int) -> str:
            if attempt.outcome == "succeeded":
                return "exit 0"
            if rank in scan.exits:
                return f"exit {scan.exits[rank].code}"
            if diagnosis and diagnosis.rank == rank:
                return "failed"
            if rank not in scan.hosts:
                return "not started"
            return "stopped" if attempt.outcome else "running"

        slots = (scan.world_size or 0) // job.workers or job.slots_per_worker  # A retry may have changed the job's.
        return [
            Worker(
                worker.index,
                _join(", ", "ended" if attempt.outcome and worker.state != "lost" else worker.state, worker.reason),
                _join(" on ", worker.name, worker.node),
                {rank: outcome(rank) for rank in range(worker.index * slots, (worker.index + 1) * slots)},
                diagnosis is not None and diagnosis.worker == worker.index,
            )
            for worker in attempt.workers
        ]

    @cached_property
    def curves(self) -> list[Curve]:
        """One for each metric, from the lowest rank that prints it."""
        samples: dict[str, list[tuple[LogLine, dict[str, float | None]]]] = defaultdict(list)
        for line in self.lines:
            values = {} if line.rank is None else parse_metrics(line.text)
            for name in values:
                if name not in _AXES and (name in samples or len(samples) < MAX_METRICS):
                    samples[name].append((line, values))
        curves = []
        for name, entries in samples.items():
            lowest = min(line.rank or 0 for line, _ in entries)
            own = [(line, values) for line, values in entries if line.rank == lowest]
            axis = next((axis for axis in _AXES if all(values.get(axis) is not None for _, values in own)), None)
            start = self.record.created.timestamp()
            points = [
                Point(line.attempt, values[axis] or 0 if axis else line.time - start, values[name])
                for line, values in own
            ]
            curves.append(Curve(name, axis or "seconds", points))
        return curves

    @property
    def metrics(self) -> Table:
        curves = {curve.name: curve for curve in self.curves}
        latest = {name: curve.points[-1].y for name, curve in curves.items()} | self.record.metrics
        rows = [
            (name, number(value), number(curves[name].points[0].y) if name in curves else "")
            for name, value in latest.items()
        ]
        return Table(("Metric", "Latest", "First"), rows)

    @property
    def checkpoints(self) -> Table:
        rows = [
            (saved.name, "" if saved.step is None else str(saved.step), saved.uri)
            for saved in self.record.collection.checkpoints
        ]
        return Table(("Checkpoint", "Step", "Where"), rows)

    @property
    def inputs(self) -> Table:
        rows = [
            (name, staged.source, f"{count(staged.files, 'file')}, {_format_size(staged.bytes)}", staged.digest)
            for name, staged in self.record.inputs.items()
        ]
        return Table(("Input", "Source", "Size", "Digest"), rows)

    @property
    def job(self) -> list[tuple[str, str]]:
        """Leaves out `env` and the webhook: they may hold tokens, and reports get shared."""
        record, job = self.record, self.record.job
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
            ("Image digest", record.attempt.image_digest),
            ("Queue", job.queue),
            ("Resumes from", job.resume_from),
            ("Backend", _join(" ", record.context.get("backend"), record.context.get("namespace"))),
            ("Submitted", _join(" by ", f"{_format_time(record.created)} UTC", record.submitted_by)),
            ("Started by", ", ".join(f"{name}={value}" for name, value in record.origin.items() if name != "report")),
        ]
        return [(label, text) for label, text in rows if text]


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


def _format_hours(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.1 else f"{hours:.2g}"
