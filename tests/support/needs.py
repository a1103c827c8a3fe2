"""What a test does when something real that it needs is out of reach."""

import os

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"Nothing may be skipped in CI: {reason}")
    pytest.skip(reason)
