"""Checks that need real pods: a short job in the shape of a user's, and a helper that tries its stores."""

import re
from collections.abc import Iterator
from importlib.resources import files

from mpiflow.agent.settings import LEAST_LOCKED_KIB
from mpiflow.backends.kubernetes.preflight.egress import EGRESS_FIX, remote_stores
from mpiflow.client import Client
from mpiflow.diagnosis import failure_kinds
from mpiflow.diagnosis.error_patterns import CANNOT_REACH, RANK_PATTERNS
from mpiflow.diagnosis.text import count
from mpiflow.errors import BadInput, JobFailed, MpiflowError
from mpiflow.job import MPIJob, Registry, Tracking
from mpiflow.lifecycle.standalone_tasks import run_standalone_task
from mpiflow.model.check import Check
from mpiflow.model.status import Data
from mpiflow.run import OnLog
from mpiflow.workflows.short_job import failed_check, reported, short_job
from mpiflow_initializers.locations import redacted
from mpiflow_initializers.tasks.spec import Task

_STORE_SECONDS = 120
_NO_RDMA = (failure_kinds.RDMA_MISSING.kind, failure_kinds.LOCKED_MEMORY.kind)
_KERNEL = """
import os, torch
try:
    gpu = int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1)
    ones = torch.ones(8, 8, device="cuda:%d" % gpu)
    total = (ones @ ones).sum().item()
    print("kernel", "ok" if total == 512 else "gave %r in place of 512" % total)
except Exception as error:
    print("kernel", type(error).__name__ + ":", *str(error).split())
"""
_PING_PONG = """
from mpi4py import MPI
world = MPI.COMM_WORLD
last = world.size - 1

def one_way(size, rounds):
    data, times = bytearray(size), []
    while len(times) < rounds and (len(times) < 5 or sum(times) < 1):
        began = MPI.Wtime()
        world.Send(data, last, tag=1)
        world.Recv(data, last)
        times.append(MPI.Wtime() - began)
    world.Send(data, last, tag=0)
    return sorted(times)[len(times) // 2] / 2

def echo(size):
    data, status = bytearray(size), MPI.Status()
    while world.Recv(data, 0, status=status) or status.tag:
        world.Send(data, 0)

big = 1 << 22
if last and world.rank == 0:
    print("link latency=%f bandwidth=%f" % (one_way(1, 1000) * 1e6, big / one_way(big, 100) / 1e6))
elif last and world.rank == last:
    echo(1), echo(big)
"""


class Host(Data, frozen=True):
    """`locked_kib` is the limit on locked memory, and None if there is none."""

    name: str
    ranks: tuple[int, ...]
    gpus: int
    rdma_devices: tuple[str, ...]
    locked_kib: int | None


class Probe(Data, frozen=True):
    """The link is that between the first rank and the last."""

    run: str
    hosts: tuple[Host, ...] = ()
    latency_us: float | None = None
    bandwidth_mb_s: float | None = None
    checks: tuple[Check, ...] = ()


def probe(client: Client, job: MPIJob, workers: int = 2, on_log: OnLog | None = None) -> Probe:
    """Runs on the job's image, queue and resources, with at most this many workers. A run that fails is kept."""
    if job.manifest:
        raise BadInput("A probe needs a job file. Make one of an MPIJob with `mpiflow convert`.")
    run, refusal = client.submit(probe_job(job, workers)), []
    try:
        try:
            run.wait(on_log)
        except JobFailed as error:
            if not job.rdma or job.rdma.allow_tcp or error.diagnosis.kind not in _NO_RDMA:
                raise
            # The job would fail in the same way. With TCP allowed, the ranks can still say what they see.
            refusal.append(failed_check("probe", error))
            run.delete()
            run = client.submit(probe_job(job, workers).merged({"rdma.allow_tcp": True}))
            run.wait(on_log)
    except JobFailed as error:
        return Probe(run=run.id, checks=(*refusal, failed_check("probe", error)))
    hosts = _hosts(reported(run, "probe"))
    link = {name: float(text) for name, text in reported(run, "link").get(0, {}).items()}
    kernels = {
        line.rank or 0: line.text.removeprefix("kernel ") for line in run.logs() if line.text.startswith("kernel ")
    }
    local = run.record().context["backend"] == "local"
    run.delete()
    result = Probe(run=run.id, hosts=hosts, latency_us=link.get("latency"), bandwidth_mb_s=link.get("bandwidth"))
    wanted = job.merged({"resources.gpus": 0, "rdma": None}) if local else job
    on_gpus = [_kernel_check(kernels)] if wanted.resources.gpus else []
    checks = (*refusal, *_host_checks(hosts, wanted), *on_gpus, _link_check(result))
    return result.model_copy(update={"checks": checks})


def reach_stores(client: Client, job: MPIJob) -> Iterator[Check]:
    """Tries each remote input and `checkpoints.to` from a helper's pod, with the job's credentials and account."""
    for field, uri, secret in remote_stores(job):
        arguments = {"uri": uri, "written": field == "checkpoints.to"}
        task = Task("call", operation="reach", arguments=arguments, secret=secret)
        try:
            problem = run_standalone_task(client.backend, task, None, limit=_STORE_SECONDS, job=job)["problem"]
        except MpiflowError as error:
            yield Check.not_checked("store", f"{field}: No helper could try {redacted(uri)}. {error}")
            continue
        if problem is None:
            yield Check.ok("store", f"{field}: A pod can read {redacted(uri)}.")
        else:
            unreachable = re.search(CANNOT_REACH, problem)
            fix = f"Check the address. {EGRESS_FIX}" if unreachable else "Correct the URI or its Secret."
            yield Check.failed("store", f"{field}: A pod cannot read {redacted(uri)}. {problem}", fix)


