"""Fits a line's counts to the job's: they fill in what the job leaves out, and may not contradict it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mpiflow.job.launchers import filled, hosts
from mpiflow.job.launchers.line import Count, Line, Untranslatable

if TYPE_CHECKING:
    from mpiflow.job.spec import MPIJob


def fit(line: Line, job: "MPIJob") -> dict[str, int]:
    """The fields to fill in, such as `workers` and `resources.gpus`."""
    named = hosts.from_file(line, line.hostfile) if line.hostfile else None
    named = hosts.from_list(line, line.hosts) if line.hosts else named
    if named:
        hosts.count(line, list(named.values()), str(line.hosts or line.hostfile))
    workers = _agreed(line.workers, job, "workers")
    slots = _agreed(line.slots, job, "slots_per_worker")
    restarts = _agreed(line.max_restarts, job, "max_restarts")
    gpus = job.resources.gpus
    if line.total:
        workers, slots = _share(line.total, workers, slots, gpus)
    elif not slots and (flag := line.unknown_counts.get("slots")) and flag.value == "cpu" and job.resources.cpu:
        cores = job.resources.cpu
        slots = Count(max(int(cores[:-1]) // 1000 if cores.endswith("m") else int(float(cores)), 1), str(flag))
    _note_unknown_counts(line, job, workers, slots)
    counts = {"workers": workers, "slots_per_worker": slots, "max_restarts": restarts}
    numbers = {name: count.value for name, count in counts.items() if count and name not in job.model_fields_set}
    if slots and line.device == "gpu" and leaves_gpus_out(job):
        numbers["resources.gpus"] = gpus = slots.value
    if slots and gpus and line.device != "cpu":
        _check_gpus(slots, gpus, line, asked_for="slots_per_worker" in job.model_fields_set)
    if (devices := hosts.visible_gpus(line)) and max(devices) >= (gpus or max(devices) + 1):
        line.warn(
            f"CUDA_VISIBLE_DEVICES names GPU {max(devices)}, and on a cluster a worker's GPUs are numbered from 0 to "
            f"{gpus - 1}. Remove it there."
        )
    return numbers


def refit(fields: dict[str, Any], validate: Callable[[dict[str, Any]], "MPIJob"]) -> dict[str, Any]:
    """Fits a translated job to its line's counts again, so that a later override acts as it would have before."""
    translation = validate(fields).translated_from
    if not translation or not translation.counts:
        return fields
    asked, own = {name: Count(value, "The launch line") for name, value in translation.counts.items()}, dict(fields)
    for field in filled.COUNTS.intersection(translation.filled):
        if {field, "ranks"} & asked.keys() or field == "resources.gpus":
            filled.unset(own, field)
    line = Line(translation.launcher, [], device="gpu" if "resources.gpus" in translation.filled else None)
    line.workers, line.slots, line.total = map(asked.get, ("workers", "slots_per_worker", "ranks"))
    job = validate(own)
    return own | as_fields(fit(line, job), job)


def as_fields(numbers: dict[str, int], job: "MPIJob") -> dict[str, Any]:
    gpus = {"gpus": numbers["resources.gpus"]} if "resources.gpus" in numbers else {}
    plain = {name: value for name, value in numbers.items() if name != "resources.gpus"}
    return plain | {"resources": job.resources.model_dump(exclude_unset=True) | gpus}


def leaves_gpus_out(job: "MPIJob") -> bool:
    return not ("gpus" in job.resources.model_fields_set or job.resources.claims)


def _agreed(asked: Count | None, job: "MPIJob", field: str) -> Count | None:
    if field not in job.model_fields_set:
        return asked
    own: int = getattr(job, field)
    if asked and not (asked.least or asked.value) <= own <= asked.value:
        amount = f"{asked.least} to {asked.value}" if asked.least else asked.value
        raise Untranslatable(
            f"{asked.source} gives {field}: {amount}, and the job has `{field}: {own}`. Remove one of the two."
        )
    return Count(own, f"`{field}: {own}`")


def _share(total: Count, workers: Count | None, slots: Count | None, gpus: int) -> tuple[Count, Count]:
    """Every worker runs the same number of ranks."""
    if not workers and not slots:
        slots = Count(gpus, f"`resources.gpus: {gpus}`") if 0 < gpus < total.value else total
    known = [count for count in (workers, slots) if count]
    other, rest = divmod(total.value, known[0].value)
    if rest or (len(known) == 2 and other != known[1].value):
        shape = " with ".join(dict.fromkeys(count.source for count in known))
        gives = (
            f"gives {known[0].value * known[1].value}" if len(known) == 2 else "cannot give each worker an equal share"
        )
        raise Untranslatable(f"{total.source} starts {total.value} ranks, and {shape} {gives}. Change or remove one.")
    return workers or Count(other, total.source), slots or Count(other, total.source)


def _note_unknown_counts(line: Line, job: "MPIJob", workers: Count | None, slots: Count | None) -> None:
    has_slots = bool(slots or job.resources.gpus)
    each = slots.value if slots else job.slots_per_worker
    shape = f"workers: {workers.value if workers else 1} and slots_per_worker: {each}"
    for what, flag in line.unknown_counts.items():
        has_workers = "workers" in job.model_fields_set or bool(line.workers or (line.total and line.slots))
        settled = {"workers": has_workers, "slots": has_slots, "total": has_slots or has_workers}[what]
        if settled:
            line.remark(f"{flag} gives no number here, so the job's counts apply.")
        else:
            advice = "Set workers." if what == "workers" else "Set resources.gpus or slots_per_worker."
            line.warn(f"{flag} gives no number here, so the line is read as {shape}. {advice}")


def _check_gpus(slots: Count, gpus: int, line: Line, *, asked_for: bool) -> None:
    if slots.value > gpus and not asked_for:
        raise Untranslatable(
            f"{slots.source} gives each worker {slots.value} ranks, and the job has `resources.gpus: {gpus}`. Change "
            f"one of the two, or let ranks share a GPU with `slots_per_worker: {slots.value}`."
        )
    if slots.value < gpus and not asked_for:
        line.warn(f"{slots.source} gives each worker {slots.value} ranks for its {gpus} GPUs, so some may stay idle.")
