"""Makes a worker's /opt/ml: its code, channels and configuration, and links to the run's folders."""

import json
import os
import shlex
import shutil
import stat
import subprocess
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from mpiflow.job.sagemaker import BASE
from mpiflow.launch.sagemaker import plan as plans
from mpiflow.launch.sagemaker.environment import Host, exportable
from mpiflow.launch.sagemaker.plan import Plan
from mpiflow_initializers import manifest, workspace

OUTPUT = "output"
"""The folder among the run's logs that is /opt/ml/output."""
_PROGRAM_CHANNELS = ("code", "sm_drivers")
"""The SDK's ModelTrainer sends its scripts in these, and changes their modes."""


def lay_out_in_pod(ranks: Path, index: int, env: Mapping[str, str]) -> None:
    plan = _read_plan(ranks)
    cores = float(plan.cpu.removesuffix("m")) / (1000 if plan.cpu.endswith("m") else 1) if plan.cpu else os.cpu_count()
    names = [f"algo-{number + 1}" for number in range(plan.workers)]
    checkpoints, cpus = plan.settings.checkpoint_path, max(int(cores or 1), 1)
    _lay_out(ranks, Host(plan, _run(env).name, index, names, BASE, checkpoints, "eth0", cpus, plan.gpus), env)


def lay_out_locally(ranks: Path, folder: Path, env: Mapping[str, str]) -> None:
    """The hosts' names are addresses, since algo-1 would not resolve."""
    plan = _read_plan(ranks)
    names = [f"127.0.{number // 250}.{number % 250 + 1}" for number in range(plan.workers)]
    machine = "lo0" if os.uname().sysname == "Darwin" else "lo", os.cpu_count() or 1, _local_gpus()
    for index in range(plan.workers):
        base = folder / f"algo-{index + 1}"
        base.mkdir(parents=True)
        if not plan.has_code:
            (base / "code").symlink_to(env["MPIFLOW_CODE"])
        checkpoints = base / (_below_base(plan.settings.checkpoint_path) or "checkpoints")
        _lay_out(ranks, Host(plan, _run(env).name, index, names, str(base), str(checkpoints), *machine), env)


def _lay_out(ranks: Path, host: Host, env: Mapping[str, str]) -> None:
    """If this fails, the ranks do, with the reason."""
    try:
        _fill(Path(host.base), host, env)
        before, after = _scripts(host)
    except (OSError, ValueError) as error:
        before, after = f"echo {shlex.quote(f'mpiflow: cannot set up {BASE}: {error}')} >&2; exit 1", ""
    for name, text in ((plans.BEFORE, before), (plans.AFTER, after)):
        (ranks / f"{plans.prefix(host.index)}{name}").write_bytes(text.encode(errors="replace"))


def _fill(base: Path, host: Host, env: Mapping[str, str]) -> None:
    plan, output = host.plan, _run(env) / workspace.logs("").name / OUTPUT
    for folder in (base / "input/config", base / "input/data", base / "code", output / "data", output / "intermediate"):
        folder.mkdir(parents=True, exist_ok=True)
    _link(base / "model", env["MPIFLOW_OUTPUT"])
    _link(base / "output", output)
    if Path(host.checkpoints).is_relative_to(base):  # Elsewhere it is a mount.
        _link(Path(host.checkpoints), env["MPIFLOW_CHECKPOINTS"])
    for name, content in host.config_files().items():
        (base / "input/config" / name).write_text(json.dumps(content))
    for variable, channel in plan.channels.items():
        staged = Path(env[variable])
        paths = _files(staged)[host.index :: plan.workers] if channel.sharded else _files(staged)
        _mirror(staged, paths, base / "input/data" / str(channel.name), copy=channel.name in _PROGRAM_CHANNELS)
    if plan.has_code:
        _code(Path(env["MPIFLOW_CODE"]), base / "code", plan.program)


def _scripts(host: Host) -> tuple[str, str]:
    plan, variables, code = host.plan, host.variables(), shlex.quote(f"{host.base}/code")
    before = [f"export {name}={shlex.quote(value)}" for name, value in exportable(variables).items()]
    after = []
    if plan.has_code or plan.settings.script_mode:
        before += [f"cd {code} || exit", f"export MPIFLOW_CODE={code}"]
    if plan.settings.script_mode:
        after += [f'export PYTHONPATH={code}"${{PYTHONPATH:+:$PYTHONPATH}}"']
        after += [f'set -- "$@" {shlex.join(host.arguments())}']
    if plan.slots == 1 < plan.gpus and not (host.is_distributed or plan.has_launcher):
        after.append("unset LOCAL_RANK")  # With it, Transformers and Accelerate would use only the first GPU.
    if odd := {name: value for name, value in variables.items() if not name.isidentifier() and "=" not in name}:
        after.append(f"export MPIFLOW_UNEXPORTABLE={shlex.quote(json.dumps(odd))}")  # For rank_python.py.
    return "\n".join(before), "\n".join(after)


def _code(staged: Path, target: Path, program: str) -> None:
    """A source that is one archive is unpacked."""
    shutil.rmtree(target)  # What the image has there.
    paths = _files(staged)
    if len(paths) == 1 and (paths[0].endswith((".tar.gz", ".tgz")) or tarfile.is_tarfile(staged / paths[0])):
        target.mkdir()
        try:
            _unpack(staged / paths[0], target.resolve())
        except (tarfile.TarError, EOFError, KeyError, zlib.error) as error:
            reason = str(error).splitlines()[0].rstrip(":")
            raise ValueError(f"{paths[0]} cannot be unpacked ({reason}). Pack it again with `tar -czf`.") from None
    else:
        _mirror(staged, paths, target, copy=True)
    if (script := (target / program).resolve()).is_relative_to(target.resolve()) and script.is_file():
        script.chmod(script.stat().st_mode | stat.S_IXUSR)


def _unpack(file: Path, target: Path) -> None:
    """tarfile has no filter for extraction before Python 3.11.4, which Debian 12 lacks."""
    with tarfile.open(file) as archive:
        for member in archive:
            if not (path := (target / member.name).resolve()).is_relative_to(target):
                raise tarfile.TarError(f"{member.name} leads out of the folder")
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := archive.extractfile(member):
                with path.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
                path.chmod(member.mode & 0o755 | 0o600)


def _mirror(staged: Path, paths: list[str], target: Path, *, copy: bool) -> None:
    """Real folders, which a script may walk and write to, with no manifest that it would take for data."""
    for folder in {"", *map(os.path.dirname, paths)}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        source, destination = f"{staged}/{path}", f"{target}/{path}"
        if copy:
            os.chmod(shutil.copyfile(source, destination), os.stat(source).st_mode | stat.S_IWUSR)
        else:
            os.symlink(source, destination)


def _files(staged: Path) -> list[str]:
    return sorted(manifest.paths_in(staged))


def _link(path: Path, target: Path | str) -> None:
    if path.is_dir() and not path.is_symlink():  # From the image.
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def _below_base(path: str) -> str:
    return path.removeprefix(f"{BASE}/") if path.startswith(f"{BASE}/") else ""


def _run(env: Mapping[str, str]) -> Path:
    return Path(env["MPIFLOW_OUTPUT"]).parent


def _read_plan(ranks: Path) -> Plan:
    return Plan.model_validate_json((ranks / plans.FILE).read_bytes())


def _local_gpus() -> int:
    try:
        listed = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    return sum(line.startswith(b"GPU ") for line in listed.splitlines())
