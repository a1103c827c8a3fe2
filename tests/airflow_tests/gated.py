"""A job that runs until a test lets it end."""

from pathlib import Path

import psutil

from mpiflow import MPIJob

_SCRIPT = """\
echo $$ >> "$GATE/starts"
echo before the gate
until [ -e "$GATE/open" ]; do sleep 1; done
echo after the gate
exit "$(cat "$GATE/open")"
"""


class Gated:
    def __init__(self, folder: Path):
        self.folder = folder
        self.file = folder / "job.yaml"
        self.job = MPIJob(name="gated", command=["sh", "-c", _SCRIPT], env={"GATE": str(folder)}, grace_period="2s")
        self.edit()

    def edit(self, **fields):
        self.job = self.job.merged(fields)
        self.file.write_text(self.job.to_yaml())

    def open(self, exit_code=0):
        (self.folder / "opening").write_text(str(exit_code))
        (self.folder / "opening").rename(self.folder / "open")

    def close(self):
        (self.folder / "open").unlink()

    @property
    def starts(self):
        """The pid of each rank that has ever started."""
        file = self.folder / "starts"
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []

    @property
    def alive(self):
        def is_alive(pid):
            try:
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        return list(filter(is_alive, self.starts))
