"""A DDP script on the local backend."""

import os
import signal
from functools import partial

import pytest

from torch_ddp.faults import PATIENCE, PYTHON, assert_restarted_in_place, strike, training, weights


@pytest.mark.timeout(1200)
def test_faults_leave_the_weights_as_they_are_with_none(client, tmp_path):
    fields = {"checkpoints": str(tmp_path / "store"), "env": {"GLOO_SOCKET_IFNAME": "lo"}}
    undisturbed = client.submit(training("undisturbed", PYTHON, 0, **fields)).wait(timeout=PATIENCE)
    run = client.submit(training("disturbed", PYTHON, 0.1, **fields))

    def send(number, rank):
        [file] = client.backend.home.glob(f"runs/{run.id}/attempts/1/ranks/{rank}.pid")
        os.kill(int(file.read_text()), number)

    strike(run, [partial(send, number, rank) for rank in (1, 0) for number in (signal.SIGKILL, signal.SIGSTOP)])
    status = run.wait(timeout=PATIENCE)

    assert weights(f"{status.model}/model.pt") == weights(f"{undisturbed.model}/model.pt")
    assert_restarted_in_place(run, [("killed", 1), ("hang", 1), ("killed", 0), ("hang", 0)])
