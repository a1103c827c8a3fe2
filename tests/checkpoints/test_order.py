from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiflow_initializers.checkpoints.order import Retention, newest_first, step_in


class Named(NamedTuple):
    name: str
    step: int | None
    metrics: dict


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("checkpoint-500", 500),
        ("global_step1200", 1200),
        ("iter_0000300", 300),
        ("epoch=2-step=300-val_loss=0.25-v1.ckpt", 300),
        ("llama3-8b_step_40.pt", 40),
        ("model_7.h5", 7),
        ("00012", 12),
        ("last-v2.ckpt", None),
        ("best-0.91.pt", None),
        ("ep1-ba100.pt", None),
    ],
)
def test_the_step_is_read_from_the_name(name, step):
    assert step_in(name) == step


def test_names_with_several_counters_are_ordered_by_all_of_them():
    names = ["ep10-ba5.pt", "ep2-ba100.pt", "ep2-ba20.pt", "best.pt"]

    assert [each.name for each in newest_first(Named(name, None, {}) for name in sorted(names))] == names


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.dictionaries(st.integers(0, 200), st.floats(0, 9), min_size=1), st.integers(1, 4))
def test_retention_applied_after_every_save_ends_with_the_newest_and_the_best(losses, keep):
    retention, kept = Retention(keep, "loss"), []
    for step in sorted(losses):
        kept = retention.kept([*kept, Named(f"step-{step}", step, {"loss": losses[step]})])

    best = min(losses, key=lambda step: (losses[step], -step))
    assert {each.step for each in kept} == {*sorted(losses)[-keep:], best}
