"""Which of mpirun's settings and the worker's a rank gets."""

import os
import subprocess

import pytest

from mpiflow import MPIJob
from mpiflow.launch.command import rank_files


@pytest.mark.parametrize(
    ("name", "from_mpirun", "on_the_worker", "wanted"),
    [
        ("OMPI_MCA_pml", "ob1", "ucx", "ob1"),
        ("OMPI_MCA_odd", "a 'b' $(c)\nOMPI_MCA_d=", "ucx", "a 'b' $(c)\nOMPI_MCA_d="),
        ("NVIDIA_VISIBLE_DEVICES", "void", "GPU-1", "GPU-1"),
        ("UCX_TLS", "^sm", "^tcp", "^tcp,sm"),
        ("UCX_TLS", "^sm", "rc,self", "rc,self"),
    ],
)
def test_mpiruns_flags_win_and_the_launchers_environment_does_not(tmp_path, name, from_mpirun, on_the_worker, wanted):
    for file, text in rank_files(MPIJob(name="job", command=["printenv", name])).items():
        (tmp_path / file).write_text(text)
    (tmp_path / "env").write_text(f"export {name}={on_the_worker}\n")
    os.mkfifo(tmp_path / "0.out")

    with open(os.open(tmp_path / "0.out", os.O_RDONLY | os.O_NONBLOCK)) as output:
        subprocess.run(["sh", tmp_path / "rank.sh"], env={"PATH": os.defpath, name: from_mpirun}, check=True)

        assert output.read() == f"{wanted}\n"
