"""Brings a checkpoint onto a volume. It gets its name there only once all of it has arrived and verified."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from mpiflow_initializers import files, manifest, staging
from mpiflow_initializers.access import Access
from mpiflow_initializers.checkpoints import order
from mpiflow_initializers.checkpoints.shelf import Stored, missing
from mpiflow_initializers.checkpoints.state import Seal
from mpiflow_initializers.checkpoints.volume import Checkpoint, Volume, stamps_of
from mpiflow_initializers.errors import Corrupt, NotFound
from mpiflow_initializers.mirrors import Mirrors
from mpiflow_initializers.progress import note

Source = Stored | Checkpoint
"""In a store, or on a volume."""


@dataclass
class Restored:
    """`damaged` holds the newer ones that were passed over, each with its problem."""

    checkpoint: Source | None = None
    damaged: list[tuple[Source, str]] = field(default_factory=list)

    def mark_damaged(self) -> None:
        """So that retention gives up no good checkpoint for one of these."""
        for source, problem in self.damaged:
            if isinstance(source, Stored):
                source.mark_damaged(problem)


def where(source: Source) -> str:
    return source.uri if isinstance(source, Stored) else str(source.path)


def restore(sources: Sequence[Source], volume: Volume, access: Access) -> Restored:
    """Fetch the newest that verifies. Single files of one step come together, since each may be one rank's part."""
    result = Restored()
    with volume.state.locked():
        for _, same_step in groupby(order.newest_first(sources), key=order.rank):
            fetched: list[Source] = []
            for source in same_step:
                if fetched and (source.layout != "file" or source.name in (other.name for other in fetched)):
                    continue
                try:
                    _fetch(source, volume, access)
                    fetched.append(source)
                except (Corrupt, NotFound) as error:
                    note(f"Skipped {where(source)}: {error}")
                    result.damaged.append((source, str(error)))
            if fetched:
                result.checkpoint = fetched[0]
                volume.point_at(fetched[0].layout, fetched[0].name)
                break
        shutil.rmtree(volume.state.arriving, ignore_errors=True)
    return result


def _fetch(source: Source, volume: Volume, access: Access) -> None:
    target, arriving = volume.folder / source.name, volume.state.arriving / source.name
    single = source.layout == "file"
    if isinstance(source, Checkpoint):
        _copy(source, arriving, os.rename if source.path.is_relative_to(volume.state.arriving) else shutil.copy)
    elif _is_there(source, target):
        return
    else:
        if problem := missing(source.store, source.manifest):
            raise Corrupt(problem)
        staging.stage(f"{source.uri}/", arriving, digest=source.manifest.digest, access=access, mirrors=Mirrors())
    arrived = arriving / source.name if single else arriving
    files.make_folder(volume.folder)
    if os.path.lexists(target):
        note(f"Moved the {source.name} that was in {volume.folder} to {volume.set_aside(source.name)}")
    digests, uri = (source.manifest, source.uri) if isinstance(source, Stored) else (None, None)
    volume.state.set_seal(source.name, Seal(stamps_of(arrived), source.commit, digests, uri))
    arrived.rename(target)
    shutil.rmtree(arriving if single else target / files.OURS, ignore_errors=True)
    note(f"Restored {source.name} from {where(source)}")


def _is_there(source: Stored, target: Path) -> bool:
    same_names = stamps_of(target).keys() == {entry.path for entry in source.manifest.files}
    return same_names and not manifest.verify(target.parent if source.layout == "file" else target, source.manifest)


def _copy(source: Checkpoint, arriving: Path, transfer: Callable[[Path, Path], object]) -> None:
    """A copy and not a link: the new run may write over it, and the old run's must stay as it is."""
    if problem := Volume(source.path.parent).verified(source).problem:
        raise Corrupt(problem)
    shutil.rmtree(arriving, ignore_errors=True)
    try:
        for name in source.stamps:
            files.make_folder((arriving / name).parent)
            transfer(source.root / name, arriving / name)
    except FileNotFoundError:
        raise NotFound("it was removed while it was being copied") from None
    if transfer is not os.rename and not source.unchanged():
        raise NotFound("it was rewritten while it was being copied")
