"""Which checkpoint is newer, and which to keep. Pure: names and numbers in, a decision out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

_NUMBER = r"(\d{1,18})(?!\d|\.\d)"
_STEP_WORDS = ("steps?", "iter(?:ation)?s?", "checkpoint|(?<!hpc_)ckpt")

Rank = tuple[int, tuple[int, ...]]


class Ordered(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def step(self) -> int | None: ...

    @property
    def metrics(self) -> Mapping[str, float]: ...


T = TypeVar("T", bound=Ordered)


def _counters(name: str) -> tuple[int, ...]:
    """The whole numbers in a name. A decimal is a metric, and Lightning's `-v2` only avoids a clash of names."""
    bare = re.sub(r"\d+\.\d+(e-?\d+)?|-v\d+(?=\.ckpt$)|\.h5$|\.orbax-checkpoint-tmp.*", " ", name)
    return tuple(int(number) for number in re.findall(r"(?<!\d)\d{1,18}(?!\d)", bare))


def labelled_step(name: str) -> int | None:
    """The number that a name calls its step, as in `epoch=2-step=300.ckpt`."""
    for words in _STEP_WORDS:
        if found := re.search(f"(?:{words})[-_=]?{_NUMBER}", name, re.IGNORECASE):
            return int(found[1])
    return None


def step_in(name: str) -> int | None:
    """The labelled step, or else the name's only number."""
    step, counters = labelled_step(name), _counters(name)
    return counters[0] if step is None and len(counters) == 1 else step


def shape(name: str) -> str:
    """Equal for names of one series, such as `step-9`, `step-10` and its second revision `step-10.v2`."""
    return re.sub(r"\d+", "0", re.sub(r"\.v\d+$", "", name))


def rank(checkpoint: Ordered) -> Rank:
    """Equal for checkpoints of the same moment. With no step, the name's numbers decide, and any step is newer."""
    return (-1, _counters(checkpoint.name)) if checkpoint.step is None else (checkpoint.step, ())


def newest_first(checkpoints: Iterable[T]) -> list[T]:
    """Of two with the same step, the one named after it comes first, since `last.ckpt` will be written again."""

    def key(checkpoint: T) -> tuple[Rank, bool, bool, list[int], str]:
        name = checkpoint.name
        named = checkpoint.step is not None and labelled_step(name) == checkpoint.step
        numbers = [int(number) for number in re.findall(r"\d{1,18}", name)]
        return rank(checkpoint), named, name.startswith(("last", "final")), numbers, name

    return sorted(checkpoints, key=key, reverse=True)


@dataclass(frozen=True)
class Retention:
    """Keep the newest `keep` steps, or all, and beside them the best by a metric."""

    keep: int | None = None
    metric: str | None = None
    mode: Literal["min", "max"] = "min"

    def kept(self, checkpoints: Iterable[T]) -> list[T]:
        """Those to keep, newest first. One with no number at all, such as `best`, has no age and always stays.

        While none has the metric, whose name may be mistyped, any of them may be the best.
        """
        ordered = newest_first(checkpoints)
        best = self.best(ordered)
        if self.keep is None or (self.metric and best is None):
            return ordered
        ranks = sorted({rank(checkpoint) for checkpoint in ordered}, reverse=True)
        wanted = {*ranks[: max(self.keep, 1)], (-1, ())}
        if best is not None:
            wanted.add(rank(best))
        return [checkpoint for checkpoint in ordered if rank(checkpoint) in wanted]

    def best(self, checkpoints: Iterable[T]) -> T | None:
        """The newer one wins a tie."""
        metric, sign = self.metric or "", 1 if self.mode == "min" else -1
        scored = [checkpoint for checkpoint in newest_first(checkpoints) if metric in checkpoint.metrics]
        return min(scored, key=lambda checkpoint: sign * checkpoint.metrics[metric], default=None)
