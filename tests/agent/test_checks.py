"""tests/vm/ checks a real device."""

import pytest

from mpiflow.agent.checks import ports_down


@pytest.mark.parametrize(
    ("devices", "down"),
    [
        (["uverbs0"], ["mlx5_0 port 1 is DOWN", "mlx5_0 port 2 is INIT"]),
        (["uverbs0", "uverbs1"], []),
        (["uverbs0", "uverbs7"], []),
    ],
    ids=["the active one is another pod's", "one is active", "one is not in sysfs"],
)
def test_ports_are_a_problem_only_if_all_of_the_pods_own_are_known_to_be_down(tmp_path, devices, down):
    files = {
        "infiniband_verbs/uverbs0/ibdev": "mlx5_0",
        "infiniband_verbs/uverbs1/ibdev": "mlx5_1",
        "infiniband/mlx5_0/ports/1/state": "1: DOWN",
        "infiniband/mlx5_0/ports/2/state": "2: INIT",
        "infiniband/mlx5_1/ports/1/state": "4: ACTIVE",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")

    assert ports_down(tmp_path, devices) == down
