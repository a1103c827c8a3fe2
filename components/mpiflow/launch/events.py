"""The lines that mpiflow's wrappers put in a run's log, beside the ranks' own output.

    [mpiflow] launch                                  mpirun is about to start; again after each preemption
    [mpiflow] skipped -- step-50: it is cut short     a newer checkpoint that cannot be used
    [mpiflow] resume checkpoint=step-40               what this start resumes from; the value may be empty
    [mpiflow] start rank=3 size=8 host=worker-1       a rank's wrapper is running
    [mpiflow] exit rank=3 code=1                      its command ended; above 128 means a signal
    [mpiflow] stopping                                ranks are being told to stop, so later exits are not the cause
    [mpiflow] fault kind=rdma-missing worker=1 -- no device in /dev/infiniband
    [mpiflow] note -- warning: Uploads to the ...     from the run's record, and not from a wrapper
    [mpiflow] end outcome=failed code=1               the attempt's outcome, and mpirun's exit code

A fault's `kind` is a diagnosis kind. These lines carry no rank, so a rank's output is never mistaken for one.
"""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpiflow.model.status import LogLine

PREFIX = "[mpiflow] "


class Event(NamedTuple):
    name: str
    fields: dict[str, str]
    message: str = ""

    def number(self, field: str) -> int | None:
        value = self.fields.get(field, "")
        return int(value) if value.isdecimal() else None


def parse_event(line: "LogLine") -> Event | None:
    return read_event(line.text) if line.rank is None else None


def read_event(text: str) -> Event | None:
    if not text.startswith(PREFIX):
        return None
    head, _, message = text.removeprefix(PREFIX).partition(" -- ")
    name, *pairs = head.split(" ")
    return Event(name, dict(pair.partition("=")[::2] for pair in pairs), message)
