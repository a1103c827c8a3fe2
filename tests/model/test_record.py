"""Records that another release wrote."""

import json

import pytest

from mpiflow import MpiflowError
from mpiflow.model.record import Record


def test_fields_of_a_later_release_survive_a_save(record):
    stored = json.loads(record().model_dump_json())
    stored["goodput"], stored["attempts"][0]["restarts_in_place"] = 0.9, 2

    changed = Record.parse(json.dumps(stored), "run", "").with_attempt(step="over").with_warning("late")
    saved = json.loads(changed.model_dump_json())

    assert (saved["goodput"], saved["attempts"][0]["restarts_in_place"]) == (0.9, 2)
    assert (saved["attempts"][0]["step"], saved["warnings"]) == ("over", ["late"])


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored.update(version=99),
        lambda stored: stored["job"].update(a_new_field="10m"),
        lambda stored: stored["job"]["resources"].update(a_new_field=1),
        lambda stored: stored["history"][0].update(phase="Paused"),
    ],
)
def test_a_record_of_a_later_release_is_never_called_damaged(record, change):
    change(stored := json.loads(record().model_dump_json()))

    with pytest.raises(MpiflowError, match=r"later release of mpiflow\. Upgrade mpiflow to read it\.$"):
        Record.parse(json.dumps(stored), "run", "Remove it.")


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', b"\xff{"])
def test_a_damaged_record_comes_with_the_remedy(text):
    with pytest.raises(MpiflowError, match=r"is damaged\. Remove it\."):
        Record.parse(text, "run", "Remove it.")
