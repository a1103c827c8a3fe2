import io

import pytest

from mpiflow.web.pool import Pool


def test_a_thing_is_shared_and_closed_only_once_nobody_uses_it():
    pool = Pool()
    with pool.use("key", io.StringIO) as first, pool.use("key", io.StringIO) as second:
        pool.sweep(0)
        assert first is second
    pool.sweep(3600)
    assert not first.closed

    pool.sweep(0)

    with pool.use("key", io.StringIO) as third:
        assert (first.closed, third.closed) == (True, False)


def test_what_could_not_be_made_is_tried_again(tmp_path):
    pool, path = Pool(), tmp_path / "late"
    with pytest.raises(FileNotFoundError), pool.use("key", path.open):
        pass
    pool.sweep(0)
    path.write_text("here")

    with pool.use("key", path.open) as file:
        assert file.read() == "here"
    pool.sweep(0)
