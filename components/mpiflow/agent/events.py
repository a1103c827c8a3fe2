"""The lines that the agent and the ranks' wrappers put in a run's log, beside the ranks' own output.

    [mpiflow] launch restarts=1                       the ranks are about to start; the run's restarts so far
    [mpiflow] skipped -- step-50: it is cut short     a newer checkpoint that cannot be used
    [mpiflow] resume checkpoint=step-40 saved=1.7e9   what this start resumes from, if anything, and when that was saved
    [mpiflow] start rank=3 size=8 host=worker-1       a rank's wrapper is running
    [mpiflow] exit rank=3 code=1                      its command ended; above 128 means a signal
    [mpiflow] stopping                                ranks are being told to stop, so later exits are not the cause
    [mpiflow] fault kind=rdma-missing worker=1 -- no device in /dev/infiniband
    [mpiflow] fault kind=hang rank=3 hung=600 -- ...  the ranks had made no progress for that many seconds
    [mpiflow] warning -- ...                          for the run's status
    [mpiflow] idle gpus=7 -- ...                      so many GPUs have long been unused; 0 once they work again
    [mpiflow] restart number=2 kind=killed rank=3 worker=1 wait=5 -- rank 3 was killed by SIGKILL
    [mpiflow] note -- warning: Uploads to the ...     from the run's record, and not from a wrapper
    [mpiflow] end outcome=failed code=1 saved=1.7e9   the outcome, mpirun's exit code, and the newest checkpoint's time

A `restart` is one within the attempt, and counts once a `launch` has its number. Times are seconds since the epoch.
A fault's `kind` is a diagnosis kind. These lines carry no rank, so a rank's output is never mistaken for one.
"""

from typing import NamedTuple

PREFIX = "[mpiflow] "


class Event(NamedTuple):
    name: str
    fields: dict[str, str]
    message: str = ""

    def number(self, field: str) -> int | None:
        value = self.fields.get(field, "")
        return int(value) if value.isdecimal() else None


def read_event(text: str) -> Event | None:
    if not text.startswith(PREFIX):
        return None
    head, _, message = text.removeprefix(PREFIX).partition(" -- ")
    name, *pairs = head.split(" ")
    return Event(name, dict(pair.partition("=")[::2] for pair in pairs), message)
