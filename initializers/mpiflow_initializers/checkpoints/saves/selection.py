"""Which save to resume from, which to bring along, and which `keep` gives up. Pure."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from mpiflow_initializers.checkpoints.saves.parts import Part
from mpiflow_initializers.checkpoints.saves.save import Save, Series
from mpiflow_initializers.checkpoints.scan.names import Role
from mpiflow_initializers.progress import some
from mpiflow_initializers.tasks.spec import Task


def newest_first(found: Iterable[Series]) -> list[Save]:
    """By step within a series, and by when they were written between series. Inherited ones come last."""
    ranked = []
    for series in found:
        time, inherited = 0, True
        for index, save in enumerate(series.saves):
            time, inherited = max(save.written, time if inherited == save.inherited else 0), save.inherited
            ranked.append(((not inherited, time, save.step or 0, index), save))
    return [save for _, save in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def usable(series: Series) -> Save | None:
    """The newest that is whole. One that is in doubt gives way only to a whole one just before it."""
    saves = [save for save in series.saves if not save.problem]
    if len(saves) > 1 and saves[-1].doubt and saves[-2].whole and saves[-2].inherited == saves[-1].inherited:
        return saves[-2]
    return saves[-1] if saves else None


def is_export(save: Save) -> bool:
    """A model that was saved for use, and not for training on."""
    head = save.head
    for_use = head.name.final or head.facts.layout == "pretrained" or head.name.base.startswith(_PRETRAINED)
    return for_use and not save.key and not head.name.rolling and not _has_optimizer(save)


_PRETRAINED = ("model.safetensors", "model-0", "pytorch_model", "adapter_model")


def _has_optimizer(save: Save) -> bool:
    return any(part.facts.optimizer for part in save.parts)


def resume_point(found: Sequence[Series]) -> Save | None:
    """The newest whole save that holds training state."""
    candidates = {save for series in found if (save := usable(series)) and save.head.role >= Role.POSSIBLE}
    saves = [save for save in newest_first(found) if save in candidates]
    preferences: tuple[Callable[[Save], object], ...] = (
        lambda save: not save.inherited,
        lambda save: save.head.role == Role.WEIGHTS,
        lambda save: not save.head.name.best or all(_ahead(save, other) for other in saves if not other.head.name.best),
        lambda save: not is_export(save),
        lambda save: _has_optimizer(save) or save.head.facts.commit or not any(map(_has_optimizer, saves)),
        lambda save: save.whole,
    )
    for preferred in preferences:
        saves = list(filter(preferred, saves)) or saves
    if not saves:
        return None
    # Of two copies of one step, `last.ckpt` will be written again.
    copies = (save for save in saves if save.key and save.step == saves[0].step and not saves[0].key)
    return next(copies, saves[0])


def _ahead(best: Save, other: Save) -> bool:
    """Whether a copy of the best is known to be further on than another save."""
    ours, theirs = best.head, other.head
    pairs = [(ours.facts.step, theirs.facts.step), (ours.facts.epoch, theirs.facts.epoch)]
    pairs += [(ours.name.last(kind), theirs.name.last(kind)) for kind in ("step", "epoch")]
    further = next((one > two for one, two in pairs if one is not None and two is not None), False)
    return further and best.written >= other.written


def listed(found: Sequence[Series]) -> list[Save]:
    """The saves that can be resumed from, with the one that would be first."""
    first = resume_point(found)
    saves = [save for save in newest_first(found) if save is first or (save.whole and save.head.role >= Role.POSSIBLE)]
    strong = any(save.head.role == Role.WEIGHTS for save in saves)
    return sorted(
        (save for save in saves if save is first or save.head.role == Role.WEIGHTS or not strong),
        key=lambda save: save is not first,
    )


def reasons(saves: Iterable[Save]) -> list[str]:
    """A temporary name with no counter may be anything, and is not worth a word."""
    unusable = (save for save in saves if not save.whole and (save.key or not save.head.name.temporary))
    return [f"{save.head.path}: {save.problem or save.doubt}" for save in unusable]


@dataclass(frozen=True)
class Retention:
    """Keep the newest `keep` saves of each series, or all, and beside them the best."""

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

    def lacks_metric(self, found: Iterable[Series]) -> bool:
        """While no save has the metric, whose name may be mistyped, any of them may be the best."""
        return bool(self.metric) and not any(map(self.best, found))

    def warning(self, found: Sequence[Series]) -> str | None:
        if not (found and self.lacks_metric(found)):
            return None
        known = some(sorted({name for series in found for save in series.saves for name in save.metrics})) or "none"
        return f"No checkpoint has the metric {self.metric} (they have: {known}), so all are kept."

    def bests(self, found: Sequence[Series], beside: Iterable[Save], named: Collection[str]) -> list[Save]:
        """The best by the metric, those that `beside` will load as their best, and those `named` by a pointer."""
        wanted = {*named, *(part.facts.best for save in beside for part in save.parts)}
        latest = {save.head.path: save for series in found for save in series.saves if not save.problem}
        chosen = [*map(self.best, found), *(save for save in latest.values() if save.head.name.base in wanted)]
        return [save for save in chosen if save]

    def given_up(self, found: Sequence[Series], safe: Callable[[Save], bool], named: Collection[str] = ()) -> set[Part]:
        """The parts that `keep` newer, `safe` saves of their series have taken the place of."""
        if self.keep is None or self.lacks_metric(found):
            return set()
        kept = [save for series in found for save in self._kept(series, safe)]
        kept += self.bests(found, kept, named)
        everything = {part for series in found for save in series.saves for part in save.parts}
        return everything - {part for save in kept for part in save.parts}

    def _kept(self, series: Series, safe: Callable[[Save], bool]) -> Iterable[Save]:
        newer: list[Save] = []
        for save in reversed(series.saves):
            if not series.certain or not all(self._replaced(part, save, newer) for part in save.fresh):
                yield save
            if save.whole and safe(save):
                newer.append(save)

    def _replaced(self, part: Part, save: Save, newer: Iterable[Save]) -> bool:
        """A save that was written later than one with a higher step is no older: the script counts afresh."""
        moments = set()
        for other in newer:
            later = other.written >= save.written or (save.inherited and not other.inherited)
            if later and any(each.name.shape == part.name.shape and each is not part for each in other.parts):
                moments.add(other.key or other)
                if len(moments) >= max(self.keep or 1, 1):
                    return True
        return False


def out_of_order(found: Iterable[Series]) -> list[str]:
    """A word on each series in which the save that was written last is not the one with the highest step."""
    said = []
    for series in found:
        own = [save for save in series.saves if save.whole and not save.inherited and save.head.name.labelled]
        if own and (last := max(reversed(own), key=lambda save: save.written)).key != own[-1].key:
            said.append(
                f"{last.head.path} was written after {own[-1].head.path}, whose higher step makes it the newest."
            )
    return said


def to_restore(found: Sequence[Series], chosen: Save, retention: Retention, *, everything: bool) -> list[Save]:
    """What a framework expects beside the save that it resumes from: with `everything`, each series' newest too."""
    saves = []
    for series in found:
        whole = [save for save in series.saves if not save.problem]
        same_step = [save for save in whole if save.key and save.key == chosen.key]
        newest = same_step[-1] if same_step and chosen not in whole else usable(series)
        if everything and not series.certain:
            saves += whole
        elif everything and newest and chosen not in whole:
            saves.append(newest)
        if chosen in whole and chosen.head.facts.layout == "orbax" and not retention.metric:
            # Orbax records metrics only to find the best, and does not record which end of which is best.
            for metric in chosen.metrics:
                saves += filter(None, (Retention(None, metric, mode).best(series) for mode in ("min", "max")))
    return saves
