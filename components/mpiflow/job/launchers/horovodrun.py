"""horovodrun. Its tuning flags stand for HOROVOD_ variables, and it starts the ranks with mpirun."""

import shlex

from mpiflow.job.launchers import flags, mpirun
from mpiflow.job.launchers.line import LOG, NOT_ELASTIC, SSH, Flag, Line, Untranslatable
from mpiflow.job.shell_words import Word

_VARIABLES = {
    **{
        name: f"HOROVOD_{name.upper()}"
        for name in (
            *("cache_capacity", "num_nccl_streams", "thread_affinity", "gloo_timeout_seconds", "log_level"),
            *("autotune_warmup_samples", "autotune_steps_per_sample", "autotune_bayes_opt_max_samples"),
            "autotune_gaussian_process_noise",
        )
    },
    "cycle_time_ms": "HOROVOD_CYCLE_TIME",
    "autotune_log_file": "HOROVOD_AUTOTUNE_LOG",
    "timeline_filename": "HOROVOD_TIMELINE",
    "stall_check_warning_time_seconds": "HOROVOD_STALL_CHECK_TIME_SECONDS",
    "stall_check_shutdown_time_seconds": "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS",
}
_SWITCHES = {
    **{
        f"{prefix}{name}": (f"HOROVOD_{name.upper()}", value)
        for prefix, value in (("", "1"), ("no_", "0"))
        for name in (
            *("hierarchical_allreduce", "hierarchical_allgather", "torus_allreduce"),
            *("autotune", "timeline_mark_cycles", "mpi_threads_disable"),
        )
    },
    "no_stall_check": ("HOROVOD_STALL_CHECK_DISABLE", "1"),
    "stall_check": ("HOROVOD_STALL_CHECK_DISABLE", "0"),
    **dict.fromkeys(("log_without_timestamp", "log_hide_timestamp"), ("HOROVOD_LOG_HIDE_TIME", "1")),
    **dict.fromkeys(("log_with_timestamp", "no_log_hide_timestamp"), ("HOROVOD_LOG_HIDE_TIME", "0")),
    "tcp": ("NCCL_IB_DISABLE", "1"),
}
_REPLACED = {
    **dict.fromkeys(("ssh_port", "ssh_identity_file"), (1, SSH)),
    **dict.fromkeys(("mpi", "verbose", "disable_cache"), (0, "mpiflow starts the ranks with mpirun.")),
    "prefix_output_with_timestamp": (0, "`mpiflow logs --timestamps` shows each line's time."),
}
_IGNORED = {
    **dict.fromkeys(("min_np", "max_np", "host_discovery_script", "elastic_timeout", "reset_limit"), (1, NOT_ELASTIC)),
    "blacklist_cooldown_range": (2, NOT_ELASTIC),
    **dict.fromkeys(("gloo", "jsrun"), (0, "mpiflow starts the ranks with mpirun, so Horovod must be built with MPI.")),
    "start_timeout": (1, "Set scheduling.start_timeout."),
    "output_filename": (1, LOG),
    "network_interfaces": (1, "A pod's interfaces have other names. To choose one, set NCCL_SOCKET_IFNAME under env."),
}
_VALUE_COUNTS = {
    **dict.fromkeys((*_VARIABLES, "num_proc", "slots_per_host", "hosts", "hostfile", "fusion_threshold_mb"), 1),
    **dict.fromkeys(("mpi_args", "binding_args", "config_file"), 1),
    **dict.fromkeys(_SWITCHES, 0),
    **{name: count for name, (count, _) in (_REPLACED | _IGNORED).items()},
}
_ALIASES = {
    "np": "num_proc",
    "H": "hosts",
    "p": "ssh_port",
    "i": "ssh_identity_file",
    "min_num_proc": "min_np",
    "max_num_proc": "max_np",
    "prefix_timestamp": "prefix_output_with_timestamp",
}


def read(line: Line) -> None:
    for flag in flags.take(line, _VALUE_COUNTS, _ALIASES):
        name = flag.name
        if name in _VARIABLES:
            line.env[_VARIABLES[name]] = flag.values[0]
        elif name in _SWITCHES:
            line.env[_SWITCHES[name][0]] = Word(_SWITCHES[name][1])
        elif name in _REPLACED:
            line.replace(flag, _REPLACED[name][1])
        elif name in _IGNORED:
            line.ignore(flag, _IGNORED[name][1])
        elif name in ("num_proc", "slots_per_host"):
            line.count("total" if name == "num_proc" else "slots", flag)
        elif name in ("hosts", "hostfile"):
            setattr(line, name, flag)
        elif name == "config_file":
            raise Untranslatable(f"mpiflow does not read {flag}. Give its settings as horovodrun's flags.")
        elif (text := line.resolve(flag.value)) is None:
            line.ignore(flag, "Only the running script knows its value. Write it out.")
        elif name == "fusion_threshold_mb":
            line.env["HOROVOD_FUSION_THRESHOLD"] = Word(str(line.number(flag, text, least=0) * 2**20))
        else:
            _read_mpirun_flags(flag, text, line)


def _read_mpirun_flags(flag: Flag, text: str, line: Line) -> None:
    try:
        words = list(map(Word, shlex.split(text)))
    except ValueError:
        raise Untranslatable(f"A quote in {flag} is not closed. Close it.") from None
    mpirun.read_flags(words, line, program_follows=False)
    if words:
        raise Untranslatable(f"In {flag}, {words[0].text} is not a flag for mpirun. Remove it.")
