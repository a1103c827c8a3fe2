"""torchrun, `python -m torch.distributed.run` and `python -m torch.distributed.launch`."""

from mpiflow.job.launchers import flags
from mpiflow.job.launchers.line import LOG, NOT_ELASTIC, RENDEZVOUS, Count, Flag, Line
from mpiflow.job.shell_words import Word

_REPLACED = {
    **dict.fromkeys(("rdzv_backend", "rdzv_endpoint", "rdzv_id", "rdzv_conf", "standalone"), RENDEZVOUS),
    **dict.fromkeys(("master_addr", "master_port", "local_addr", "node_rank"), RENDEZVOUS),
    **dict.fromkeys(("monitor_interval", "start_method"), "mpiflow starts and watches the ranks."),
    **dict.fromkeys(("tee", "redirects", "local_ranks_filter", "logs_specs", "event_log_handler"), LOG),
    **dict.fromkeys(("duplicate_stdout_filters", "duplicate_stderr_filters"), LOG),
}
_IGNORED = {
    "log_dir": LOG,
    "numa_binding": "To pin ranks, use an image with an MPI, and `mpirun_flags: --bind-to numa`.",
    "signals_to_handle": "Ranks get SIGTERM, and then grace_period to save.",
    "shutdown_timeout": "Set grace_period.",
    "virtual_local_rank": "Each rank sees all of its worker's GPUs, and has its own LOCAL_RANK.",
}
_SWITCHES = ("standalone", "module", "no_python", "run_path", "use_env", "virtual_local_rank")
_VALUE_COUNTS = {
    **dict.fromkeys((*_REPLACED, *_IGNORED, "nnodes", "nproc_per_node", "max_restarts", "role"), 1),
    **dict.fromkeys(_SWITCHES, 0),
}
_ALIASES = {"m": "module", "t": "tee", "r": "redirects"}


def read(line: Line) -> None:
    given = {flag.name: flag for flag in flags.take(line, _VALUE_COUNTS, _ALIASES)}
    for name, flag in flags.to_translate(line, given, _REPLACED, _IGNORED):
        if name == "nnodes":
            _nodes(flag, line)
        elif name == "nproc_per_node":
            _processes(flag, line)
        elif name == "max_restarts":
            line.restarts(flag)
        elif name == "role":
            line.env["ROLE_NAME"] = flag.values[0]
    line.run_script(module="module" in given, no_python="no_python" in given and "run_path" not in given)
    if line.launcher == "torch.distributed.launch" and "use_env" not in given and line.words:
        line.local_rank_flag = _local_rank_flag(line.words[0], line)


def _nodes(flag: Flag, line: Line) -> None:
    least, colon, most = (line.resolve(flag.value) or "").partition(":")
    if not colon:
        line.count("workers", flag)
        return
    first = line.number(flag, least)
    line.workers = Count(line.number(flag, most, first), str(flag), first)
    if first != line.workers.value:
        line.warn(f"{flag} is a range. {NOT_ELASTIC}")


def _processes(flag: Flag, line: Line) -> None:
    value = line.resolve(flag.value)
    if value in ("gpu", "xpu", "auto", "cpu"):
        line.device = None if value == "auto" else "cpu" if value == "cpu" else "gpu"
        line.unknown_counts["slots"] = flag
    else:
        line.count("slots", flag)


def _local_rank_flag(script: Word, line: Line) -> str:
    """PyTorch 2.0 changed the spelling, so a script that knows only the old one runs on an older PyTorch."""
    source = line.read_file(script.text) or ""
    return "--local_rank" if "--local_rank" in source and "--local-rank" not in source else "--local-rank"
