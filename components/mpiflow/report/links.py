"""Links from a run back to the pipeline run or the DAG run that started it."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

_AIRFLOW_REPORT = re.compile(r"(https?://[^\s?#]+)/mpiflow/report\?\S*")


def links_of(origin: Mapping[str, str], namespace: str, kfp_run_url: str | None) -> Iterator[tuple[str, str]]:
    """Labels and URLs. Airflow's address comes with the run. A KFP step does not know its server's."""
    safe = {key: quote(value, safe="") for key, value in origin.items()}
    if kfp_run_url and "pipeline_run" in origin:
        url = kfp_run_url.replace("{namespace}", namespace).replace("{id}", safe["pipeline_run"])
        yield "Pipeline run", url
    if (airflow := _AIRFLOW_REPORT.fullmatch(origin.get("report", ""))) and {"dag", "dag_run", "task"} <= safe.keys():
        mapped = f"/mapped/{safe['map_index']}" if "map_index" in safe else ""
        url = f"{airflow[1]}/dags/{safe['dag']}/runs/{safe['dag_run']}/tasks/{safe['task']}{mapped}"
        yield f"Airflow task {origin['dag']}.{origin['task']}", url
