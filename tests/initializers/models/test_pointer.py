"""The model pointer, in a folder and on MinIO."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.models.pointer import FILE, Pointer, operate
from mpiflow_initializers.models.promotion import Candidate
from mpiflow_initializers.staging import stage
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish, unpublish


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    if request.param == "folder":
        return f"{tmp_path}/store"
    request.getfixturevalue("s3_env")
    return f"s3://{request.getfixturevalue('bucket')}"


@pytest.fixture
def pointer(root):
    return Pointer(f"{root}/current")


@pytest.fixture
def candidate(root, pointer, tmp_path):
    """Publishes a model whose one file holds the run's name, as measured against the current version."""

    def make(run, score, **fields):
        (tmp_path / run).mkdir()
        (tmp_path / run / "weights").write_text(run)
        digest = publish(tmp_path / run, open_store(f"{root}/{run}/model")).manifest.digest
        current = pointer.read().current
        against = {"against": current.number, "against_score": current.score} if current else {}
        fields = against | {"fingerprint": {"dataset": run}} | fields
        return Candidate(run, f"{root}/{run}/model", digest, "accuracy", score, **fields)

    return make


def staged_weights(pointer, folder):
    stage.stage(pointer.uri, folder)
    return (folder / "weights").read_text()


def test_staging_a_pointer_gives_the_current_model_through_promotions_and_rollbacks(pointer, candidate, tmp_path):
    for run, score in (("one", 0.7), ("two", 0.8), ("worse", 0.1), ("three", 0.9)):
        pointer.promote(candidate(run, score))
    assert staged_weights(pointer, tmp_path / "model") == "three"

    pointer.roll_back(reason="rude answers")
    assert staged_weights(pointer, tmp_path / "model") == "two"
    pointer.roll_back()
    assert staged_weights(pointer, tmp_path / "model") == "one"
    pointer.roll_back(to=3)
    assert staged_weights(pointer, tmp_path / "model") == "three"

    events = pointer.read().events
    assert [event.version for event in events] == [1, 2, 2, 3, 2, 1, 3]
    assert events[4].reason == "From version 3: rude answers"


def test_a_pointer_with_no_model_cannot_be_staged(pointer, candidate, tmp_path):
    pointer.promote(candidate("broken", None))

    with pytest.raises(BadInput, match="names no model yet"):
        stage.stage(pointer.uri, tmp_path / "model")


def test_a_model_that_was_replaced_behind_the_pointer_is_not_staged(pointer, candidate, tmp_path):
    promoted = candidate("one", 0.7)
    pointer.promote(promoted)
    (tmp_path / "one/weights").write_text("other")
    unpublish(open_store(promoted.uri))
    publish(tmp_path / "one", open_store(promoted.uri))

    with pytest.raises(MpiflowError, match=promoted.digest):
        stage.stage(pointer.uri, tmp_path / "model")


def test_of_runs_that_race_the_best_wins_and_none_is_lost(pointer, candidate):
    pointer.promote(candidate("first", 0.1))
    rivals = [candidate(f"run-{score}", score / 10) for score in (5, 9, 2, 7, 3, 8)]
    start = threading.Barrier(len(rivals))

    def race(rival):
        own = Pointer(pointer.uri)
        start.wait()
        own.promote(rival)

    with ThreadPoolExecutor(len(rivals)) as pool:
        list(pool.map(race, rivals))

    state = pointer.read()
    scores = [version.score for version in state.versions]
    assert (state.current.run, scores) == ("run-9", sorted(scores))
    assert sorted(event.run for event in state.events[1:]) == sorted(rival.run for rival in rivals)


def test_a_repeated_promotion_does_not_undo_a_rollback(pointer, candidate):
    pointer.promote(candidate("one", 0.7))
    second = candidate("two", 0.8)
    pointer.promote(second)
    rolled_back = pointer.roll_back()

    assert pointer.promote(second) == rolled_back
    assert (rolled_back.current.run, rolled_back.trained_run) == ("one", "two")


def test_a_rollback_that_cannot_work_changes_nothing(pointer, candidate):
    with pytest.raises(BadInput, match="nothing to roll back"):
        pointer.roll_back()
    first = candidate("one", 0.7)
    pointer.promote(first)
    with pytest.raises(BadInput, match="is the first"):
        pointer.roll_back()
    before = pointer.promote(candidate("two", 0.8))
    with pytest.raises(BadInput, match="from 1 to 2"):
        pointer.roll_back(to=7)
    unpublish(open_store(first.uri))
    with pytest.raises(MpiflowError, match="Version 1 is gone"):
        pointer.roll_back()

    assert pointer.read() == before


@pytest.mark.parametrize(("content", "expected"), [(b'{"format": 1, "ver', "damaged"), (b'{"format": 2}', "Upgrade")])
def test_a_file_that_cannot_be_read_is_never_overwritten(pointer, candidate, content, expected):
    first = candidate("one", 0.7)
    open_store(pointer.uri).put(FILE, content)

    with pytest.raises(MpiflowError, match=expected):
        pointer.promote(first)

    assert open_store(pointer.uri).read(FILE).data == content


def test_the_file_names_the_current_model_for_readers_without_mpiflow(pointer, candidate):
    first = candidate("one", 0.7)
    pointer.promote(first)

    assert json.loads(open_store(pointer.uri).read(FILE).data)["current"]["uri"] == first.uri


def test_a_long_history_comes_in_pages_that_fit_a_tasks_result(tmp_path):
    for night in range(40):
        Pointer(str(tmp_path)).promote(Candidate(f"run-{night}", "s3://models/a", None, "loss", None))

    pages = [operate("pointer.history", {"pointer": str(tmp_path)}, Credentials())]
    while pages[-1]["more"]:
        arguments = {"pointer": str(tmp_path), "before": pages[-1]["events"][-1]["number"]}
        pages.append(operate("pointer.history", arguments, Credentials()))

    assert [event["number"] for page in pages for event in page["events"]] == list(range(40, 0, -1))
    assert max(len(json.dumps(page)) for page in pages) < 4000
