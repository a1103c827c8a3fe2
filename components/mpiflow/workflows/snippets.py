"""A job as the code that runs it from a shell, Python, KFP and Airflow."""

import json
import shlex
from typing import Any

from mpiflow.job import MPIJob
from mpiflow.model.status import Data

_PYTHON = """\
from mpiflow import Client, MPIJob

job = MPIJob.from_dict({job})
run = Client.{client}.submit(job)
print(run.wait(on_log=print).metrics)
"""
_KFP = """\
from kfp import compiler, dsl
from mpiflow import MPIJob
from mpiflow.kfp import training_steps

job = MPIJob.from_dict({job})


@dsl.pipeline(name="{name}")
def pipeline():
    training_steps(job, {place})


compiler.Compiler().compile(pipeline, "{name}-pipeline.yaml")
"""
_AIRFLOW = """\
from airflow.sdk import DAG
from mpiflow import MPIJob
from mpiflow.airflow import training_steps

job = MPIJob.from_dict({job})

with DAG("{name}", default_args={place}):
    training_steps(job)
"""


class Snippets(Data, frozen=True):
    shell: str
    """For the job saved as NAME.yaml."""
    python: str
    kfp: str
    airflow: str


def snippets(job: MPIJob, namespace: str | None) -> Snippets:
    """With no namespace, the job runs locally."""
    fields = {"job": _literal(job.to_dict(), ""), "name": job.name}
    key, value = ("namespace", namespace) if namespace else ("backend", "local")
    return Snippets(
        shell=shlex.join(["mpiflow", "run", f"{job.name}.yaml", *(["-n", namespace] if namespace else ["--local"])]),
        python=_PYTHON.format(**fields, client=f"kubernetes({_literal(namespace)})" if namespace else "local()"),
        kfp=_KFP.format(**fields, place=f"{key}={_literal(value)}"),
        airflow=_AIRFLOW.format(**fields, place=_literal({key: value})),
    )


def _literal(value: Any, indent: str | None = None) -> str:
    """With an `indent`, each key is on a line of its own."""
    if isinstance(value, dict):
        pairs = [f"{_literal(key)}: {_literal(inner)}" for key, inner in value.items()]
        if indent is None:
            return f"{{{', '.join(pairs)}}}"
        return "".join(["{\n", *(f"{indent}    {pair},\n" for pair in pairs), indent, "}"])
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
