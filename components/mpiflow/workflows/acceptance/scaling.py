"""How well data-parallel training scales from one worker to all of a job's."""

from collections.abc import Sequence
from importlib.resources import files

from mpiflow.client import Client
from mpiflow.diagnosis.text import count
from mpiflow.errors import JobFailed
from mpiflow.job import MPIJob
from mpiflow.model.check import Check
from mpiflow.model.status import Data
from mpiflow.report.content import Table
from mpiflow.report.markdown import render_table
from mpiflow.run import OnLog
from mpiflow.workflows.short_job import failed_check, reported, short_job

_METHOD = (
    "Each rank trains a transformer with DDP on a batch of the same size. Efficiency is the throughput as a share of "
    "one worker's times the workers. The bandwidth is that of a bare all-reduce, counted as nccl-tests counts it."
)
_TARGET = 0.9
_WITHOUT_PYTORCH = "Use an image that has it or, locally, install it."
_WITH_PYTORCH = """
for python in python3 python; do
  if $python -c 'import importlib.util as u; exit(not u.find_spec("torch"))' 2> /dev/null; then exec $python -c "$1"; fi
done
"""


class Step(Data, frozen=True):
    workers: int
    ranks: int
    device: str
    tokens_per_s: float
    bus_mb_s: float
    efficiency: float = 1


def sizes(workers: int) -> list[int]:
    return sorted({workers, *(1 << power for power in range(workers.bit_length()))})


def measure_scaling(client: Client, job: MPIJob, on_log: OnLog | None) -> tuple[tuple[Step, ...], Check]:
    if job.workers == 1:
        return (), Check.not_checked("scaling", "Scaling: it takes two workers.")
    command = ["sh", "-c", _WITH_PYTORCH, "scaling", (files(__package__) / "scaling_rank.py").read_text()]
    steps: list[Step] = []
    for workers in sizes(job.workers):
        run = client.submit(short_job(job, "mpiflow-scaling", command, workers))
        try:
            run.wait(on_log)
        except JobFailed as error:
            return tuple(steps), failed_check("scaling", error)
        measured = reported(run, "scaling")
        run.delete()
        if not measured:
            return (), Check.not_checked("scaling", "Scaling: the ranks' Python has no PyTorch.", _WITHOUT_PYTORCH)
        slowest = min(measured.values(), key=lambda fields: float(fields["tokens_per_s"]))
        step = Step.model_validate(slowest | {"workers": workers})
        alone = steps[0] if steps else step
        steps.append(step.model_copy(update={"efficiency": step.tokens_per_s / alone.tokens_per_s / workers}))
    return tuple(steps), _verdict(steps[-1])


def _verdict(last: Step) -> Check:
    summary = (
        f"{count(last.workers, 'worker')} on {'GPUs' if last.device == 'cuda' else 'CPUs'} train at "
        f"{last.efficiency:.0%} efficiency, with an all-reduce of {last.bus_mb_s:,.0f} MB/s."
    )
    if last.efficiency > _TARGET:
        return Check.ok("scaling", summary)
    fix = "Look for shared cores and a slow fabric. With NCCL_DEBUG=INFO in env, NCCL says which transport it chose."
    return Check.warning("scaling", f"{summary} The target is over {_TARGET:.0%}.", fix)


def scaling_section(steps: Sequence[Step]) -> str:
    rows = [
        (
            f"{step.workers}",
            f"{step.ranks}",
            f"{step.tokens_per_s:,.0f}",
            f"{step.efficiency:.0%}",
            f"{step.bus_mb_s:,.0f}" if step.ranks > 1 else "",
        )
        for step in steps
    ]
    columns = "Workers", "Ranks", "Tokens a second", "Efficiency", "All-reduce, MB/s"
    return render_table("Scaling", _METHOD, Table(columns, rows))
