"""Removes uploaded code from etcd once no run needs it there: its runs are over or deleted, or were never made."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import CODE_UPLOAD, TRAINING_RUN, Object, name_of, uid_of
from mpiflow.backends.kubernetes.code_uploads import head_name
from mpiflow.backends.kubernetes.training_runs.status import is_settled, stored_record
from mpiflow.errors import MpiflowError
from mpiflow.job import parse_source
from mpiflow_initializers.staging.archive import UPLOAD

SWEEP_SECONDS = 60.0
GRACE_SECONDS = 300.0
"""How long a client has from the start of its upload until it has made its run."""

log = logging.getLogger("mpiflow")


class CodeSweep:
    """An upload's age is how long this process has seen it unchanged, so no client's clock counts."""

    def __init__(self, api: Api, scopes: Sequence[str], grace: float = GRACE_SECONDS) -> None:
        self._api, self._scopes, self._grace = api, scopes, grace
        self._first_seen: dict[str, dict[tuple[str, str], float]] = {}
        """By scope, and by each head's UID and resourceVersion."""
        self._users: dict[str, str] = {}
        """By a head's UID, a run that needed it. While it still does, the namespace's runs are not listed."""

    def run(self) -> None:
        """Never returns."""
        while True:
            for scope in self._scopes:
                with suppress(MpiflowError):  # The next sweep tries again.
                    self.sweep(scope)
            time.sleep(SWEEP_SECONDS)

    def sweep(self, scope: str) -> None:
        pages = self._api.in_namespace(scope).pages(CODE_UPLOAD, only_metadata=True)
        items = (item for page in pages for item in page["items"] or ())
        heads = {_version(item): item for item in items if not item["metadata"].get("ownerReferences")}
        now, known = time.monotonic(), self._first_seen.get(scope, {})
        self._first_seen[scope] = seen = {version: known.get(version, now) for version in heads}
        old = [head for version, head in heads.items() if now - seen[version] >= self._grace]
        for namespace in {head["metadata"]["namespace"] for head in old}:
            with suppress(MpiflowError):
                theirs = [head for head in old if head["metadata"]["namespace"] == namespace]
                self._remove_unneeded(self._api.in_namespace(namespace), theirs)

    def _remove_unneeded(self, api: Api, heads: list[Object]) -> None:
        if not (heads := [head for head in heads if not self._is_still_needed(api, head)]):
            return
        needed = {_needed_by(run): name_of(run) for page in api.pages(TRAINING_RUN) for run in page["items"]}
        for head in heads:
            uid, version = _version(head)
            if name_of(head) in needed:
                self._users[uid] = needed[name_of(head)]
            else:
                with suppress(MpiflowError):  # A client has just sent it again.
                    api.delete(CODE_UPLOAD, name_of(head), preconditions={"uid": uid, "resourceVersion": version})
                    log.info("%s/%s is deleted: no run needs it.", api.namespace, name_of(head))

    def _is_still_needed(self, api: Api, head: Object) -> bool:
        user = self._users.pop(uid_of(head), None)
        if user and (run := api.get(TRAINING_RUN, user)) and _needed_by(run) == name_of(head):
            self._users[uid_of(head)] = user
        return uid_of(head) in self._users


def _version(item: Object) -> tuple[str, str]:
    return uid_of(item), item["metadata"]["resourceVersion"]


def _needed_by(run: Object) -> str | None:
    """A retry of an ended run that has staged its code finds it in the workspace, where pruning keeps it."""
    code = run["spec"]["job"].get("code")
    if UPLOAD not in str(code):
        return None
    try:
        uri = parse_source(code).uri
    except MpiflowError:
        return None
    with suppress(MpiflowError):
        if is_settled(run) and (record := stored_record(run)) and "code" in record.inputs:
            return None
    return head_name(uri)
