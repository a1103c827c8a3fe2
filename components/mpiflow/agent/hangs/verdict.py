"""Decides from successive samples whether quiet ranks work or hang. Pure.

CPU time alone proves nothing, since MPI and NCCL spin while they wait. Where in doubt, the verdict is `unclear`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

Sample = dict[str, Any]

MIN_SAMPLES = 3
_BUSY_SHARE = 0.05
_REAL_IO = 32 * 1024
"""Bytes a second. Monitoring threads and heartbeats stay below it."""
_WAKES_FROM_SAMPLING = 3
_MAY_SPIN = ("communication", "gpu", "backward", "finished")


class Verdict(NamedTuple):
    kind: str
    """`hang`, `early-exit` or `unclear`."""
    left: tuple[int, ...] = ()
    """For an early exit, the ranks that have exited or finished."""


class Evidence:
    """What the samples have shown since the ranks last worked."""

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._last: dict[int, Sample] = {}
        self._active: dict[int, bool] = {}
        self._unprobed: set[int] = set()
        self._stopped: dict[int, tuple[float, int]] = {}
        self._since, self._count = 0.0, 0
        self.worked: float | None = None
        """When a sample last showed work."""

    def add(self, samples: Sequence[Sample], now: float) -> None:
        last, self._last = self._last, {sample["rank"]: sample for sample in samples}
        self._stopped = {
            rank: (since, count + 1)
            for rank, sample in self._last.items()
            if sample["state"] == "stopped"
            for since, count in [self._stopped.get(rank, (now, 0))]
        }
        pairs = {rank: (last[rank], new) for rank, new in self._last.items() if _known(new) and _known(last.get(rank))}
        active = {rank: _is_active(*pair) for rank, pair in pairs.items()}
        changed = any(
            self._active.get(rank, is_active) != is_active and self._last[rank]["state"] not in _MAY_SPIN
            for rank, is_active in active.items()
        )
        if _seen(last) != _seen(self._last) or changed or any(_shows_work(*pair) for pair in pairs.values()):
            self.worked = now if last else None
            self._since, self._count, self._active, self._unprobed = now, 1, {}, set()
            return
        self._count += 1
        self._active = {rank: is_active or self._active.get(rank, False) for rank, is_active in active.items()}
        self._unprobed |= {rank for rank, (old, _) in pairs.items() if active[rank] and not old["probed"]}

    def is_due(self, timeout: float, now: float) -> bool:
        """Whether no rank has worked, or one has been stopped, for the whole timeout."""
        spans = [(self._since, self._count), *self._stopped.values()]
        return any(_spans(span, timeout, now) for span in spans)

    def verdict(self, timeout: float, now: float) -> Verdict | None:
        """None while it is not due. The last sample should be a deep one."""
        if any(_spans(span, timeout, now) for span in self._stopped.values()):
            return Verdict("hang")
        if not self.is_due(timeout, now) or not any(map(_known, self._last.values())):
            return None
        waits = set(map(self._wait, self._last))
        # A wait that may be work counts only beside a rank that is plainly stuck, and that it must be waiting for.
        if "unclear" in waits or ("perhaps" in waits and "stuck" not in waits):
            return Verdict("unclear")
        return self.early_exit() or Verdict("hang")

    def early_exit(self) -> Verdict | None:
        """If some ranks have left, and all the others have waited for them since the last sign of work."""
        waits = {rank: self._wait(rank) for rank in self._last}
        left = tuple(rank for rank in range(self._world_size) if waits.get(rank, "left") == "left")
        if self._count > 1 and left and set(waits.values()) - {"left"} == {"peers"}:
            return Verdict("early-exit", left)
        return None

    def _wait(self, rank: int) -> str:
        sample, active = self._last[rank], self._active.get(rank, True)
        match sample["state"]:
            case "finished":
                return "left"
            case "communication" | "backward" if not active or (sample["sure"] and rank not in self._unprobed):
                return "peers"
            case "communication" | "backward" | "gpu":
                return "perhaps"
            case "idle" | "blocked" | "stopped" | "running" if not active and sample["io_known"]:
                return "stuck"
        return "unclear"


def _known(sample: Sample | None) -> bool:
    return sample is not None and sample["state"] != "unknown"


def _seen(samples: dict[int, Sample]) -> dict[int, bool]:
    return {rank: _known(sample) for rank, sample in samples.items()}


def _spans(span: tuple[float, int], timeout: float, now: float) -> bool:
    since, count = span
    return now - since >= timeout and count >= MIN_SAMPLES


def _shows_work(old: Sample, new: Sample) -> bool:
    seconds = max(new["time"] - old["time"], 1.0)
    if abs(new["io"] - old["io"]) >= _REAL_IO * seconds or _helpers_work(old, new, seconds):
        return True
    if old["pid"] != new["pid"]:
        return bool(old["python"] or new["python"])  # A shell that polls has a new `sleep` each time.
    return bool(
        new["marks"] != old["marks"]
        or new["own_io"] != old["own_io"]
        or (new["state"] == "finished" and not new["stack"] and old["state"] != "finished")
        or (old["stack"] and new["stack"] and old["stack"] != new["stack"])
        or ("data" in (old["wait"], new["wait"]) and new["wakes"] != old["wakes"])
        or any(_thread_works(old["threads"].get(key), thread) for key, thread in new["threads"].items())
    )


def _helpers_work(old: Sample, new: Sample, seconds: float) -> bool:
    """Such as a compiler, or a data loader's processes."""
    burnt = new["helper_cpu"] - old["helper_cpu"]
    return bool(burnt >= _BUSY_SHARE * seconds or (burnt > 0 and old["helper_runs"] and new["helper_runs"]))


def _thread_works(old: list[Any] | None, new: list[Any]) -> bool:
    (old_stack, ran, old_wakes), (stack, runs, wakes) = old or ("", False, 0), new
    return bool(((ran or runs) and stack != old_stack) or (wakes and wakes != old_wakes))


def _is_active(old: Sample, new: Sample) -> bool:
    """Whether it used the CPU, tried to, or kept waking for a reason that is not known."""
    if old["pid"] != new["pid"]:
        return False
    return bool(
        new["cpu"] - old["cpu"] >= _BUSY_SHARE * max(new["time"] - old["time"], 1.0)
        or old["kernel_state"] == new["kernel_state"] == "R"
        or (new["wakes"] - old["wakes"] > _WAKES_FROM_SAMPLING and "timer" not in (old["wait"], new["wait"]))
    )
