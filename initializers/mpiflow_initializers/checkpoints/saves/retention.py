"""Which saves `keep` gives up, and which are the best. Pure."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from mpiflow_initializers.checkpoints.saves.save import Part, Save, Series
from mpiflow_initializers.progress import some
from mpiflow_initializers.tasks.spec import Task


@dataclass(frozen=True)
class Retention:
    """Keeps the newest `keep` saves of each series (all, if None) and the best by `metric`."""

    keep: int | None = None
    metric: str | None = None
    mode: Literal["min", "max"] = "min"

    @classmethod
    def of(cls, task: Task) -> "Retention":
        return cls(task.keep, task.best_metric, task.best_mode)

    def best(self, series: Series) -> Save | None:
        """The newer one wins a tie."""
        metric, sign = self.metric or "", 1 if self.mode == "min" else -1
        scored = [save for save in reversed(series.saves) if not save.problem and metric in save.metrics]
        return min(scored, key=lambda save: sign * save.metrics[metric], default=None)

    def lacks_metric(self, all_series: Iterable[Series]) -> bool:
        """If no save has the metric, whose name may be mistyped, any of them may be the best."""
        return bool(self.metric) and not any(map(self.best, all_series))

    def warning(self, all_series: Sequence[Series]) -> str | None:
        if not (all_series and self.lacks_metric(all_series)):
            return None
        known = (
            some(sorted({name for series in all_series for save in series.saves for name in save.metrics})) or "none"
        )
        return f"No checkpoint has the metric {self.metric} (they have: {known}), so all are kept."

    def bests(self, all_series: Sequence[Series], beside: Iterable[Save], named: Collection[str]) -> list[Save]:
        """The best by the metric, those that the saves `beside` name as their best, and those `named` by a pointer."""
        wanted = {*named, *(part.facts.best for save in beside for part in save.parts)}
        latest = {save.head.path: save for series in all_series for save in series.saves if not save.problem}
        chosen = [*map(self.best, all_series), *(save for save in latest.values() if save.head.name.base in wanted)]
        return [save for save in chosen if save]

    def given_up(
        self, all_series: Sequence[Series], safe: Callable[[Save], bool], named: Collection[str] = ()
    ) -> set[Part]:
        """The parts that are superseded by `keep` newer saves of their series, counting only `safe` ones."""
        if self.keep is None or self.lacks_metric(all_series):
            return set()
        kept = [save for series in all_series for save in self._kept(series, safe)]
        kept += self.bests(all_series, kept, named)
        everything = {part for series in all_series for save in series.saves for part in save.parts}
        return everything - {part for save in kept for part in save.parts}

    def _kept(self, series: Series, safe: Callable[[Save], bool]) -> Iterable[Save]:
        newer: list[Save] = []
        for save in reversed(series.saves):
            if not series.certain or not all(self._is_superseded(part, save, newer) for part in save.fresh):
                yield save
            if save.whole and safe(save):
                newer.append(save)

    def _is_superseded(self, part: Part, save: Save, newer: Iterable[Save]) -> bool:
        """A higher step that was written earlier does not count: the script has restarted its counter."""
        steps = set()
        for other in newer:
            later = other.written >= save.written or (save.inherited and not other.inherited)
            if later and any(each.name.shape == part.name.shape and each is not part for each in other.parts):
                steps.add(other.key or other)
                if len(steps) >= max(self.keep or 1, 1):
                    return True
        return False
