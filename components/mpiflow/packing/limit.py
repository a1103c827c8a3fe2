"""How much code may be packed, and the message for more."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from mpiflow.errors import BadInput
from mpiflow_initializers.progress import files_text, size_text


class Limit(NamedTuple):
    packed_bytes: int
    of_what: str
    """Ends the phrase `the limit of 4 MiB for`."""
    otherwise: str
    """What to do with code that cannot be made smaller."""

    def refusal(self, folder: str, measure: str, sizes: Iterable[tuple[str, int]]) -> BadInput:
        ranked = sorted(sizes, key=lambda file: (-file[1], file[0]))
        largest = ", ".join(f"{name} ({size_text(size)})" for name, size in ranked[:5])
        folder_name, count = max(Counter(name.partition("/")[0] for name, _ in ranked).items(), key=lambda it: it[1])
        crowded = f" {folder_name}/ has {files_text(count)}." if count >= 1000 else ""
        return BadInput(
            f"{folder} is over the limit of {measure} for {self.of_what}. Its largest files are {largest}.{crowded} "
            f"List what the ranks do not need in .gitignore or under `code.exclude`, and give data as `dataset`. "
            f"{self.otherwise}"
        )
