"""Seed a mirror for a disconnected site. Run it where the sources can be reached.

Each source is a task of its own. Running it again copies only what has changed.
"""

from mpiflow.airflow import BACKEND_FROM_FORM, MirrorOperator, backend_params
from mpiflow.airflow.compat import DAG, Param, get_current_context, task

OPTIONAL_TEXT = ["string", "null"]

with DAG(
    "mpiflow_seed_mirror",
    description="Copy models and data sets to a mirror for a disconnected site.",
    doc_md=__doc__,
    tags=["mpiflow"],
    schedule=None,
    params={
        **backend_params("local"),
        "sources": Param(
            type="array", title="Sources", description="One hf://, s3:// or https:// URI on each line.", minItems=1
        ),
        "to": Param(type="string", title="Mirror", description="An s3:// URI or a folder.", minLength=1),
        "secret": Param(None, "The Secret with the credentials for both ends.", type=OPTIONAL_TEXT, title="Secret"),
    },
    default_args={**BACKEND_FROM_FORM, "retries": 2},
):

    @task
    def list_sources() -> list[str]:
        return list(dict.fromkeys(line.strip() for line in get_current_context()["params"]["sources"] if line.strip()))

    MirrorOperator.partial(
        task_id="mirror",
        to="{{ params.to }}",
        secret="{{ params.secret or '' }}",
        map_index_template="{{ task.sources }}",
        max_active_tis_per_dagrun=4,
    ).expand(sources=list_sources())
