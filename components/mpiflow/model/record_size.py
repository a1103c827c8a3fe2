"""Keeps a stored record small, whatever the number of workers and attempts. It works on the record's JSON data."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from pydantic_core import to_json

MAX_BYTES = 256 << 10
"""For everything but the job. The key, and fields of a later release, are never cut."""
KEPT_ATTEMPTS = 10
"""These many of the newest attempts matter more than the names of healthy workers."""
KEPT_WORKERS = 32
"""How many of an attempt's unhealthy workers keep their details when the healthy ones lose theirs."""

Document = dict[str, Any]

_STATES = {"p": "pending", "r": "running", "e": "ended", "l": "lost"}
_NO_WORKER = "-"
_MAX_PACKED = 100_000
_TEXTS = ("detail", "message", "reason", "text", "summary", "next_step", "evidence", "upload_error", "error")


def shrink(record: Document, totals: Callable[[int], Document]) -> None:
    """Gives up the least useful details first. `totals` sums up a number of the oldest attempts."""
    attempts = record["attempts"]
    for attempt in attempts[:-1]:
        if attempt["worker_states"]:
            attempt.update(workers=_unhealthy(attempt), worker_states="")
    # Once packed they stay so, and observing the same workers again does not change what is stored.
    if attempts[-1]["worker_states"] or _size(attempts[-1]["workers"]) > MAX_BYTES:
        _pack_workers(attempts[-1])
    steps = _steps(record, totals)
    excess: float = _size(record) - MAX_BYTES
    while excess > 0 and (saved := next(steps, None)) is not None:
        excess = excess - saved if saved < excess else _size(record) - MAX_BYTES


def unpack_workers(attempt: Document) -> None:
    """Workers that were stored as one letter each come back with their state, but with no pod or node."""
    if letters := attempt.get("worker_states"):
        known = {worker["index"]: worker for worker in attempt["workers"]}
        attempt["workers"] = [
            known.get(index) or {"index": index, "state": _STATES[letter]}
            for index, letter in enumerate(letters)
            if letter != _NO_WORKER
        ]


def _size(value: object) -> int:
    return len(to_json(value))


def _steps(record: Document, totals: Callable[[int], Document]) -> Iterator[float]:
    """Each step changes the record, and yields about how many bytes that saved, or infinity to have it measured."""
    attempts = record["attempts"]
    count, current = len(attempts), attempts[-1]

    def fold(keep: int) -> Iterator[int]:
        while len(attempts) > keep:
            oldest = attempts[: max(1, (len(attempts) - keep) // 8)]
            del attempts[: len(oldest)]
            record["earlier_attempts"] = totals(count - len(attempts))
            yield _size(oldest)

    for attempt in attempts[:-1]:
        before = _size(attempt)
        attempt.update(workers=_unhealthy(attempt), facts=[], avoid_nodes=[])
        attempt["starts"].update(restarts=[], pending=None, detail="")
        yield before - _size(attempt)
    yield from fold(KEPT_ATTEMPTS)
    if not current["worker_states"]:
        _pack_workers(current)
        yield math.inf
    for items in (200, 100, 50, 20, 10):
        _clip(record, items)
        yield math.inf
    yield from fold(1)


def _unhealthy(attempt: Document) -> list[Document]:
    blamed = (attempt["diagnosis"] or {}).get("worker")
    found = [
        each for each in attempt["workers"] if each["state"] == "lost" or each["reason"] or each["index"] == blamed
    ]
    found.sort(key=lambda worker: (worker["index"] != blamed, worker["state"] != "lost"))
    return sorted(found[:KEPT_WORKERS], key=lambda worker: worker["index"])


def _pack_workers(attempt: Document) -> None:
    letters = {worker["index"]: worker["state"][0] for worker in attempt["workers"]}
    end = min(max(letters, default=-1) + 1, _MAX_PACKED)
    attempt["worker_states"] = "".join(letters.get(index, _NO_WORKER) for index in range(end))
    attempt["workers"] = _unhealthy(attempt)


def _clip(record: Document, items: int) -> None:
    """Leaves so many items in each list, and ten times as many characters in each message. URIs stay whole."""
    current, collection = record["attempts"][-1], record["collection"]
    for holder, name in ((record, "history"), (record, "notes"), (current, "avoid_nodes")):
        holder[name] = holder[name][-items:]
    for holder, name in (
        (record, "warnings"),
        (current, "facts"),
        (collection, "skipped"),
        (collection, "checkpoints"),
    ):
        holder[name] = holder[name][:items]
    if refusal := record["refusal"]:
        refusal["problems"] = [[text[: 10 * items] for text in problem] for problem in refusal["problems"][:items]]
    record["live_checkpoints"] = record["live_checkpoints"][:items]
    for holder, name in ((record, "metrics"), (collection, "metrics"), (record, "origin")):
        holder[name] = dict(islice(holder[name].items(), items))

    parts = [record, *record["history"], *record["notes"], *record["attempts"]]
    parts += filter(None, (record["refusal"], record["recollection"]))
    parts += [part for attempt in record["attempts"] for part in (*attempt["facts"], *attempt["workers"])]
    parts += [part["diagnosis"] for part in (record, *record["attempts"]) if part["diagnosis"]]
    texts = [(part, name) for part in parts for name in _TEXTS if name in part]
    texts += [(record, "warnings"), (record, "cancel"), (record, "collect_error"), (collection, "skipped")]
    for holder, name in (*texts, *((record["origin"], name) for name in record["origin"])):
        if isinstance(value := holder[name], str):
            holder[name] = value[: 10 * items]
        elif isinstance(value, list):
            holder[name] = [text[: 10 * items] for text in value[:items]]
