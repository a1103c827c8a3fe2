"""Groups parts into saves, and saves into series. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise

from mpiflow_initializers.checkpoints.saves.completeness import judge
from mpiflow_initializers.checkpoints.saves.save import Key, Part, Save, Series
from mpiflow_initializers.checkpoints.scan.names import Role

_HALF_SECOND = 500_000_000


def series_of(parts: Iterable[Part], *, finished: bool = False) -> list[Series]:
    """`finished` means that training succeeded, so a file that a save lacks was never meant to be there."""
    parts, found = list(parts), []
    keys = _keys(parts)
    for members in _families(parts, keys):
        by_key = defaultdict(list)
        for part in members:
            by_key[part.facts.inherited, keys[part]].append(part)
        saves = [save for (_, key), same in by_key.items() for save in _saves(same, key)]
        saves.sort(key=lambda save: (not save.inherited, save.key, save.written, save.step or 0, _revision(save)))
        if saves := [save for save in judge(_order_by_content(saves), finished) if not save.head.gone]:
            found.append(Series(tuple(saves), _is_certain(saves)))
    return found


def _order_by_content(saves: list[Save]) -> list[Save]:
    """Small numbers may be slots that are reused in turn, so order by the epoch and step inside the saves."""
    whole = [save for save in saves if not (save.head.problem or save.head.gone)]
    counters = {save: (save.head.facts.epoch, save.head.facts.step) for save in whole}
    if any(not save.key or max(save.key) >= 10 for save in saves) or (None, None) in counters.values():
        return saves
    places = iter(sorted(whole, key=lambda save: (not save.inherited, *(number or 0 for number in counters[save]))))
    return [next(places) if save in counters else save for save in saves]


def _revision(save: Save) -> int:
    return save.head.stored.revision if save.head.stored else 1 << 30


def _keys(parts: Sequence[Part]) -> dict[Part, Key]:
    """An unlabelled number is a counter only if it varies, and is not a rank number beside another counter."""
    by_shape = defaultdict(list)
    for part in parts:
        by_shape[part.name.shape, tuple(number.kind for number in part.name.numbers)].append(part)
    keys = {}
    for (_, kinds), same in by_shape.items():
        values = [{part.name.numbers[index].value for part in same} for index in range(len(kinds))]
        free = [index for index, kind in enumerate(kinds) if kind == "unlabelled"]
        labelled = same[0].name.labelled
        sizes = {part.facts.world_size for part in same}
        for index in free[:] if labelled else free[1:][-1:]:
            dense = len(values[index]) > 1 and values[index] == set(range(len(values[index])))
            if dense and (len(values[index]) in sizes or (None in sizes and index == free[-1])):
                free.remove(index)
        counters = [index for index in free if len(values[index]) > 1] or ([] if labelled else free[-1:])
        counters = [index for index, kind in enumerate(kinds) if kind == "step"] + counters
        for part in same:
            epoch, steps = part.name.last("epoch"), [part.name.numbers[index].value for index in counters]
            keys[part] = (-1 if epoch is None else epoch, *steps) if steps or epoch is not None else ()
    return keys


def _families(parts: Sequence[Part], keys: dict[Part, Key]) -> Iterable[list[Part]]:
    """Shapes in one place form one series if they share steps and were written alternately, or share a tag."""
    Shape = tuple[object, ...]
    members: dict[Shape, list[Part]] = defaultdict(list)
    began: dict[Shape, dict[Key, int]] = defaultdict(dict)
    sharing: dict[object, set[Shape]] = defaultdict(set)
    for part in parts:
        name, key = part.name, keys[part]
        place = (name.place, name.best, name.final, name.temporary and name.path)
        members[shape := (place, name.shape if key else name.tag, bool(key))].append(part)
        if key:
            began[shape][key] = min(began[shape].get(key, part.facts.written), part.facts.written)
            sharing[place, key].add(shape)

    def in_turn(one: Shape, other: Shape) -> bool:
        times = pairwise(sorted(began[one].items()))
        return all(began[other].get(key, 0) <= following for (key, _), (_, following) in times)

    family = {shape: [shape] for shape in members}
    for one, other in {pair for shapes in sharing.values() for pair in combinations(sorted(shapes, key=str), 2)}:
        pair = members[one][0], members[other][0]
        auxiliary = any(part.role == Role.AUXILIARY or (part.name.is_text and not part.is_folder) for part in pair)
        alike = pair[0].role == pair[1].role and in_turn(one, other) and in_turn(other, one)
        if family[one] is not family[other] and (auxiliary or alike):
            family.update(dict.fromkeys(joined := family[one] + family[other], joined))
    return [[part for shape in shapes for part in members[shape]] for key, shapes in family.items() if key == shapes[0]]


def _slot(part: Part) -> object:
    """Equal for a part and the one that overwrites it."""
    return part.name.shape, part.name.numbers, part.name.counted or part.path


def _saves(parts: list[Part], key: Key) -> list[Save]:
    """Splits parts with the same counters into saves, one for each burst of writes."""
    bursts: list[list[Part]] = []
    present = [part for part in parts if not part.gone]
    for part in sorted(
        present or parts, key=lambda p: (p.facts.written, p.stats is not None, p.stored and p.stored.revision)
    ):
        if not bursts or not _may_join(bursts, part, key):
            bursts.append([part])
            continue
        burst = bursts[-1]
        repeated = next((index for index, other in enumerate(burst) if _slot(other) == _slot(part)), None)
        burst.append(part)
        if repeated is not None:  # Some saves were missed, so the longest pause shows where this one began.
            cuts = [n for n in range(repeated + 1, len(burst)) if burst[n].facts.save_began is None] or [len(burst) - 1]
            cut = max(cuts, key=lambda n: (burst[n].facts.written - burst[n - 1].facts.written, n))
            bursts[-1:] = burst[:cut], burst[cut:]
    saves, current = [], dict[object, Part]()
    for burst in bursts:
        current |= {_slot(part): part for part in burst}
        saves.append(Save(tuple(current.values()), tuple(burst), key))
    return saves


def _may_join(bursts: list[list[Part]], part: Part, key: Key) -> bool:
    ours, last = part.facts, bursts[-1][-1].facts
    if ours.start != last.start:
        return False
    if ours.save_began is not None and last.save_began is not None:
        return ours.save_began == last.save_began
    if key or len(bursts) < 2 or len(before := bursts[-2]) < 2:
        return True
    took, rested = before[-1].facts.written - before[0].facts.written, last.written - before[-1].facts.written
    return ours.written - last.written <= max(5 * took + _HALF_SECOND, rested / 2)


def _is_certain(saves: Sequence[Save]) -> bool:
    head = saves[-1].head
    if head.role == Role.POSSIBLE and not head.name.is_text:
        return False
    return (
        not saves[-1].key or head.name.labelled or max(save.key[-1] for save in saves) >= (head.facts.world_size or 0)
    )
