"""Groups parts into saves and saves into series, and judges each save by the others. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice, pairwise

from mpiflow_initializers.checkpoints import names
from mpiflow_initializers.checkpoints.layouts import MARKER
from mpiflow_initializers.checkpoints.names import Role
from mpiflow_initializers.checkpoints.parts import Part

Key = tuple[int, ...]
"""A save's counters: its epoch, or -1, and then its steps. Empty if its name has none."""

_HALF_SECOND = 500_000_000


@dataclass(frozen=True, eq=False)
class Save:
    """The parts that belong together. `fresh` are those of them that this save wrote, and did not find there."""

    parts: tuple[Part, ...]
    fresh: tuple[Part, ...]
    key: Key
    problem: str | None = None
    doubt: str | None = None
    """Why its files, though each is whole, may be of two moments."""

    @property
    def whole(self) -> bool:
        return not (self.problem or self.doubt)

    @cached_property
    def head(self) -> Part:
        """The part that training code is pointed at."""
        return min(
            self.parts,
            key=lambda part: (
                -part.role,
                part.name.says_helper,
                not part.name.says_state,
                not part.facts.optimizer,
                part.name.numbers,
                part.path,
            ),
        )

    @property
    def path(self) -> str:
        """What `$MPIFLOW_RESUME_FROM` names: a prefix for TensorFlow, and the folder for a loader that takes one."""
        head = self.head.name
        if head.suffix in (".index", ".data", ".meta") and len(self.parts) > 1:
            return head.path.rpartition(".")[0]
        if any(not part.is_folder and part.name.base.startswith(("random_states_", "__0_0.")) for part in self.parts):
            return head.parent or "."
        return head.path

    @property
    def step(self) -> int | None:
        head = self.head
        numbers = (head.name.last("step"), head.facts.step, head.name.last("epoch"), self.key[-1] if self.key else None)
        return next((number for number in numbers if number is not None), None)

    @cached_property
    def written(self) -> int:
        return max(part.facts.written for part in self.fresh)

    @property
    def inherited(self) -> bool:
        return all(part.facts.inherited for part in self.fresh)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {name: value for part in self.parts for name, value in part.facts.metrics.items()}


@dataclass(frozen=True, eq=False)
class Series:
    """Saves of one shape, oldest first. Unless it is `certain`, its numbers may be ranks or items and not steps."""

    saves: tuple[Save, ...]
    certain: bool


def series_of(parts: Iterable[Part], *, finished: bool = False) -> list[Series]:
    """With `finished`, the training exited without an error, so what a save lacks was never meant to be there."""
    parts, found = list(parts), []
    keys = _keys(parts)
    for members in _families(parts, keys):
        by_key = defaultdict(list)
        for part in members:
            by_key[part.facts.inherited, keys[part]].append(part)
        saves = [save for (_, key), same in by_key.items() for save in _saves(same, key)]
        saves.sort(key=lambda save: (not save.inherited, save.key, save.written, save.step or 0, _revision(save)))
        judged = [save for save in _judged(_by_content(saves), finished) if not save.head.gone]
        if judged:
            found.append(Series(tuple(judged), _is_certain(judged)))
    return found


def _by_content(saves: list[Save]) -> list[Save]:
    """Small numbers may be slots that are used in turn, and then only what the saves hold can order them."""
    whole = [save for save in saves if not (save.head.problem or save.head.gone)]
    counters = {save: (save.head.facts.epoch, save.head.facts.step) for save in whole}
    if any(not save.key or max(save.key) >= 10 for save in saves) or (None, None) in counters.values():
        return saves
    places = iter(sorted(whole, key=lambda save: (not save.inherited, *(number or 0 for number in counters[save]))))
    return [next(places) if save in counters else save for save in saves]


def _revision(save: Save) -> int:
    return save.head.stored.revision if save.head.stored else 1 << 30


def _keys(parts: Sequence[Part]) -> dict[Part, Key]:
    """An unlabelled number is a counter only if it varies, and not if it runs through the ranks beside another."""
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
    """Shapes in one place form one series if they share steps and were written in turn, or share a tag."""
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
        helps = any(part.role == Role.HELPER or (part.name.is_text and not part.is_folder) for part in pair)
        alike = pair[0].role == pair[1].role and in_turn(one, other) and in_turn(other, one)
        if family[one] is not family[other] and (helps or alike):
            family.update(dict.fromkeys(joined := family[one] + family[other], joined))
    return [[part for shape in shapes for part in members[shape]] for key, shapes in family.items() if key == shapes[0]]


def _slot(part: Part) -> object:
    """Equal for a part and what takes its place."""
    return part.name.shape, part.name.numbers, part.name.counted or part.path


def _saves(parts: list[Part], key: Key) -> list[Save]:
    """Parts with the same counters make several saves if they were written again."""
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


