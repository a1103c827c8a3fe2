"""An attempt's log and metrics as a TrainingRunLog, which only the controller writes.

Its `data` is this JSON, gzipped, in base64. A start is its launcher's creation time, and a stamp is in microseconds.

    {"version": 2,
     "starts": {START: {"lines": [[STAMP, RANK, TEXT]], "thinned": BOOL, "until": STAMP, "ended": BOOL}},
     "metrics": {NAME: {"rank": RANK, "axes": [AXIS], "points": [[INDEX, VALUE, TIME, STEP ON EACH AXIS]]}},
     "metrics_until": [START, STAMP]}

Version 1 has only `lines` and `thinned`.
"""

import base64
import gzip
import json
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import RUN_LOG, Object, dig, is_owned_by, name_of
from mpiflow.backends.kubernetes.logs.blocks import Block, pack, unpack
from mpiflow.backends.kubernetes.logs.tail import MICROSECONDS
from mpiflow.backends.kubernetes.render.common import new_object, run_labels
from mpiflow.diagnosis.metric_history import MetricHistory
from mpiflow.model.record import Record

VERSION = 2
SAVED_BYTES = 512 << 10
EARLIER_START_BYTES = 32 << 10
EARLIER_STARTS = 8
"""With the two limits above and that on metrics, this keeps the object under etcd's 1.5 MiB whatever the text."""
_SMALL_BYTES = 32 << 10
_UNPACKING = threading.Lock()


class SavedStart(NamedTuple):
    blocks: Sequence[Block] = ()
    thinned: bool = False
    until: int = 0
    """The stamp of the last line that was read, which the sample may have left out."""
    ended: bool = False


class SavedLog(NamedTuple):
    starts: dict[int, SavedStart]
    history: MetricHistory
    history_until: tuple[int, int] = (0, 0)
    """The start and stamp of the last line that is in `history`."""
    revision: str | None = None


@contextmanager
def turn_to_unpack(packed_bytes: int, *, wait: bool = True) -> Iterator[bool]:
    """Saving or loading a large log takes megabytes, so runs take turns. Without `wait`, False if it is another's."""
    if packed_bytes < _SMALL_BYTES:
        yield True
    elif not _UNPACKING.acquire(blocking=wait):
        yield False
    else:
        try:
            yield True
        finally:
            _UNPACKING.release()


def name_for(record: Record, attempt: int) -> str:
    return f"{record.id}-{attempt}-log"


def render(record: Record, name: str, namespace: str, data: str) -> Object:
    return new_object(RUN_LOG, name, namespace, run_labels(record), record, data=data)


def from_config_map(config_map: Object, record: Record) -> Object:
    """The TrainingRunLog for a log that release 0.1.0 saved. `record` has the UID of the TrainingRun that owns it."""
    data = dig(config_map, "binaryData", "log.json.gz") or ""
    return render(record, name_of(config_map), config_map["metadata"]["namespace"], data)


def fetch(api: Api, record: Record, attempt: int) -> SavedLog:
    """Empty if there is none, or if an earlier run of the same name left it."""
    item = api.get(RUN_LOG, name_for(record, attempt))
    data = item.get("data", "") if item and is_owned_by(item, record.uid) else ""
    saved = decode(data, attempt, untagged_rank=untagged_rank(record))
    return saved._replace(revision=dig(item, "metadata", "resourceVersion"))


def untagged_rank(record: Record) -> int | None:
    """Whose metrics a line with no rank holds. The ranks of a user manifest may not tag theirs."""
    return 0 if record.job.manifest else None


def encode(log: SavedLog) -> str:
    starts = {
        key: {"lines": list(unpack(start.blocks)), "thinned": start.thinned, "until": start.until, "ended": start.ended}
        for key, start in log.starts.items()
    }
    document = {"version": VERSION, "starts": starts, "metrics": log.history.to_json()}
    text = json.dumps(document | {"metrics_until": log.history_until}, separators=(",", ":"), ensure_ascii=False)
    return base64.b64encode(gzip.compress(text.encode(), 4)).decode()


def decode(data: str, attempt: int, *, untagged_rank: int | None = None) -> SavedLog:
    """A log that is damaged, or of a later version, is empty: it must not stop the run."""
    if data:
        try:
            with turn_to_unpack(len(data)):
                return _parse(json.loads(gzip.decompress(base64.b64decode(data))), attempt, untagged_rank)
        except (LookupError, ValueError, TypeError, AttributeError, OSError, EOFError, zlib.error):
            pass
    return SavedLog({}, MetricHistory(attempt))


def _parse(document: Object, attempt: int, untagged_rank: int | None) -> SavedLog:
    if document["version"] > VERSION:
        raise ValueError("A later release saved it.")
    starts = {}
    for key, start in document["starts"].items():
        blocks = list(pack((int(at), rank, str(text)) for at, rank, text in start["lines"]))
        until = int(start.get("until") or blocks[-1].last)
        starts[int(key)] = SavedStart(blocks, start["thinned"], until, start.get("ended", False))
    if document["version"] > 1:
        key, stamp = map(int, document["metrics_until"])
        return SavedLog(starts, MetricHistory.from_json(attempt, document["metrics"]), (key, stamp))
    history, history_until = MetricHistory(attempt), (0, 0)
    for key in sorted(starts):
        for stamp, rank, text in unpack(starts[key].blocks):
            if history.add(stamp / MICROSECONDS, untagged_rank if rank is None else rank, text):
                history_until = key, stamp
    return SavedLog(starts, history, history_until)
