"""Runs a module's slow, mostly idle tests at the same time, while each still passes or fails under its own name.

A module imports the fixture `started` and marks its tests with `@side_by_side`. They may take parameters, `tmp_path`
and fixtures of module or session scope.
"""

import functools
import inspect
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

AT_ONCE = max(4, os.cpu_count() or 1)


def side_by_side(body):
    @functools.wraps(body)
    def test(started, request, **_):
        started[request.node.nodeid].result()

    own = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("started", "request")]
    test.__signature__ = inspect.Signature([*own, *inspect.signature(body).parameters.values()])
    test.body = body
    return test


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    def argument(item, name):
        if name == "tmp_path":
            return tmp_path_factory.mktemp("test")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return parameters[name] if name in parameters else request.getfixturevalue(name)

    items = [item for item in request.session.items if item.module is request.module and hasattr(item.function, "body")]
    calls = {
        item: {name: argument(item, name) for name in inspect.signature(item.function.body).parameters}
        for item in items
    }
    pool = ThreadPoolExecutor(getattr(request.module, "AT_ONCE", AT_ONCE))
    yield {item.nodeid: pool.submit(item.function.body, **arguments) for item, arguments in calls.items()}
    pool.shutdown(cancel_futures=True)
