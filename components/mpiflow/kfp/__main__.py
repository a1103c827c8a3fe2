"""Writes the components as YAML, for pipelines that are built without mpiflow: `python -m mpiflow.kfp FOLDER`."""

import argparse
import copy
import inspect
from collections import namedtuple
from pathlib import Path
from typing import Any

from kfp import compiler
from kfp.dsl import graph_component, structures

from mpiflow.kfp import components
from mpiflow.kfp.authoring import STEP_IMAGE, Step


def as_pipeline(step: Step) -> Any:
    """Wraps the step in a pipeline of one task.

    KFP drops the caching and retry settings of a plain component file, but keeps those inside a pipeline. It cannot
    forward an omitted artifact, so optional artifact inputs are removed.
    """
    spec = copy.deepcopy(step.component_spec)
    spec.name = f"mpiflow-{spec.name}"
    spec.implementation = structures.Implementation()
    spec.inputs = {
        name: each for name, each in spec.inputs.items() if not (each.optional and each.type.startswith("system."))
    }
    spec.inputs.pop("pipeline_run", None)  # The task fills it in.
    spec.inputs["step_image"] = structures.InputSpec(
        "String", default=STEP_IMAGE, optional=True, description="The image that the step runs in."
    )

    def one_task(*values: Any) -> Any:
        outputs = step(**dict(zip(spec.inputs, values, strict=True))).outputs
        return namedtuple("Outputs", outputs)(**outputs)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in spec.inputs]
    one_task.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return graph_component.GraphComponent(spec, one_task)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mpiflow.kfp", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, step in vars(components).items():
        if isinstance(step, Step):
            compiler.Compiler().compile(as_pipeline(step), str(folder / f"{name}.yaml"))


if __name__ == "__main__":
    main()
