"""Creates a TrainingRun for each run that release 0.1.0 stored as a ConfigMap. Its worker does the rest."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from mpiflow.backends.kubernetes import migration
from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import CONFIG_MAP, TRAINING_RUN, Object, created, dig, name_of, version_of
from mpiflow.backends.kubernetes.training_runs import store
from mpiflow.backends.kubernetes.training_runs.status import is_settled, stored_record
from mpiflow.controller.election import Election
from mpiflow.errors import BadInput, Conflict, MpiflowError
from mpiflow.model.record import Record

IDLE_SECONDS = 300
BUSY_SECONDS = 5
BATCH = 16
"""How many finished runs are migrated at once. Each has a thread until it is settled."""
BATCH_SECONDS = 30
REFUSAL_SHOWN = timedelta(seconds=10)
"""How long a refused TrainingRun keeps an old run's name, so that its client reads why."""

log = logging.getLogger("mpiflow")


class _Old(NamedTuple):
    finished: str
    """A time, or empty for a live run."""
    namespace: str
    name: str
    version: int


class MigrationSweep:
    def __init__(self, api: Api, scopes: Sequence[str], election: Election) -> None:
        self._api, self._scopes, self._election = api, scopes, election
        self._left_alone: set[_Old] = set()
        self._logged: set[str] = set()

    def run(self) -> None:
        """Never returns."""
        while True:
            busy = True
            try:
                busy = not self._election.leading or self._sweep()
            except MpiflowError as error:
                self._log_once(f"Runs stored as ConfigMaps cannot be migrated yet. {error}")
            time.sleep(BUSY_SECONDS if busy else IDLE_SECONDS)

    def _sweep(self) -> bool:
        """False if there was nothing to do. Live runs go first, and then the most recently finished."""
        found = sorted({old for scope in self._scopes for old in self._list(scope)} - self._left_alone, reverse=True)
        live, finished = [old for old in found if not old.finished], [old for old in found if old.finished]
        for old in live:
            self._start(old)
        for at in range(0, len(finished), BATCH):
            started = [old for old in finished[at : at + BATCH] if self._start(old)]
            if not self._election.leading or len(self._unsettled(started)) == BATCH:
                break
            live = [old for old in live if self._start(old)]
        return bool(found)

    def _list(self, scope: str) -> list[_Old]:
        found = []
        with suppress(Forbidden):  # The admin has removed the migration's role.
            api, selector = self._api.in_namespace(scope), f"{migration.HOLDS_LABEL}=record"
            for page in api.pages(CONFIG_MAP, only_metadata=True, labelSelector=selector):
                for item in page["items"] or ():
                    finished = dig(item, "metadata", "annotations", "mpiflow.dev/finished") or ""
                    found.append(_Old(finished, item["metadata"]["namespace"], name_of(item), version_of(item)))
        return found

    def _start(self, old: _Old) -> bool:
        """True if the run is still to be migrated, and can be."""
        api = self._api.in_namespace(old.namespace)
        try:
            if not (config_map := migration.find(api, old.name)):
                return False
            record = migration.parse(config_map)
            if item := api.get(TRAINING_RUN, old.name):
                return self._resume(api, record, item)
            with suppress(Conflict):
                store.create(api, migration.render(record, old.namespace))
            return True
        except MpiflowError as error:
            if isinstance(error, BadInput) and not isinstance(error, Forbidden):
                self._left_alone.add(old)
            self._log_once(f"{old.namespace}/{old.name}: its ConfigMap is not migrated. {error}")
            return False

    def _resume(self, api: Api, record: Record, item: Object) -> bool:
        if (stored := stored_record(item)) is None:
            return True
        if stored.created == record.created:  # A controller died after saving it.
            migration.finish(api, stored)
            return False
        if stored.accepted or "key" not in item["spec"]:
            raise BadInput("Another run has its name. Delete one of the two, and restart the controller.")
        if api.now() - created(item) > REFUSAL_SHOWN:
            actions.delete_exactly(api, TRAINING_RUN, item)
        return True

    def _unsettled(self, runs: list[_Old]) -> list[_Old]:
        """Waits for these runs, and gives those that take too long."""

        def is_unsettled(old: _Old) -> bool:
            item = self._api.in_namespace(old.namespace).get(TRAINING_RUN, old.name)
            return item is not None and not is_settled(item)

        deadline = time.monotonic() + BATCH_SECONDS
        while runs and time.monotonic() < deadline:
            if is_unsettled(runs[0]):
                time.sleep(0.2)
            else:
                runs = runs[1:]
        return list(filter(is_unsettled, runs))

    def _log_once(self, text: str) -> None:
        if text not in self._logged:
            self._logged.add(text)
            log.warning("%s", text)
