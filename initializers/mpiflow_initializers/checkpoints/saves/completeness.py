"""Decides whether each save is whole, from its own parts and from the others of its series. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from mpiflow_initializers.checkpoints.layouts import MARKER, lacking_ranks
from mpiflow_initializers.checkpoints.saves.save import Part, Save
from mpiflow_initializers.checkpoints.scan import names


def judge(saves: list[Save], finished: bool) -> list[Save]:
    """Sets `problem` and `doubt` on a series' saves, which are given oldest first.

    A layout's rule is ignored if no save passes it although training went on: this script saves differently.
    """
    lacks = [_lack(save) for save in saves]
    tally = Counter(lack for save, lack in zip(saves, lacks, strict=True) if not _damage(save) and not save.inherited)
    rule_fits = None in tally or (not finished and max(tally.values(), default=0) < 2)
    marked = {save.inherited for save in saves if save.head.facts.commit == MARKER}
    done: list[Save] = []
    for save, lack in zip(saves, lacks, strict=True):
        problem, doubt = _damage(save), None
        if not problem and not _seen_whole(save):
            problem = lack if rule_fits else None
            if save.inherited in marked and save.head.is_folder and not save.head.facts.commit:
                problem = f"it has no {MARKER}, as the others of its series do"
        if not problem:
            problem, doubt = _compare_with_peers(save, done, finished, is_newest=save is saves[-1])
        done.append(replace(save, problem=problem, doubt=doubt))
    return done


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
    """What the save is seen to lack without comparing it with another."""
    if lack := next((part.facts.lack for part in save.parts if part.facts.lack), None):
        return lack
    files = [part.name for part in save.parts if not part.is_folder]
    if any(".data-" in name.base for name in files) and not any(name.suffix == ".index" for name in files):
        return "its index is missing"
    if not save.key and len(files) == 1:  # No later save will show that rank 0 saves alone.
        return None
    return lacking_ranks((name.path for name in files), save.fresh[-1].facts.world_size)


def _shapes(parts: Iterable[Part]) -> Counter[str]:
    """The number of files of each shape. A folder that a rule or a marker has committed counts as one."""
    shapes: Counter[str] = Counter()
    for part in parts:
        shapes[part.name.shape] += 1
        if part.is_folder and not part.is_committed:
            inner = map(names.parse, part.sizes)
            shapes.update(f"{part.name.shape}/{name.shape}" for name in inner if not (name.is_log or name.says_side))
    return shapes


def _compare_with_peers(
    save: Save, earlier: list[Save], finished: bool, *, is_newest: bool
) -> tuple[str | None, str | None]:
    """The problem and the doubt found by comparing with the last two whole saves of the same world size."""
    facts = save.fresh[-1].facts
    alike = (other for other in reversed(earlier) if other.whole and other.inherited == save.inherited)
    peers = list(islice((other for other in alike if other.fresh[-1].facts.world_size == facts.world_size), 2))
    peers = [peer for peer in peers if not peer.head.gone] or peers
    mixed = "it was being saved over" if save.head.facts.mixed and not finished else None
    if not peers:
        return None, mixed
    expected = _shapes(_written_parts(peers[0])) & _shapes(_written_parts(peers[-1]))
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
        shape, lacks = min(missing.items())
        has = f"{expected[shape] - lacks} of {expected[shape]} files like" if expected[shape] > 1 else "no"
        return f"it has {has} {shape.rpartition('/')[2].replace('#', 'N')}, unlike {peers[0].head.name.base}", None
    if is_newest and not finished and not _seen_whole(save) and (truncated := _truncation(save, peers)):
        return truncated, None
    return None, "only some of its files were saved again" if expected - _shapes(save.fresh) else mixed


def _written_parts(save: Save) -> Sequence[Part]:
    return save.fresh[-(save.fresh[-1].facts.save_parts or len(save.fresh)) :]


def _truncation(save: Save, peers: Sequence[Save]) -> str | None:
    """Where a format cannot show truncation, compare a file's size with that in earlier saves."""
    for part in save.fresh:
        for shape, size in part.facts.unchecked.items():
            others = (other for peer in peers for other in peer.parts if other.name.shape == part.name.shape)
            sizes = [other.facts.unchecked[shape] for other in others if shape in other.facts.unchecked]
            if sizes and (least := min(sizes)) and (not size or least >= 64):
                steady = len(peers) > 1 and least == max(sizes) and least >= 1024
                if size < (least if steady else 0.9 * least):
                    return f"{shape.replace('#', 'N')} has {size} bytes, where earlier saves have {least}"
    return None
