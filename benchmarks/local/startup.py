"""How long `mpiflow --help` and `mpiflow status` take."""

import json
import subprocess

from commands import compare, importing
from ways import BIN, mpiflow, scratch


def measure(options):
    with scratch() as folder:
        command, env = mpiflow(folder, ["true"], 1)
        name = json.loads(subprocess.run([*command, "-o", "json"], env=env, check=True, capture_output=True).stdout)[
            "run"
        ]
        commands = {
            "`mpiflow --help`": [BIN / "mpiflow", "--help"],
            "`mpiflow status RUN`": [BIN / "mpiflow", "status", name, "--local"],
        }
        compare(commands, {"Importing typer and pydantic": importing("typer")}, env)
