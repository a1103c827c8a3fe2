"""Cleans output that was meant for a terminal."""

import re

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?)")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """What a terminal would leave on screen: no colours, no control characters, a progress bar's last state."""
    return _UNPRINTABLE.sub("\ufffd", _ESCAPES.sub("", text).rstrip("\r").rpartition("\r")[2])
