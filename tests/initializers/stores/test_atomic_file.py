"""No change to a model pointer is lost, however a store handles conditional writes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.models.pointer import FILE, Pointer
from mpiflow_initializers.models.promotion import Candidate
from mpiflow_initializers.stores import open_store
from support.fault_servers import ignoring_conditions, like_ceph, refusing_conditions, s3_error

WRITES = [".claim", ".value", FILE]


def failing_every_if_match(request, answer):
    return s3_error(412, "PreconditionFailed") if "if-match" in request.headers else answer(request)


@pytest.fixture
def uri(bucket):
    return f"s3://{bucket}/current"


def promote(uri, run, score):
    return Pointer(uri).promote(Candidate(run, f"s3://models/{run}", None, "accuracy", score))


def runs_in_file(uri):
    return sorted(event["run"] for event in json.loads(open_store(uri).read(FILE).data)["events"])


@pytest.mark.parametrize("store", [like_ceph, ignoring_conditions, refusing_conditions, failing_every_if_match])
def test_writers_that_start_together_all_leave_their_change(proxy, uri, minio, bucket, store):
    proxy.fault, scores = store, (5, 9, 2, 7)
    start = threading.Barrier(len(scores))

    def race(score):
        start.wait()
        promote(uri, f"run-{score}", score)

    with ThreadPoolExecutor(len(scores)) as pool:
        list(pool.map(race, scores))

    assert Pointer(uri).read().current.run == "run-9"
    assert runs_in_file(uri) == sorted(f"run-{score}" for score in scores)
    promote(uri, "last", 1)
    assert len(minio.keys(bucket)) == (1 if store is like_ceph else 2)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("first_ever", [True, False])
def test_a_write_that_arrives_after_a_rivals_whole_change_undoes_nothing(proxy, uri, write, first_ever):
    def overtake(request, answer):
        if request.method == "PUT" and request.path.endswith(write):
            proxy.fault = ignoring_conditions
            promote(uri, "rival", 9)
        return ignoring_conditions(request, answer)

    proxy.fault = ignoring_conditions
    earlier = [] if first_ever else [promote(uri, "first", 1).current.run]
    proxy.fault = overtake
    promote(uri, "slow", 5)

    assert runs_in_file(uri) == [*earlier, "rival", "slow"]
    assert Pointer(uri).read().current.run == "rival"


@pytest.mark.parametrize("write", WRITES)
def test_a_writer_that_dies_blocks_nobody_and_its_retry_finishes_the_change(proxy, uri, write):
    def die(request, answer):
        if request.method == "PUT" and request.path.endswith(write):
            return s3_error(409, "Killed")
        return ignoring_conditions(request, answer)

    proxy.fault = ignoring_conditions
    promote(uri, "one", 1)
    proxy.fault = die
    with pytest.raises(MpiflowError, match="Killed"):
        promote(uri, "two", 2)

    proxy.fault = ignoring_conditions
    promote(uri, "two", 2)
    assert runs_in_file(uri) == ["one", "two"]


def test_a_stored_journal_outranks_the_older_file_beside_it():
    assert Pointer(str(Path(__file__).with_name("samples") / "journal-v1")).read().current.run == "two"


def test_credentials_for_the_pointers_file_alone_still_change_it(proxy, uri):
    proxy.fault = lambda request, answer: (
        answer(request) if request.path.endswith(FILE) else s3_error(403, "AccessDenied")
    )
    promote(uri, "one", 1)
    promote(uri, "two", 2)
    assert Pointer(uri).read().current.run == "two"
