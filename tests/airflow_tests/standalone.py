"""A live `airflow standalone` on loopback, and its REST API."""

import json
import os
import re
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from support.airflow_home import IS_AIRFLOW_2, NO_DATE
from support.waiting import until

TIMEOUT = 400

# The log servers bind every interface whatever the settings say, and standalone has no switch for them.
# The API server alone must give up on a database lock soon: see `Standalone.request`.
_WRAPPER = """#!/bin/sh
case $1 in
scheduler|triggerer) set -- "$@" --skip-serve-logs ;;
api-server) export AIRFLOW__DATABASE__SQL_ALCHEMY_CONN="sqlite:///$AIRFLOW_HOME/airflow.db?timeout=1" ;;
esac
exec {airflow} "$@"
"""


class Standalone:
    def __init__(self, home, mpiflow_home):
        self.home = home
        with closing(socket.create_server(("127.0.0.1", 0))) as probe:
            self.url = f"http://127.0.0.1:{probe.getsockname()[1]}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False, headers={"Connection": "close"})
        self._program = home / "bin/airflow"
        self._program.parent.mkdir(exist_ok=True)
        real = shlex.quote(str(Path(sys.executable).with_name("airflow")))
        self._program.write_text(_WRAPPER.format(airflow=real))
        self._program.chmod(0o755)
        settings = {
            "API__HOST": "127.0.0.1",
            "API__PORT": self.url.rpartition(":")[2],
            "API__BASE_URL": self.url,
            "API__WORKERS": "1",
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__PARALLELISM": "8",
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db?timeout=120",
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "86400",
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
            "DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "2",
            "SCHEDULER__USE_JOB_SCHEDULE": "false",
            "TRIGGERER__RUNNER_HEALTH_CHECK_THRESHOLD": "300",
            "WORKERS__EXECUTION_API_RETRIES": "20",
            "WORKERS__EXECUTION_API_RETRY_WAIT_MAX": "2",
            "WORKERS__MAX_FAILED_HEARTBEATS": "100",
            "WORKERS__EXECUTION_API_TIMEOUT": "120",
            "WORKERS__MIN_HEARTBEAT_INTERVAL": "3",
        }
        if IS_AIRFLOW_2:
            settings |= {
                "WEBSERVER__WEB_SERVER_HOST": "127.0.0.1",
                "WEBSERVER__WEB_SERVER_PORT": settings["API__PORT"],
                "WEBSERVER__BASE_URL": self.url,
                "WEBSERVER__WORKERS": "1",
                "WEBSERVER__WORKER_REFRESH_BATCH_SIZE": "0",
                "WEBSERVER__WEB_SERVER_MASTER_TIMEOUT": str(TIMEOUT),
                "WEBSERVER__WEB_SERVER_WORKER_TIMEOUT": str(TIMEOUT),
                "CORE__DAG_FILE_PROCESSOR_TIMEOUT": "300",
                "SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "86400",
                "SCHEDULER__JOB_HEARTBEAT_SEC": "3",
            }
            self.sql("pragma journal_mode = wal")
        self._env = os.environ | {f"AIRFLOW__{name}": value for name, value in settings.items()}
        self._env |= {"MPIFLOW_HOME": str(mpiflow_home), "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        self._started = []
        self._one_at_a_time = threading.Lock()

    def __enter__(self):
        self._start("standalone")
        try:
            until(self._log_in, "Airflow's API", timeout=TIMEOUT)
            parsed = "select count(*) = 2 from dag where dag_id in ('deferred', 'mpiflow_finetune')"
            until(lambda: self.sql(parsed)[0][0], "the DAGs", timeout=TIMEOUT)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        ours = self.processes()
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.wait()
        self.http.close()

    def processes(self):
        found = []
        for started in self._started:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(started.pid)
                found += [root, *root.children(recursive=True)]
        return found

    def stop_triggerer(self):
        def is_triggerer(process):
            with suppress(psutil.NoSuchProcess):
                return process.cmdline()[-2:] == ["triggerer", "--skip-serve-logs"]

        triggerer = next(filter(is_triggerer, self.processes()))
        triggerer.send_signal(signal.SIGTERM)
        until(lambda: not is_triggerer(triggerer), "the triggerer to stop", timeout=TIMEOUT)

    def start_triggerer(self):
        self._start("triggerer")

    def request(self, method, path, **body):
        """On SQLite, the API's audit log can wait for a lock that its own event loop must release. It then gives 500
        before the request has had any effect, so requests go one at a time, and are repeated.
        """
        with self._one_at_a_time:
            for _ in range(60):
                response = self.http.request(method, f"/api/v{1 if IS_AIRFLOW_2 else 2}{path}", json=body or None)
                if response.status_code != 500:
                    break
        return response

    def api(self, method, path, **body):
        response = self.request(method, path, **body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def trigger(self, dag_id, run_id=None, **conf):
        run_id = run_id or f"Test_{uuid.uuid4().hex[:8]}:+"
        self.sql("update dag set is_paused = 0 where dag_id = ?", dag_id)
        self.api("POST", f"/dags/{dag_id}/dagRuns", dag_run_id=run_id, conf=conf, **NO_DATE)
        return Task(self, dag_id, run_id)

    def sql(self, statement, *values):
        assert not self.http.is_closed, "Airflow has been stopped."
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database, database:
            return database.execute(statement, values).fetchall()

    def _start(self, command):
        with (self.home / f"{command}.log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._started.append(
                subprocess.Popen([self._program, command], env=self._env, start_new_session=True, **streams)
            )

    def _log_in(self):
        assert self._started[0].poll() is None, (self.home / "standalone.log").read_text()
        with suppress(httpx.TransportError):
            if IS_AIRFLOW_2:
                form = {"csrf_token": re.search(r'csrf_token"[^>]* value="(.*?)"', self.http.get("/login/").text)[1]}
                form |= {"username": "admin", "password": (self.home / "standalone_admin_password.txt").read_text()}
                return self.http.post("/login/", data=form).is_redirect
            self.http.headers["Authorization"] = f"Bearer {self.http.get('/auth/token').json()['access_token']}"
            return True


class Task:
    """The task `train` of one DAG run. It polls the database, to keep the load off the API server."""

    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.run_path = f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"
        self.path = f"{self.run_path}/taskInstances/train"

    def column(self, name, table="task_instance", condition="1"):
        where = f"dag_id = ? and run_id = ? and task_id = 'train' and {condition}"
        rows = self.airflow.sql(f"select {name} from {table} where {where}", self.dag_id, self.run_id)
        return rows[0][0] if rows else None

    def xcom(self, key="return_value"):
        return json.loads(self.column("cast(value as text)", "xcom", f"key = '{key}'") or "null")

    def leaves_its_worker(self, try_number=1):
        """Waits until the scheduler has seen the try's process exit. If the task is queued again before that, as after
        a short deferral, Airflow takes that exit for the new process's, and fails the try.
        """
        run = re.escape(self.run_id)
        seen = re.compile(rf"TaskInstance Finished: .* run_id={run}, .* try_number={try_number},")
        log = self.airflow.home / "standalone.log"
        until(lambda: seen.search(log.read_text()) or time.sleep(0.5), "the worker to exit", timeout=TIMEOUT)

    def reaches(self, state, try_number=1):
        def reached():
            now = self.column("state || ' ' || try_number") or " 0"
            assert int(now.split()[-1]) <= try_number, f"Try {try_number} is over:\n" + "\n".join(self.log(try_number))
            ended_otherwise = now in {f"{end} {try_number}" for end in {"success", "failed"} - {state}}
            assert not ended_otherwise, f"The task is {now}, not {state}:\n" + "\n".join(self.log(try_number))
            return now == f"{state} {try_number}"

        until(reached, f"{self.dag_id} to be {state} in try {try_number}", timeout=TIMEOUT)

    def log(self, try_number=1):
        """The messages of the task and of its triggers."""
        assert not self.airflow.http.is_closed, "Airflow has been stopped."
        folder = self.airflow.home / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id=train"
        files = sorted(folder.glob(f"attempt={try_number}.log*"))
        lines = [line for file in files for line in file.read_text().split("\n")[:-1]]
        if IS_AIRFLOW_2:
            return [re.sub(r"^\[.*?\] \{.*?\} \w+ - ", "", line) for line in lines]
        records = list(map(json.loads, lines))
        errors = [error["exc_value"] for record in records for error in record.get("error_detail") or ()]
        return [str(record.get("event")) for record in records] + errors

    def logs(self, line, try_number=1):
        until(lambda: line in self.log(try_number), f"{line!r} in the log of {self.dag_id}", timeout=TIMEOUT)

    def mark(self, state):
        self.airflow.api("PATCH", self.path, new_state=state, **({"dry_run": False} if IS_AIRFLOW_2 else {}))

    def links(self):
        links = self.airflow.api("GET", f"{self.path}/links")
        return links.get("extra_links", links)

    def dag_run_ends(self):
        ended = "select state in ('success', 'failed') from dag_run where dag_id = ? and run_id = ?"
        until(lambda: self.airflow.sql(ended, self.dag_id, self.run_id)[0][0], "the DAG run to end", timeout=TIMEOUT)

    def clear(self):
        """A clear that lands while the scheduler is marking the DAG run as over is lost, and the task never runs."""
        if self.column("state") in ("success", "failed"):
            self.dag_run_ends()
        body = {"dag_run_id": self.run_id, "task_ids": ["train"], "dry_run": False, "only_failed": False}
        self.airflow.api("POST", f"/dags/{self.dag_id}/clearTaskInstances", reset_dag_runs=True, **body)

    def signal(self, number):
        pid = self.column("pid")
        next(process for process in self.airflow.processes() if process.pid == pid).send_signal(number)
