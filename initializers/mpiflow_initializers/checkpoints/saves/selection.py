"""Which save to resume from, and which others to restore with it. Pure."""

from collections.abc import Callable, Iterable, Sequence

from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.save import Part, Save, Series, with_problem
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.names import Role

_PRETRAINED = ("model.safetensors", "model-0", "pytorch_model", "adapter_model")


def newest_first(all_series: Iterable[Series]) -> list[Save]:
    """Ordered by step within a series, and by write time between series. Inherited saves come last."""
    ranked = []
    for series in all_series:
        time, inherited = 0, True
        for index, save in enumerate(series.saves):
            time, inherited = max(save.written, time if inherited == save.inherited else 0), save.inherited
            ranked.append(((not inherited, time, save.step or 0, index), save))
    return [save for _, save in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def usable(series: Series) -> Save | None:
    """The newest save with no problem. If it is in doubt and the one before it is whole, that one."""
    saves = [save for save in series.saves if not save.problem]
    if len(saves) > 1 and saves[-1].doubt and saves[-2].whole and saves[-2].inherited == saves[-1].inherited:
        return saves[-2]
    return saves[-1] if saves else None


def is_export(save: Save) -> bool:
    """Whether it is a model saved for inference, and not a checkpoint to train from."""
    head = save.head
    for_use = head.name.final or head.facts.layout == "pretrained" or head.name.base.startswith(_PRETRAINED)
    return for_use and not save.key and not head.name.rolling and not _has_optimizer(save)


def _has_optimizer(save: Save) -> bool:
    return any(part.facts.optimizer for part in save.parts)


def resume_point(all_series: Sequence[Series]) -> Save | None:
    """The newest whole save that holds training state."""
    candidates = {save for series in all_series if (save := usable(series)) and save.head.role >= Role.POSSIBLE}
    saves = [save for save in newest_first(all_series) if save in candidates]
    preferences: tuple[Callable[[Save], object], ...] = (
        lambda save: not save.inherited,
        lambda save: save.head.role == Role.WEIGHTS,
        lambda save: (
            not save.head.name.best or all(_is_ahead(save, other) for other in saves if not other.head.name.best)
        ),
        lambda save: not is_export(save),
        lambda save: _has_optimizer(save) or save.head.facts.commit or not any(map(_has_optimizer, saves)),
        lambda save: save.whole,
    )
    for preferred in preferences:
        saves = list(filter(preferred, saves)) or saves
    if not saves:
        return None
    # Of two copies of one step, prefer the numbered one: `last.ckpt` will be overwritten.
    copies = (save for save in saves if save.key and save.step == saves[0].step and not saves[0].key)
    return next(copies, saves[0])


def newest_verified(
    parts: Sequence[Part], verify: Callable[[Save], tuple[Part, str] | None], wanted: str | None = None
) -> tuple[list[Series], Save | None]:
    """The resume point, or the save at `wanted`. Falls back to older saves while `verify` finds a damaged part."""
    while True:
        all_series = series_of(parts)
        if wanted is None:
            chosen = resume_point(all_series)
        else:
            chosen = next((save for save in newest_first(all_series) if save.whole and save.is_at(wanted)), None)
        if chosen is None or not (damage := verify(chosen)):
            return all_series, chosen
        parts = with_problem(parts, *damage)


def _is_ahead(best: Save, other: Save) -> bool:
    """Whether a copy of the best is known to be at a later step or epoch than another save."""
    ours, theirs = best.head, other.head
    pairs = [(ours.facts.step, theirs.facts.step), (ours.facts.epoch, theirs.facts.epoch)]
    pairs += [(ours.name.last(kind), theirs.name.last(kind)) for kind in ("step", "epoch")]
    further = next((one > two for one, two in pairs if one is not None and two is not None), False)
    return further and best.written >= other.written


def resumable(all_series: Sequence[Series]) -> list[Save]:
    """The saves that can be resumed from: the resume point, then the rest newest first."""
    first = resume_point(all_series)
    saves = [
        save for save in newest_first(all_series) if save is first or (save.whole and save.head.role >= Role.POSSIBLE)
    ]
    strong = any(save.head.role == Role.WEIGHTS for save in saves)
    return sorted(
        (save for save in saves if save is first or save.head.role == Role.WEIGHTS or not strong),
        key=lambda save: save is not first,
    )


def reasons(saves: Iterable[Save]) -> list[str]:
    """Why each save is not whole. A temporary name with no counter may be any file, and is not reported."""
    unusable = (save for save in saves if not save.whole and (save.key or not save.head.name.temporary))
    return [f"{save.head.path}: {save.problem or save.doubt}" for save in unusable]


def out_of_order(all_series: Iterable[Series]) -> list[str]:
    """A warning for each series whose last written save does not have the highest step."""
    warnings = []
    for series in all_series:
        own = [save for save in series.saves if save.whole and not save.inherited and save.head.name.labelled]
        if own and (last := max(reversed(own), key=lambda save: save.written)).key != own[-1].key:
            warnings.append(
                f"{last.head.path} was written after {own[-1].head.path}, whose higher step makes it the newest."
            )
    return warnings


def to_restore(all_series: Sequence[Series], chosen: Save, retention: Retention, *, everything: bool) -> list[Save]:
    """The saves that a framework expects beside `chosen`. With `everything`, also the newest of each series."""
    saves = []
    for series in all_series:
        whole = [save for save in series.saves if not save.problem]
        same_step = [save for save in whole if save.key and save.key == chosen.key]
        newest = same_step[-1] if same_step and chosen not in whole else usable(series)
        if everything and not series.certain:
            saves += whole
        elif everything and newest and chosen not in whole:
            saves.append(newest)
        if chosen in whole and chosen.head.facts.layout == "orbax" and not retention.metric:
            # Orbax records metrics only to find the best, but not whether lower or higher is better.
            for metric in chosen.metrics:
                saves += filter(None, (Retention(None, metric, mode).best(series) for mode in ("min", "max")))
    return saves
