"""The errors that mpiflow raises. Each message names the cause and the next step."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from mpiflow_initializers.errors import BadInput as BadInput
from mpiflow_initializers.errors import MpiflowError as MpiflowError
from mpiflow_initializers.errors import Problem as Problem

if TYPE_CHECKING:
    from mpiflow.model.status import Diagnosis, RunStatus


class InvalidJob(BadInput):
    """The job cannot run as it is written. It has at least one problem."""

    code = "invalid-job"

    def __init__(self, message: str, *, problems: Iterable[Problem] = ()) -> None:
        super().__init__(message, problems=tuple(problems) or [Problem("", message)])


class NotPermitted(InvalidJob):
    """This account may not submit the job."""

    code = "forbidden"


class KeyConflict(BadInput):
    """The key already belongs to a run of a different job."""

    code = "key-conflict"


class RunNotFound(BadInput):
    """No run has this name."""

    code = "run-not-found"


class ReadOnly(BadInput):
    """This account may read the run, but not change it."""

    code = "read-only"


class Conflict(MpiflowError):
    """Another process changed the record first. Load it again and repeat the step."""

    code = "conflict"


class RunChanged(MpiflowError):
    """A run is no longer as it was when it was selected, so it was left alone."""

    code = "run-changed"


class Unavailable(MpiflowError):
    """The backend did not answer. A waiting client backs off and tries again."""

    code = "unavailable"


class NoController(MpiflowError):
    """No controller is alive to drive the namespace's runs."""

    code = "no-controller"


class LaterRelease(MpiflowError):
    """A later release of mpiflow wrote the run, and this one does not understand enough of it."""

    code = "later-release"


class NotRunning(MpiflowError):
    """The run has no ranks to look into just now."""

    code = "not-running"


class WaitTimeout(MpiflowError, TimeoutError):
    """The caller's time to wait ran out. The run goes on."""

    code = "wait-timeout"


class JobFailed(MpiflowError):
    """The run ended without success."""

    code = "job-failed"

    def __init__(self, message: str, status: "RunStatus", diagnosis: "Diagnosis") -> None:
        super().__init__(message, status, diagnosis)  # All three, so that the error survives pickling.
        self.status = status
        self.diagnosis = diagnosis

    def __str__(self) -> str:
        return str(self.args[0])


class JobCancelled(JobFailed):
    """The run was cancelled."""

    code = "job-cancelled"
