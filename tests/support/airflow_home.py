"""A private Airflow for a test session. Airflow reads its settings on import, so call `configure` before that."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSION = tuple(map(int, version("apache-airflow").split(".")[:2]))
IS_AIRFLOW_2 = VERSION < (3, 0)
NO_DATE = {} if IS_AIRFLOW_2 else {"logical_date": None}
_FOLDERS = {"shipped": ROOT / "dags", "scenarios": ROOT / "tests/airflow_tests/dags"}


def configure():
    home = Path(tempfile.mkdtemp(prefix="mpiflow-airflow-"))
    if not os.environ.get("MPIFLOW_TEST_KEEP"):
        atexit.register(shutil.rmtree, home, ignore_errors=True)
    bundle = "airflow.dag_processing.bundles.local.LocalDagBundle"
    bundles = [{"name": name, "classpath": bundle, "kwargs": {"path": str(path)}} for name, path in _FOLDERS.items()]
    for name in [name for name in os.environ if name.startswith("AIRFLOW_")]:
        del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="300",
        AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST=json.dumps(bundles),
        AIRFLOW__MPIFLOW__DASHBOARD_URL="https://dashboards.invalid/{run}",
        AWS_EC2_METADATA_DISABLED="true",
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )
    if IS_AIRFLOW_2:  # It has one folder of DAGs, and would otherwise run one task at a time on SQLite.
        (home / "dags").mkdir()
        for name, path in _FOLDERS.items():
            (home / "dags" / name).symlink_to(path)
        os.environ["_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK"] = "1"
        os.environ["AIRFLOW__CORE__EXECUTOR"] = "LocalExecutor"
    return home


class DagResult:
    """A finished DAG run, as Airflow's database has it."""

    def __init__(self, dag_run):
        self.dag_run = dag_run
        self.state = dag_run.state

    @property
    def tasks(self):
        return {ti.task_id: ti for ti in self.dag_run.get_task_instances()}

    @property
    def states(self):
        return {task_id: ti.state for task_id, ti in self.tasks.items()}

    def xcom(self, task_id, key="return_value", map_index=-1):
        from mpiflow.airflow.compat import stored_xcom

        where = {"dag_id": self.dag_run.dag_id, "run_id": self.dag_run.run_id, "map_index": map_index}
        return stored_xcom(key, {"task_id": task_id, **where})

    def asset_events(self, task_id):
        """Each event that the task made, as its asset's URI and its extra."""
        from airflow.utils.session import create_session

        if IS_AIRFLOW_2:
            from airflow.models.dataset import DatasetEvent as AssetEvent
        else:
            from airflow.models.asset import AssetEvent

        where = {"source_dag_id": self.dag_run.dag_id, "source_run_id": self.dag_run.run_id}
        with create_session() as session:
            events = session.query(AssetEvent).filter_by(source_task_id=task_id, **where)
            return {event.uri: event.extra for event in events}


def _forget_triggerers():
    """Airflow 2 leaves a deferred task to a triggerer whose heartbeat is recent, though a test has ended it."""
    from airflow.jobs.job import Job
    from airflow.utils.session import create_session

    with create_session() as session:
        session.query(Job).filter_by(job_type="TriggererJob").delete()


class Dags:
    """Runs DAGs in this process, as `airflow dags test` does."""

    def __init__(self):
        from airflow.utils import db

        if VERSION >= (3, 2):
            from airflow.dag_processing.dagbag import DagBag
        else:
            from airflow.models.dagbag import DagBag

        db.initdb()
        if VERSION == (3, 0):  # Its `dag.test` does not store the DAG.
            subprocess.run(["airflow", "dags", "reserialize"], check=True)
        self.by_id = {}
        for folder in _FOLDERS.values():
            bag = DagBag(folder)
            assert not bag.import_errors
            if IS_AIRFLOW_2:
                bag.sync_to_db()
            self.by_id |= bag.dags

    def run(self, dag_id, **conf):
        if IS_AIRFLOW_2:
            _forget_triggerers()
        dag = self.by_id[dag_id]
        params = [owner.params.get_param(name) for owner in (dag, *dag.tasks) for name in owner.params or ()]
        defaults = [(param, param.value) for param in params]
        try:
            return DagResult(dag.test(run_conf=conf, **NO_DATE))
        finally:
            for param, default in defaults:  # A run in this process writes its values over them.
                param.value = default
