"""What would stop a job on this machine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from mpiflow.backends.local.environment import check_runnable, find_mpirun, search_path
from mpiflow.backends.local.site import read_site
from mpiflow.errors import BadInput, InvalidJob
from mpiflow.job import MPIJob, input_names
from mpiflow.model.check import Check

_REGISTRY_CLIENTS = {"kubeflow": ("model_registry", "model-registry"), "mlflow": ("mlflow", "mlflow")}
"""For each kind, its client's module and the extra that installs it."""


def run_checks(job: MPIJob, secrets: Path) -> Iterator[Check]:
    try:
        check_runnable(job)
    except InvalidJob as error:
        yield Check.failed("job", str(error))
        return
    yield _mpirun(job)
    program = job.command[0]
    if "/" not in program and "$" not in program and "PATH" not in job.env:
        found = shutil.which(program, path=search_path(sys.executable))
        missing = Check.failed("command", f"There is no {program} on PATH.", "Install it, or give its path.")
        yield Check.ok("command", f"{program} is {found}.") if found else missing
    yield from paths(job)
    yield from secret_folders(job, secrets)
    yield from registry_client(job)


def registry_client(job: MPIJob) -> Iterator[Check]:
    if job.register:
        module, extra = _REGISTRY_CLIENTS[job.register.kind]
        if find_spec(module):
            yield Check.ok("registry", f"The client for {job.register.to} is installed.")
        else:
            summary = f"register: The client for the kind {job.register.kind} is not installed."
            yield Check.failed("registry", summary, f"Install mpiflow with its `{extra}` extra.")


def site(job: MPIJob, home: Path) -> list[Check]:
    try:
        return [Check.failed("job", problem) for problem in read_site(home).with_timeout(job)[1]]
    except BadInput as error:
        return [Check.failed("site", str(error))]


def paths(job: MPIJob) -> Iterator[Check]:
    for key, source in job.sources.items():
        name = input_names.field(key)
        if "://" in source.uri:
            yield Check.not_checked(name, f"{source.uri} is read only when it is staged.")
        elif os.path.exists(source.uri):
            yield Check.ok(name, f"{source.uri} exists.")
        else:
            yield Check.failed(name, f"{name}: there is no file or folder {source.uri}.", "Correct the path.")


def secret_folders(job: MPIJob, secrets: Path) -> Iterator[Check]:
    names = [*job.secrets, *(source.secret for source in job.sources.values()), job.checkpoints.secret, job.secret]
    names.append(job.tracking.secret if job.tracking else None)
    names.append(job.register.secret if job.register else None)
    for name in filter(None, dict.fromkeys(names)):
        if (secrets / name).is_dir():
            yield Check.ok("secret", f"The secret {name} is in {secrets / name}.")
        else:
            summary = f"There is no folder {secrets / name} for the secret {name}, so only this process's environment"
            yield Check.warning("secret", f"{summary} is used.", "Make it, with one file for each key.")


def webhook(job: MPIJob, secrets: Path, env: Mapping[str, str]) -> Iterator[Check]:
    """Otherwise the only sign would be a message that never comes."""
    if job.webhook and (name := job.webhook.env) and not (env.get(name) or os.environ.get(name)):
        yield Check.warning("webhook", f"The webhook cannot be posted: {name} is not set.", "Set it to the URL.")
    if job.webhook and job.webhook.secret and not (folder := secrets / job.webhook.secret).is_dir():
        yield Check.warning(
            "webhook", f"The webhook cannot be posted: there is no {folder / 'url'}.", "Put the URL in it."
        )


def _mpirun(job: MPIJob) -> Check:
    try:
        if not (mpirun := find_mpirun(job)):
            return Check.ok("mpi", "There is no mpirun, so the ranks are started directly.")
        output = subprocess.run([mpirun, "--version"], capture_output=True, text=True, timeout=60, check=True).stdout
    except InvalidJob as error:
        return Check.failed("mpi", str(error))
    except (OSError, subprocess.SubprocessError) as error:
        return Check.failed("mpi", f"mpirun does not run: {error}", "Install the MPI again, or set MPIFLOW_MPIRUN.")
    first, second, *_ = (" ".join(line.split()) for line in (*output.splitlines(), "", ""))
    return Check.ok("mpi", f"{mpirun} is {f'MPICH, {second}' if first.startswith('HYDRA') else first}.")
