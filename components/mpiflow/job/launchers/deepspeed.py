"""DeepSpeed's launcher."""

import re

from mpiflow.job.launchers import flags, hosts
from mpiflow.job.launchers.line import LOG, NOT_ELASTIC, RENDEZVOUS, SSH, Count, Flag, Line, Untranslatable

_STARTS = "mpiflow starts the ranks."
_PINNING = "To pin ranks, use an image with an MPI, and `mpirun_flags: --bind-to numa`."
_REPLACED = {
    **dict.fromkeys(("master_addr", "master_port", "node_rank"), RENDEZVOUS),
    **dict.fromkeys(("no_ssh", "no_ssh_check", "ssh_port"), SSH),
    **dict.fromkeys(("launcher", "force_multi", "save_pid", "log_level", "quiet"), _STARTS),
}
_IGNORED = {
    **dict.fromkeys(("elastic_training", "min_elastic_nodes", "max_elastic_nodes"), NOT_ELASTIC),
    **dict.fromkeys(("bind_cores_to_rank", "bind_core_list"), _PINNING),
    "enable_each_rank_log": LOG,
    "launcher_args": "Put flags for mpirun in mpirun_flags.",
    "venv_script": "Write `source SCRIPT &&` before deepspeed.",
}
_SWITCHES = (
    *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid", "quiet"),
    *("elastic_training", "bind_cores_to_rank"),
)
_PLACEMENT = ("hostfile", "include", "exclude", "num_nodes", "num_gpus", "num_accelerators")
_VALUE_COUNTS = dict.fromkeys((*_REPLACED, *_IGNORED, *_PLACEMENT, "autotuning"), 1) | dict.fromkeys(_SWITCHES, 0)
_ALIASES = {"H": "hostfile", "i": "include", "e": "exclude", "q": "quiet"}
_ENV_FILE = ".deepspeed_env"


def read(line: Line) -> None:
    given = {flag.name: flag for flag in flags.take(line, _VALUE_COUNTS, _ALIASES)}
    for name, flag in flags.to_translate(line, given, _REPLACED, _IGNORED):
        if name == "autotuning":
            raise Untranslatable(
                f"{flag} starts trials of its own, which mpiflow cannot. Tune first, and run with the config it gives."
            )
        if name in ("num_nodes", "num_gpus", "num_accelerators") and flag.value != "-1":
            line.count("workers" if name == "num_nodes" else "slots", flag)
    if "num_gpus" in given or "include" in given:
        line.device = "gpu"
    _place(line, given.get("hostfile"), given.get("include"), given.get("exclude"))
    if not (line.slots or line.total):
        hosts.count_visible_gpus(line)
    if line.read_file(_ENV_FILE):  # It often holds tokens, and everyone who can see a run can read its job.
        line.ignore(f"The file {_ENV_FILE}", "Put its variables under env, or in a Secret under secrets.")
    line.run_script(module="module" in given, no_python="no_python" in given)
    line.local_rank_flag = "" if "no_local_rank" in given else "--local_rank"


def _place(line: Line, hostfile: Flag | None, include: Flag | None, exclude: Flag | None) -> None:
    """`--num_nodes` and `--num_gpus` take a part of the hostfile, and so do the two filters."""
    known = hosts.from_file(line, hostfile) if hostfile else None
    if chosen := include or exclude:
        named = _filter(chosen, line)
        if named is None or (exclude and not known):
            line.ignore(chosen, "mpiflow chooses the nodes and their GPUs. Set workers and resources.gpus.")
            return
        line.replace(chosen, "mpiflow chooses the nodes and their GPUs, as many as this leaves.")
        if include:
            known = {host: gpus or (known or {}).get(host) for host, gpus in named.items()}
        elif known:
            left = {host: slots - (named[host] or slots) for host, slots in known.items() if host in named and slots}
            known = {host: slots for host, slots in (known | left).items() if slots is None or slots > 0}
        if not known:
            raise Untranslatable(f"{chosen} leaves no GPU. Remove it, and set workers and resources.gpus.")
    if known:
        source = str(chosen or hostfile)
        used = list(known.values())[: line.workers.value if line.workers else None]
        if line.slots or "slots" in line.unknown_counts:
            line.workers = line.workers or Count(len(used), source)
        else:
            hosts.count(line, used, source)


def _filter(flag: Flag, line: Line) -> dict[str, int | None] | None:
    """How many GPUs `a@b:0,2` names on each host. None for a host stands for all of them."""
    if (text := line.resolve(flag.value)) is None:
        return None
    parts = [re.fullmatch(r"([\w.-]+)(?::(\d+(?:,\d+)*))?", part) for part in text.split("@")]
    if not all(parts):
        raise Untranslatable(f"{flag} is not a list of hosts and GPUs. Write it like a:0,1@b:0,1.")
    return {part[1]: len(set(part[2].split(","))) if part[2] else None for part in parts if part}