def _judged(saves: list[Save], finished: bool) -> list[Save]:
    lacks = [_lack(save) for save in saves]
    tally = Counter(lack for save, lack in zip(saves, lacks, strict=True) if not _damage(save) and not save.inherited)
    rule_fits = None in tally or (not finished and max(tally.values(), default=0) < 2)
    marked = {save.inherited for save in saves if save.head.facts.commit == MARKER}
    judged: list[Save] = []
    for save, lack in zip(saves, lacks, strict=True):
        problem, doubt = _damage(save), None
        if not problem and not _seen_whole(save):
            problem = lack if rule_fits else None
            if save.inherited in marked and save.head.is_folder and not save.head.facts.commit:
                problem = f"it has no {MARKER}, as the others of its series do"
        if not problem:
            problem, doubt = _compared(save, judged, finished, is_newest=save is saves[-1])
        judged.append(replace(save, problem=problem, doubt=doubt))
    return judged


def _damage(save: Save) -> str | None:
    for part in save.parts:
        if part.problem:
            return part.problem if part is save.head else f"{part.name.base}: {part.problem}"
    newest = save.fresh[-1].facts
    if newest.save_parts and len(save.fresh) < newest.save_parts and not save.head.gone:
        return f"it has {len(save.fresh)} of the {newest.save_parts} parts that it was saved with"
    return None


def _seen_whole(save: Save) -> bool:
    return all(part.facts.save_parts for part in save.fresh)


def _lack(save: Save) -> str | None:
    """What can be missed without looking at another save."""
    if lack := next((part.lack for part in save.parts if part.lack), None):
        return lack
    if len({part.name.suffix for part in save.parts} & {".index", ".data"}) == 1:
        return "it lacks its index or its data"
    world_size = save.fresh[-1].facts.world_size or 0
    counts = _shapes(save.parts)
    for shape, count in counts.items():
        if count < world_size and shape.count("rank") == 1 and any(f"rank{gap}#" in shape for gap in ("", "_", "-")):
            return f"it has the files of {count} ranks out of {world_size}"
    return None


def _shapes(parts: Iterable[Part]) -> Counter[str]:
    """How many files of each shape there are. A folder that a rule or a marker vouches for counts as one."""
    shapes: Counter[str] = Counter()
    for part in parts:
        shapes[part.name.shape] += 1
        if part.is_folder and not part.facts.commit and part.facts.layout != "orbax":
            inner = map(names.parse, part.sizes)
            shapes.update(f"{part.name.shape}/{name.shape}" for name in inner if not (name.is_log or name.says_side))
    return shapes


def _compared(save: Save, earlier: list[Save], finished: bool, *, is_newest: bool) -> tuple[str | None, str | None]:
    """The problem and the doubt that the last two whole saves of the same ranks raise."""
    facts = save.fresh[-1].facts
    alike = (other for other in reversed(earlier) if other.whole and other.inherited == save.inherited)
    peers = list(islice((other for other in alike if other.fresh[-1].facts.world_size == facts.world_size), 2))
    peers = [peer for peer in peers if not peer.head.gone] or peers
    mixed = "it was being saved over" if save.head.facts.mixed and not finished else None
    if not peers:
        return None, mixed
    expected = _shapes(_own(peers[0])) & _shapes(_own(peers[-1]))
    by_rank = Counter({shape: count for shape, count in expected.items() if count == facts.world_size and count > 1})
    previous, same_start = earlier[-1], peers[0].fresh[-1].facts.start == facts.start
    again = not previous.whole and previous.fresh[-1].facts.start == facts.start
    if finished or _seen_whole(save):
        expected = by_rank if same_start and not finished else Counter()
    elif peers[0].head.gone or (again and _shapes(previous.fresh) == _shapes(save.fresh)):
        expected = by_rank  # Two saves in a row show that the script now writes other files.
    elif (commit := peers[0].head.facts.commit) and commit not in save.head.sizes and save.head.facts.commit != MARKER:
        return f"{commit} is missing", None
    if missing := expected - _shapes(save.parts):
        shape = min(missing)
        has = (
            f"has {expected[shape] - missing[shape]} of {expected[shape]} files like"
            if expected[shape] > 1
            else "has no"
        )
        return f"it {has} {shape.rpartition('/')[2].replace('#', 'N')}, unlike {peers[0].head.name.base}", None
    if is_newest and not finished and not _seen_whole(save) and (cut := _shorter(save, peers)):
        return cut, None
    return None, "only some of its files were saved again" if expected - _shapes(save.fresh) else mixed


def _own(save: Save) -> Sequence[Part]:
    return save.fresh[-(save.fresh[-1].facts.save_parts or len(save.fresh)) :]


def _shorter(save: Save, peers: Sequence[Save]) -> str | None:
    """Where a format cannot show a cut, the sizes of the same file in earlier saves can."""
    for part in save.fresh:
        for shape, size in part.facts.unchecked.items():
            others = (other for peer in peers for other in peer.parts if other.name.shape == part.name.shape)
            sizes = [other.facts.unchecked[shape] for other in others if shape in other.facts.unchecked]
            if sizes and (least := min(sizes)) and (not size or least >= 64):
                steady = len(peers) > 1 and least == max(sizes) and least >= 1024
                if size < (least if steady else 0.9 * least):
                    return f"{shape.replace('#', 'N')} has {size} bytes, where earlier saves have {least}"
    return None
