"""What a submit would do, in a few rows for people."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mpiflow.diagnosis.text import count, one_line
from mpiflow.job import MPIJob, Source, input_names
from mpiflow.job.command import as_typed
from mpiflow.job.units import format_duration
from mpiflow.model.record import Record

_MAX_LINES = 40


class Plan(NamedTuple):
    headline: str
    rows: list[tuple[str, list[str]]]
    """A label, and its lines."""
    warnings: tuple[str, ...]
    documents: list[dict[str, Any]]
    """What would be sent."""

    def text(self) -> str:
        rows = [*self.rows, *(("Warning", [warning]) for warning in self.warnings)]
        lines = (
            f"  {'' if index else label + ':':<13}{one_line(line, 2000)}"
            for label, texts in rows
            for index, line in enumerate(texts)
        )
        return "\n".join([self.headline, *lines])


def plan(record: Record, documents: list[dict[str, Any]], code: str | None = None) -> Plan:
    """`record` is that of a new run, and `documents` what its backend renders for it. `code` would be sent."""
    job, namespace = record.job, record.context.get("namespace")
    workspace = job.workspace or next((each["workspace"] for each in documents if "workspace" in each), None)
    rows = [
        *([("Manifest", [f"Your {job.manifest['kind']}, as it is"])] if job.manifest else _what_runs(job)),
        ("Image", [job.image if namespace else None]),
        ("Queue", [job.queue if namespace else None]),
        ("Code", [code]),
        ("Installs", [job.requirements if isinstance(job.requirements, str) else " ".join(job.requirements or ())]),
        ("Inputs", [_input(name, source) for name, source in job.sources.items() if name != "code" or not code]),
        ("Resumes", [job.resume_from]),
        ("Workspace", [workspace]),
        ("Results", [] if job.manifest else [_results(job, workspace)]),
        ("Tracks", [f"In {job.tracking.mlflow}"] if job.tracking else []),
        ("Registers", [f"{job.register.name or job.name} in {job.register.to}"] if job.register else []),
        ("Notifies", ["A webhook"] if job.webhook else []),
        ("Limits", [_limits(job)]),
        ("Creates", [f"{each['kind']} {each['metadata'].get('name', '')}" for each in documents if "kind" in each]),
    ]
    where = f"in the namespace {namespace}" if namespace else "on this machine"
    shown = [(label, _shortened(lines)) for label, texts in rows if (lines := list(filter(None, texts)))]
    return Plan(f"{job.name} would run {where}. Nothing was started.", shown, record.warnings, documents)


def _what_runs(job: MPIJob) -> Iterator[tuple[str, Sequence[str | None]]]:
    translation, resources = job.translated_from, job.resources
    filled = translation.filled if translation else ()
    if translation:
        yield "Launch line", translation.line.splitlines()
    yield "Each rank", as_typed(job.command).splitlines()
    if translation:
        numbers = [field for field in filled if not field.startswith(("env.", "mpirun_flags"))]
        yield "Translation", [f"The line gives {', '.join(numbers)}." if numbers else None, *translation.notes]
    yield "Ranks", [f"{job.world_size} ({count(job.workers, 'worker')} x {job.slots_per_worker})"]
    each = (
        count(resources.gpus, "GPU") if resources.gpus else None if resources.claims else "no GPU",
        resources.cpu and f"{resources.cpu} CPU",
        resources.memory and f"{resources.memory} memory",
        *(f"{amount} {name}" for name, amount in resources.extended.items()),
        *(f"a claim from {name}" for name in resources.claims),
        "RDMA" if job.rdma else None,
    )
    yield "Each worker", [", ".join(filter(None, each))]
    # A summary gets pasted around, so it has only the values that the launch line shows anyway.
    own = ", ".join(name for name in job.env if f"env.{name}" not in filled)
    yield "Variables", [own, *(f"{name}={value}" for name, value in job.env.items() if f"env.{name}" in filled)]
    yield "Secrets", [", ".join(job.secrets)]
    yield "mpirun", [as_typed(job.mpirun_flags)]


def _input(name: str, source: Source) -> str:
    return f"${input_names.variable(name)} from {source.uri}{' (a part)' * bool(source.include or source.exclude)}"


def _results(job: MPIJob, workspace: str | None) -> str:
    if not job.checkpoints.to:
        return "Stay in the workspace" if workspace else "None are kept: the job has no workspace and no checkpoints.to"
    return job.checkpoints.to + (
        f", with the newest {count(keep, 'checkpoint')}" if (keep := job.checkpoints.keep) else ""
    )


def _limits(job: MPIJob) -> str:
    timeout = f"{format_duration(job.timeout)} of running" if job.timeout else "no timeout"
    return f"{count(job.max_restarts, 'restart')}, {timeout}"


def _shortened(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MAX_LINES else [*lines[: _MAX_LINES - 1], f"and {len(lines) - _MAX_LINES + 1} more"]