def reach_registry(client: Client, job: MPIJob, registry: Registry) -> Check:
    """Logs in and reads from a helper, with the Secret that registering would have."""
    return _reach_server(client, job, "registry", "register", registry)


def reach_tracking(client: Client, job: MPIJob, tracking: Tracking) -> Check:
    server = Registry(to=tracking.mlflow, kind="mlflow", secret=tracking.secret)
    return _reach_server(client, job, "tracking", "tracking", server)


def _reach_server(client: Client, job: MPIJob, check: str, field: str, server: Registry) -> Check:
    arguments = {"to": server.to, "kind": server.kind}
    task = Task("call", operation="register.reach", arguments=arguments, secret=server.secret)
    try:
        problem = run_standalone_task(client.backend, task, None, limit=_STORE_SECONDS, job=job)["problem"]
    except MpiflowError as error:
        return Check.not_checked(check, f"{field}: No helper could try {server.to}. {error}")
    if problem is None:
        return Check.ok(check, f"{field}: A helper can log in to {server.to}, and read from it.")
    return Check.failed(check, f"{field}: {problem}", f"Correct `{field}`, or its Secret.")


def probe_job(job: MPIJob, workers: int) -> MPIJob:
    script = (files("mpiflow.launch") / "probe.sh").read_text()
    command = ["sh", "-c", script, "probe", _PING_PONG, *([_KERNEL] if job.resources.gpus else [])]
    return short_job(job, "mpiflow-probe", command, min(job.workers, workers))


def _hosts(ranks: dict[int, dict[str, str]]) -> tuple[Host, ...]:
    by_name = {fields["host"]: fields for _, fields in sorted(ranks.items())}
    return tuple(
        Host(
            name=name,
            ranks=tuple(sorted(rank for rank, other in ranks.items() if other["host"] == name)),
            gpus=int(fields["gpus"]),
            rdma_devices=tuple(filter(None, fields["rdma"].split(","))),
            locked_kib=int(fields["memlock"]) if fields["memlock"].isdecimal() else None,
        )
        for name, fields in by_name.items()
    )


def _host_checks(hosts: tuple[Host, ...], job: MPIJob) -> Iterator[Check]:
    lacking = Check.warning if job.rdma and job.rdma.allow_tcp else Check.failed
    for host in hosts:
        locked = "unlimited" if host.locked_kib is None else f"{host.locked_kib} KiB"
        ranks = f"rank{'s' * (len(host.ranks) > 1)} {', '.join(map(str, host.ranks))}"
        devices = ", ".join(host.rdma_devices) or "none"
        yield Check.ok(
            "probe",
            f"{host.name}: {ranks}; {count(host.gpus, 'GPU')}; RDMA devices: {devices}; locked memory: {locked}.",
        )
        if host.gpus < job.resources.gpus:
            fix = "Check the GPU's device plugin, and whether the pods need a runtimeClassName."
            yield Check.failed("probe", f"{host.name} sees {host.gpus} of its {count(job.resources.gpus, 'GPU')}.", fix)
        if job.rdma and not host.rdma_devices:
            yield lacking("probe", f"{host.name} has no RDMA device.", "Check the device plugin and rdma.resource.")
        if job.rdma and not job.rdma.ipc_lock and host.locked_kib is not None and host.locked_kib < LEAST_LOCKED_KIB:
            fix = "Ask an admin to lift the container runtime's memlock limit; see docs/cluster.md."
            yield lacking("probe", f"{host.name} may lock only {locked}, too little for RDMA.", fix)


def _kernel_check(kernels: dict[int, str]) -> Check:
    """Counting devices says nothing of whether the image's CUDA suits the driver and the GPU."""
    for rank, outcome in sorted(kernels.items()):
        if outcome != "ok":
            known = failure_kinds.recognise(RANK_PATTERNS, [outcome])
            fix = (known.cause if known else failure_kinds.GPU_DRIVER).fix
            return Check.failed("probe", f"Rank {rank} could not run a kernel on its GPU: {outcome[:400]}", fix)
    if not kernels:
        return Check.not_checked("probe", "A kernel on the GPUs: the image's Python has no PyTorch.")
    return Check.ok("probe", f"PyTorch ran a kernel on the GPU of {count(len(kernels), 'rank')}.")


def _link_check(result: Probe) -> Check:
    last = result.hosts[-1].ranks[-1] if result.hosts else 0
    if result.latency_us is None or result.bandwidth_mb_s is None:
        why = "the image's Python has no mpi4py" if last else "it takes two ranks"
        return Check.not_checked("probe", f"MPI's latency and bandwidth: {why}.")
    figures = f"latency {result.latency_us:,.1f} us, bandwidth {result.bandwidth_mb_s:,.0f} MB/s"
    return Check.ok("probe", f"MPI between ranks 0 and {last}, in host memory: {figures}.")
