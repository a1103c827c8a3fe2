"""Airflow 2.11 to 3.3 behind one set of names, which are those of the newest.

A DAG that must run on Airflow 2 and 3 can import `DAG`, `Asset`, `task` and the like from here.
"""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow import __version__
from packaging.version import Version

VERSION = Version(__version__).release[:2]
IS_AIRFLOW_2 = VERSION < (3, 0)
HAS_NULL_XCOMS = VERSION != (3, 0)
HAS_TASK_STATE_STORE = HAS_TRIGGER_ON_KILL = VERSION >= (3, 3)

if TYPE_CHECKING or not IS_AIRFLOW_2:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import (
        DAG,
        Asset,
        AssetAlias,
        BaseOperator,
        BaseOperatorLink,
        BaseSensorOperator,
        Connection,
        Context,
        Param,
        PokeReturnValue,
        TaskGroup,
        Variable,
        XComArg,
        get_current_context,
        task,
    )
    from airflow.sdk.bases.xcom import BaseXCom
else:
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.decorators import task
    from airflow.models import DAG, BaseOperator, BaseOperatorLink, Connection, Param, Variable
    from airflow.models.xcom import BaseXCom
    from airflow.models.xcom_arg import XComArg
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import get_current_context
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue
    from airflow.utils.context import Context
    from airflow.utils.task_group import TaskGroup

if TYPE_CHECKING or VERSION >= (3, 1):
    from airflow.sdk import BaseHook
else:
    from airflow.hooks.base import BaseHook

if TYPE_CHECKING or VERSION >= (3, 2):
    from airflow.sdk import CronTriggerTimetable, exceptions
    from airflow.sdk.configuration import conf
else:
    from airflow import exceptions
    from airflow.configuration import conf
    from airflow.timetables.trigger import CronTriggerTimetable

__all__ = [
    "DAG",
    "Asset",
    "AssetAlias",
    "BaseHook",
    "BaseOperator",
    "BaseOperatorLink",
    "BaseSensorOperator",
    "BaseXCom",
    "Connection",
    "Context",
    "CronTriggerTimetable",
    "EmptyOperator",
    "Param",
    "PokeReturnValue",
    "TaskGroup",
    "Variable",
    "XComArg",
    "conf",
    "exceptions",
    "get_current_context",
    "task",
]

DEFERRAL_ERRORS = (
    exceptions.TaskDeferralError,
    getattr(exceptions, "TaskDeferralTimeout", exceptions.TaskDeferralError),
)


def asset_or_time_schedule(timetable: Any, assets: Any) -> Any:
    if TYPE_CHECKING or VERSION >= (3, 2):
        from airflow.sdk import AssetOrTimeSchedule
    elif IS_AIRFLOW_2:
        from airflow.timetables.datasets import DatasetOrTimeSchedule

        return DatasetOrTimeSchedule(timetable=timetable, datasets=assets)
    else:
        from airflow.timetables.assets import AssetOrTimeSchedule
    return AssetOrTimeSchedule(timetable=timetable, assets=assets)


def alias_extra(extra: dict[str, Any]) -> dict[str, Any]:
    """Older releases hash the values of an event that goes through an alias, and lose it if one is a dict or a list."""
    if VERSION >= (3, 2):
        return extra
    return {key: json.dumps(value) if isinstance(value, dict | list) else value for key, value in extra.items()}


def base_url() -> str:
    """The address of Airflow's UI, if the site has set one."""
    url = conf.get("webserver" if IS_AIRFLOW_2 else "api", "base_url", fallback="") or ""
    return "" if IS_AIRFLOW_2 and url == "http://localhost:8080" else url.rstrip("/")


def try_id(context: Context) -> str:
    """Stays the same when a try is deferred or rescheduled."""
    ti: Any = context["ti"]
    return f"{ti.get_dagrun().id}.{ti.try_number}" if IS_AIRFLOW_2 else str(ti.id)


def task_states(ti: Any, task_ids: list[str], map_index: int | None) -> list[tuple[str, str | None]]:
    """Tasks of the same DAG run, each with the state that the database has now."""
    if TYPE_CHECKING or not IS_AIRFLOW_2:
        # Airflow's other processes load this module for the links, and do not need the task runner.
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        states = RuntimeTaskInstance.get_task_states(
            dag_id=ti.dag_id, task_ids=task_ids, run_ids=[ti.run_id], map_index=map_index
        )
        return list(states.get(ti.run_id, {}).items())
    from airflow.models import TaskInstance
    from airflow.utils.session import create_session

    where = {"dag_id": ti.dag_id, "run_id": ti.run_id} | ({} if map_index is None else {"map_index": map_index})
    with create_session() as session:
        rows = session.query(TaskInstance.task_id, TaskInstance.state).filter_by(**where)
        return [tuple(row) for row in rows.filter(TaskInstance.task_id.in_(task_ids))]


def stored_xcom(key: str, address: dict[str, Any]) -> Any:
    """What `BaseXCom.set` stored, read from the database. In Airflow 3 only the API server can do that."""
    from airflow.models import xcom
    from airflow.utils.session import create_session

    model: Any = BaseXCom if IS_AIRFLOW_2 else xcom.XComModel
    with create_session() as session:
        row = session.query(model.value).filter_by(key=key, **address).first()
    return row and (BaseXCom.deserialize_value(row) if IS_AIRFLOW_2 else row.value)


def own_xcom(key: str, address: dict[str, Any]) -> Any:
    """The same, in a task or a trigger."""
    return stored_xcom(key, address) if IS_AIRFLOW_2 else BaseXCom.get_one(key=key, **address)


def add_success_callback(operator: Any, callback: Callable[[Context], None]) -> None:
    given = operator.on_success_callback or []  # Airflow 2 does not make it a list.
    operator.on_success_callback = [*(given if isinstance(given, list | tuple) else [given]), callback]
