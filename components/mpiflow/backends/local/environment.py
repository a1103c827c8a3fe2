"""The mpirun to use on this machine, and the environment that it and the ranks get."""

import os
import shutil
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from mpiflow.agent.checks import expects_mpirun
from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob, input_names
from mpiflow.launch.command import SECRET_PREFIX, plain_env, refers_to_secrets
from mpiflow.model.record import Record
from mpiflow_initializers import workspace

# The names for Open MPI 4 and 5. The caller's environment and the job's env override each of them.
MPI_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}
MAX_RANKS = 1024
_FOR_MPIRUN = ("OMPI_", "PRTE_", "PMIX_", "HYDRA_", "I_MPI_")


def search_path(python: str, inherited: Mapping[str, str] = os.environ) -> str:
    """The interpreter's own folder comes first, so `python` and `mpirun` belong together with no activation."""
    return os.pathsep.join([os.path.dirname(python), inherited.get("PATH", os.defpath)])


def find_mpirun(job: MPIJob) -> str:
    """Empty if there is none, and the ranks can do without."""
    chosen = os.environ.get("MPIFLOW_MPIRUN")
    found = shutil.which(chosen or "mpirun", path=search_path(sys.executable))
    if found:
        return os.path.abspath(found)
    if chosen:
        raise InvalidJob(f"MPIFLOW_MPIRUN names {chosen!r}, which is not a program. Correct it, or unset it.")
    if job.needs_mpi or expects_mpirun():
        raise InvalidJob("No mpirun was found. Install mpiflow with its `local` extra, or put an MPI on PATH.")
    return ""


def check_runnable(job: MPIJob) -> None:
    if job.manifest:
        raise InvalidJob(
            f"This is a Kubernetes manifest, and its {job.manifest['kind']} runs only on a cluster. Name a namespace, "
            "or make a job file of an MPIJob with `mpiflow convert`."
        )
    if job.tracking and not find_spec("mlflow"):
        raise InvalidJob("tracking: MLflow's client is not installed. Install mpiflow with its `mlflow` extra.")
    if job.world_size > (most := max(MAX_RANKS, 2 * (os.cpu_count() or 1))):
        raise InvalidJob(
            f"The job has {job.world_size:,} ranks, and one machine runs at most {most:,}. "
            "To try it here, add `--set workers=2`."
        )


def rank_environment(
    record: Record, root: Path, secrets: Path, inherited: Mapping[str, str] = os.environ
) -> dict[str, str]:
    job = record.job
    inputs = {name: str(root / staged.path) for name, staged in record.inputs.items()}
    values = {
        file.name: os.fsdecode(file.read_bytes()).removesuffix("\n")
        for name in job.secrets
        for file in (secrets / name).glob("*")
        if file.is_file() and file.name.isidentifier()
    }
    login = job.tracking.secret if job.tracking else None
    return {
        **MPI_DEFAULTS,
        "OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // job.world_size, 1)),
        "HOME": str(root / workspace.RUNS / record.id),  # Open MPI needs one, and a service may have none.
        **inherited,
        **{name: value for name, value in plain_env(job).items() if name.startswith(_FOR_MPIRUN)},
        **values,
        **({SECRET_PREFIX + name: value for name, value in values.items()} if refers_to_secrets(job) else {}),
        "PATH": search_path(record.context["python"], inherited),
        "MASTER_ADDR": "127.0.0.1",
        **input_names.variables(inputs | {"code": record.context["cwd"]}),
        **({"MPIFLOW_PACKAGES": str(root / record.packages.path)} if record.packages else {}),
        **({"MPIFLOW_TRACKING_SECRET": str(secrets / login)} if login else {}),
        "MPIFLOW_CHECKPOINTS": str(root / workspace.checkpoints(record.id)),
        "MPIFLOW_OUTPUT": str(root / workspace.output(record.id)),
    }
