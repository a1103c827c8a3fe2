"""What a KFP server knows about the running step: which try it is, and whether its pipeline run was terminated."""

import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from mpiflow.errors import MpiflowError
from mpiflow.job.patches import dig
from mpiflow.kfp.runtime import log, on_server

if TYPE_CHECKING:
    from mpiflow.backends.kubernetes.api.informer import Informer

RETRIES_VARIABLE = "MPIFLOW_KFP_RETRIES"
_CHECK_SECONDS = 0.1


class StepPod:
    """Under kfp.local there is no pod, so no try has a number and no pipeline run is terminated."""

    def __init__(self) -> None:
        index = os.environ.get("KFP_RETRY_INDEX", "")
        self.try_number = int(index) if index.isdecimal() else None
        """Counts from 0."""
        self._workflow: Informer | None = None
        if on_server():
            try:
                self._watch_workflow()
            except MpiflowError as error:
                log(f"If this pipeline run is terminated, its job may go on until the lease ends. {error}")

    def will_be_retried(self) -> bool:
        retries = os.environ.get(RETRIES_VARIABLE, "")
        if self.try_number is None or (retries.isdecimal() and self.try_number >= int(retries)):
            return False
        return not self.is_terminated()

    def is_terminated(self) -> bool:
        """Whether the pipeline run is known to be."""
        return self._is_terminated() or self._is_terminated(fresh=True)

    @contextmanager
    def watch_for_termination(self) -> Iterator[None]:
        """Sends this process SIGTERM as soon as the Workflow is terminated. Argo's own leaves under a second to act."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_CHECK_SECONDS):
                if self._is_terminated():
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                    return

        if self._workflow:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch_workflow(self) -> None:
        from mpiflow.backends.kubernetes.api.client import Api
        from mpiflow.backends.kubernetes.api.connection import connect
        from mpiflow.backends.kubernetes.api.informer import Informer
        from mpiflow.backends.kubernetes.api.objects import POD, Kind

        api = Api(connect(None, None, None, None))
        metadata = dig(api.get(POD, os.environ["KFP_POD_NAME"]), "metadata")
        # Servers from before March 2026 set no KFP_RETRY_INDEX. Argo names each try like `executor(2)`.
        numbered = re.search(r"\((\d+)\)$", dig(metadata, "annotations", "workflows.argoproj.io/node-name") or "")
        if self.try_number is None and numbered:
            self.try_number = int(numbered[1])
        if name := dig(metadata, "labels", "workflows.argoproj.io/workflow"):
            kind = Kind("argoproj.io/v1alpha1", "Workflow", "workflows")
            workflow = Informer(api, kind, fieldSelector=f"metadata.name={name}")
            workflow.items()
            self._workflow = workflow

    def _is_terminated(self, *, fresh: bool = False) -> bool:
        """KFP terminates by setting the deadline to 0, and Argo's own tools by `shutdown`."""
        with suppress(MpiflowError):
            for workflow in self._workflow.items(fresh=fresh) if self._workflow else ():
                return bool(workflow["spec"].get("activeDeadlineSeconds") == 0 or workflow["spec"].get("shutdown"))
        return False
