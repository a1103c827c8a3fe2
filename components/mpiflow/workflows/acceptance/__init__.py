"""The acceptance suite: short real jobs that show whether a cluster keeps mpiflow's promises, and how fast it is."""

from datetime import UTC, datetime
from importlib.metadata import version

from mpiflow.client import Client
from mpiflow.diagnosis.text import count
from mpiflow.errors import BadInput
from mpiflow.job import MPIJob
from mpiflow.model.check import MARKS, Check, all_passed, totals
from mpiflow.model.status import Data
from mpiflow.report.content import Table
from mpiflow.report.markdown import render_table
from mpiflow.run import OnLog
from mpiflow.workflows.acceptance import faults
from mpiflow.workflows.acceptance.scaling import Step, measure_scaling, scaling_section
from mpiflow.workflows.probe import Probe, probe, reach_stores

_LATENCY_TARGET_US = 2
_CHECKS = ("gang", "restart", "hang", "checkpoint", "fabric", "scaling")


class Acceptance(Data, frozen=True):
    time: datetime
    subject: str
    checks: tuple[Check, ...]
    probe: Probe | None = None
    scaling: tuple[Step, ...] = ()

    @property
    def ok(self) -> bool:
        return all_passed(self.checks)

    @property
    def verdict(self) -> str:
        if not self.ok:
            return "Not accepted"
        warned = any(check.state == "warning" for check in self.checks)
        return "It works, with warnings" if warned else "All that was tested works"

    def markdown(self) -> str:
        text = (
            f"{self.verdict}: {totals(self.checks)}. "
            f"{self.subject}, with mpiflow {version('mpiflow')} on {self.time:%Y-%m-%d %H:%M} UTC."
        )
        rows = [(check.name, MARKS[check.state], str(check)) for check in self.checks]
        report = render_table(
            "Acceptance report", text, Table(("Check", "Result", "Finding"), rows), with_commands=True
        )
        return f"{report}\n{scaling_section(self.scaling)}" if self.scaling else report


def accept(client: Client, job: MPIJob, on_log: OnLog | None = None) -> Acceptance:
    """One run at a time, of at most `job.workers` workers. A run that shows a problem is kept, and the rest deleted."""
    if job.manifest:
        raise BadInput("The acceptance suite needs a job file. Make one of an MPIJob with `mpiflow convert`.")
    namespace = getattr(client.backend, "namespace", None)
    place = f"The namespace {namespace}" if namespace else "This machine"
    subject = f"{place}, on {count(job.workers, 'worker')}" + (f" of {job.image}" if namespace else "")
    began = datetime.now(UTC)
    checks = client.doctor(first := faults.faulty_job(job))
    if namespace and all_passed(checks):
        checks += reach_stores(client, first)
    checks = [check for check in checks if check.state in ("failed", "warning")]
    if all_passed(checks):
        checks += faults.check(client, job, on_log)
    if not all_passed(checks):
        done = {check.name for check in checks}
        checks += [Check.not_checked(name, "The failure above comes first.") for name in _CHECKS if name not in done]
        return Acceptance(time=began, subject=subject, checks=tuple(checks))
    probed = probe(client, job, on_log=on_log)
    steps, scaled = measure_scaling(client, job, on_log)
    if not namespace and (job.resources.gpus or job.rdma):
        checks.append(Check.not_checked("fabric", "The job's GPUs and RDMA: a local run does not ask for them."))
    checks += [*_fabric_checks(probed, job), scaled]
    return Acceptance(time=began, subject=subject, checks=tuple(checks), probe=probed, scaling=steps)


def _fabric_checks(probed: Probe, job: MPIJob) -> list[Check]:
    checks = [check.model_copy(update={"name": "fabric"}) for check in probed.checks]
    if job.rdma and probed.latency_us is not None and probed.latency_us >= _LATENCY_TARGET_US:
        fix = "The ranks may be using TCP. Check rdma.env, and that the image's MPI has UCX."
        checks.append(Check.warning("fabric", f"Over RDMA the latency should be under {_LATENCY_TARGET_US} us.", fix))
    return checks
