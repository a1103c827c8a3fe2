"""Overlaps the API server's work on a list's next page with our parsing of the last."""

import threading
from collections.abc import Iterable, Iterator
from queue import SimpleQueue

from mpiflow.backends.kubernetes.api.objects import Object


def read_ahead(pages: Iterable[Object]) -> Iterator[Object]:
    """For a caller that takes all pages. The thread is a daemon, so that Ctrl-C does not wait for a slow server."""
    ready: SimpleQueue[Object | Exception | None] = SimpleQueue()

    def fetch() -> None:
        try:
            for page in pages:
                ready.put(page)
        except Exception as error:
            ready.put(error)
        finally:
            ready.put(None)

    threading.Thread(target=fetch, name="mpiflow-list", daemon=True).start()
    while (page := ready.get()) is not None:
        if isinstance(page, Exception):
            raise page
        yield page
