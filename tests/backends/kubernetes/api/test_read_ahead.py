import threading

import pytest

from mpiflow.backends.kubernetes.api.read_ahead import read_ahead
from mpiflow.errors import Unavailable


def test_the_next_page_is_asked_for_while_the_caller_has_the_last():
    asked = threading.Event()

    def pages():
        yield {"page": 1}
        asked.set()
        yield {"page": 2}

    reader = read_ahead(pages())

    assert next(reader) == {"page": 1}
    assert asked.wait(60)
    assert list(reader) == [{"page": 2}]


def test_a_list_that_breaks_off_raises_and_is_not_cut_short():
    def pages():
        yield {"page": 1}
        raise Unavailable("The server has gone.")

    with pytest.raises(Unavailable, match="has gone"):
        list(read_ahead(pages()))
