"""What the user should know about a translated job before it runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpiflow.job.spec import MPIJob


def about(job: "MPIJob") -> Iterator[str]:
    """Counts and GPUs are judged here, and not in the translation, since the job may be edited later."""
    if not (translation := job.translated_from):
        return
    resources = job.resources
    if translation.expects_gpus and not (resources.gpus or resources.claims):
        yield (
            f"The job asks for no GPUs, so on a cluster the ranks of its {translation.launcher} line would have none. "
            f"Set `resources.gpus: {job.slots_per_worker}`, or `resources.gpus: 0` to train on CPUs."
        )
    actual = {"workers": job.workers, "slots_per_worker": job.slots_per_worker, "ranks": job.world_size}
    for name, asked in translation.counts.items():
        if actual.get(name, asked) != asked:
            yield f"The launch line gave {name}: {asked}, and the job now has {actual[name]}."
    yield from translation.warnings
