"""The errors that mpiflow raises. Each message names the cause and the next step."""

from typing import TYPE_CHECKING

from mpiflow_initializers.errors import BadInput as BadInput
from mpiflow_initializers.errors import MpiflowError as MpiflowError

if TYPE_CHECKING:
    from mpiflow.model.status import Diagnosis, RunStatus


class InvalidJob(BadInput):
    """The job cannot run as it is written."""


class KeyConflict(BadInput):
    """The key already belongs to a run of a different job."""


class RunNotFound(BadInput):
    """No run has this name."""


class ReadOnly(BadInput):
    """This account may read the run, but not change it."""


class Conflict(MpiflowError):
    """Another process changed the record first. Load it again and repeat the step."""


class Unavailable(MpiflowError):
    """The backend did not answer. A waiting client backs off and tries again."""


class NoController(MpiflowError):
    """No controller is alive to drive the namespace's runs."""


class WaitTimeout(MpiflowError, TimeoutError):
    """The caller's time to wait ran out. The run goes on."""


class JobFailed(MpiflowError):
    """The run ended without success."""

    def __init__(self, message: str, status: "RunStatus", diagnosis: "Diagnosis") -> None:
        super().__init__(message, status, diagnosis)  # All three, so that the error survives pickling.
        self.status = status
        self.diagnosis = diagnosis

    def __str__(self) -> str:
        return str(self.args[0])


class JobCancelled(JobFailed):
    """The run was cancelled."""
