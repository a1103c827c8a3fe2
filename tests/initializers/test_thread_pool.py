import time

import pytest

from mpiflow_initializers.thread_pool import ThreadPool, pause


def test_the_first_error_wakes_the_threads_that_wait_to_retry():
    def work(seconds):
        pause(seconds)
        raise ValueError(seconds)

    start = time.monotonic()
    with pytest.raises(ValueError, match=r"0\.1"):
        ThreadPool().each(work, [30, 0.1], threads=2)
    assert time.monotonic() - start < 20
