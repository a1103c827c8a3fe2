"""Hypothesis strategies for awkward text, and settings that make every run try the same examples."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    max_examples=int(os.environ.get("MPIFLOW_TEST_EXAMPLES", 100)),
)
letters = st.characters(codec="utf-8", exclude_characters="\0")


def text_of(*pieces, max_size=8):
    return st.lists(st.sampled_from(pieces) | letters, max_size=max_size).map("".join)


file_names = text_of("a", "b", " ", ".", "%20", "+", "#", "?", "*", "[", "\\", "\n", "é", "e\u0301", "-").filter(
    lambda name: name not in ("", ".", "..", ".mpiflow") and "/" not in name
)
paths = st.lists(file_names, min_size=1, max_size=3).map("/".join)
