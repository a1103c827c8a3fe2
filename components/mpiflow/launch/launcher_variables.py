"""The variables that a launcher gives each rank, for a job that was translated from its line. Values are sh."""

from collections.abc import Iterator

from mpiflow.job import MPIJob

_WORKER, _WORKERS = "$((RANK / LOCAL_WORLD_SIZE))", "$((WORLD_SIZE / LOCAL_WORLD_SIZE))"
_TORCHRUN = {
    "GROUP_RANK": _WORKER,
    "GROUP_WORLD_SIZE": _WORKERS,
    "ROLE_NAME": "default",
    "ROLE_RANK": "$RANK",
    "ROLE_WORLD_SIZE": "$WORLD_SIZE",
    "TORCHELASTIC_RUN_ID": "none",  # Lightning takes it to mean that the ranks are already started.
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "${TORCH_NCCL_ASYNC_ERROR_HANDLING-1}",
}
_BY_LAUNCHER = {
    **dict.fromkeys(("torchrun", "torch.distributed.launch", "accelerate"), _TORCHRUN),
    "deepspeed": {"CROSS_RANK": _WORKER, "CROSS_SIZE": _WORKERS, "LOCAL_SIZE": "$LOCAL_WORLD_SIZE"},
    # Only Horovod's Gloo controller reads these. With no size, a build that lacks MPI would train alone on each rank.
    "horovodrun": {"HOROVOD_RANK": "$RANK", "HOROVOD_SIZE": "$WORLD_SIZE"},
}
_PLACEHOLDERS = {"NODE_RANK": _WORKER, "NNODES": _WORKERS, "NPROC_PER_NODE": "$LOCAL_WORLD_SIZE"}
"""Pasted lines expect a scheduler's script to have set these."""


def exports(job: MPIJob) -> Iterator[str]:
    if not job.translated_from:
        return
    mentioned = {name: value for name, value in _PLACEHOLDERS.items() if any(name in word for word in job.command)}
    for name, value in (_BY_LAUNCHER.get(job.translated_from.launcher, {}) | mentioned).items():
        yield f'export {name}="{value}"'
