"""Runs pipelines with kfp.local, and single tasks the way a KFP server's launcher starts them."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from kfp import components, local

REPOSITORY = Path(__file__).parents[2]


def compiled_pipeline(name):
    return components.load_component_from_file(str(REPOSITORY / "pipelines" / "compiled" / f"{name}.yaml"))


def use_local_runner(folder):
    """With caching on, as it is on a server."""
    runner = local.SubprocessRunner(use_venv=False)
    local.init(runner, pipeline_root=str(folder / "kfp"), enable_caching=True)


def task_command(component, outputs, **inputs):
    """The component's container command, with its inputs and the folder for its outputs filled in."""
    spec = component.component_spec
    defaults = {name: each.default for name, each in spec.inputs.items() if each.default is not None}
    artifacts = {
        name: {"artifacts": [{"uri": f"{outputs}/{name}", "type": {"schemaTitle": each.type.split("@")[0]}}]}
        for name, each in spec.outputs.items()
        if each.type.startswith("system.")
    }
    executor_input = {
        "inputs": {"parameterValues": defaults | inputs},
        "outputs": {"artifacts": artifacts, "outputFile": f"{outputs}/result.json"},
    }
    container = spec.implementation.container
    return [part.replace("{{$}}", json.dumps(executor_input)) for part in container.command + container.args]


class Try:
    """One try of a task, in a process group of its own. `number` is set only for a task that has retries."""

    def __init__(self, component, outputs, number=None, **inputs):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        if number is not None:
            env["KFP_RETRY_INDEX"] = str(number)
        self.outputs = outputs
        self.process = subprocess.Popen(
            task_command(component, outputs, **inputs),
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def read_until(self, text):
        seen = []
        for line in self.process.stdout:
            seen.append(line)
            if text in line:
                return
        raise AssertionError(f"The step ended without printing {text!r}:\n{''.join(seen)}")

    def end(self, by=None):
        """The exit code, and the rest of the log."""
        if by:
            os.killpg(self.process.pid, by)
        log = self.process.stdout.read()
        return self.process.wait(), log

    def result(self):
        return json.loads((self.outputs / "result.json").read_text())["parameterValues"]

    def close(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()
