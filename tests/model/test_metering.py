"""A record's GPU time, as the stretches of a usage sheet."""

from datetime import timedelta
from pathlib import Path

import pytest

from mpiflow import MPIJob, Phase
from mpiflow.backends.base import Observation
from mpiflow.errors import LaterRelease, MpiflowError
from mpiflow.launch.events import read_event
from mpiflow.lifecycle import completion, log_events, transitions
from mpiflow.model import usage
from mpiflow.model.metering import sheet_name, sheet_of
from mpiflow.model.payer import Payer, gpu_type
from mpiflow.model.record import MAX_PAYERS, EarlierAttempts
from mpiflow.model.requests import Prepared, resubmitted
from mpiflow.model.status import SavedCheckpoint
from mpiflow.model.usage import Book, Sheet, Stretch
from support.records import START
from support.usage import HOUR, past_run
from support.user_manifests import mpi_job

LATER = START + 1000 * HOUR
H100 = {"nvidia.com/gpu.product": "H100"}


def hours(sheet, since=START, until=LATER):
    parts = list(filter(None, (each.within(since, until) for each in sheet.stretches)))
    seconds = sum(each.gpu_seconds for each in parts), sum(each.useful_seconds for each in parts)
    return tuple(round(each / 3600, 6) for each in seconds)


def test_only_training_that_was_kept_is_useful_and_each_hour_is_where_it_was():
    record = past_run("a", START, "starting", "training", "redone", "hung", "restarting", "training")
    sheet = sheet_of(record, LATER)

    assert hours(sheet) == (record.status().gpu_hours, 4) == (12, 4)
    assert hours(sheet, START + 1.5 * HOUR) == (9, 3)
    assert hours(sheet, START + 2 * HOUR, START + 5 * HOUR) == (6, 0)


def test_the_wait_in_the_queue_after_a_preemption_is_not_counted():
    record = past_run("a", START, "training", "queued", "queued", "training")
    record = record.with_attempt(seconds_run=3600, started=START + 3 * HOUR, preemptions=1)
    sheet = sheet_of(record, LATER)

    assert hours(sheet) == (record.status().gpu_hours, 4) == (4, 4)
    assert hours(sheet, START + HOUR, START + 3 * HOUR) == (0, 0)


def test_attempts_and_spans_that_the_record_has_no_room_for_still_count():
    record = past_run("a", START, *["training", "redone"] * 50)
    assert record.ledger.earlier
    assert hours(sheet_of(record, LATER)) == (200, 100)

    record = record.changed(earlier_attempts=EarlierAttempts(count=3, gpu_seconds=20 * 3600))
    record = record.with_attempt(not_before=START + 10 * HOUR, started=START + 10 * HOUR)
    assert hours(sheet_of(record, LATER)) == (record.status().gpu_hours, 100) == (200, 100)


@pytest.mark.parametrize(("phase", "useful"), [(Phase.SUCCEEDED, 2), (Phase.FAILED, 0), (Phase.CANCELLED, 0)])
def test_with_no_ledger_the_outcome_decides(phase, useful):
    assert hours(sheet_of(past_run("a", START, "training", phase=phase).changed(ledger=None), LATER)) == (2, useful)


def test_a_live_run_counts_until_now_and_deleting_it_wastes_what_no_checkpoint_has():
    live, now = past_run("a", START, "training", phase=Phase.RUNNING), START + 3 * HOUR
    saved = live.changed(live_checkpoints=(SavedCheckpoint(name="step-1", uri="s3://b/step-1"),))

    assert hours(sheet_of(live, now)) == hours(sheet_of(saved, now).closed(now)) == (6, 6)
    assert hours(sheet_of(live, now).closed(now)) == (6, 0)


@pytest.mark.parametrize(("forged", "least"), [([], 120), (["end"], 117), (["end", "launch restarts=0"], 117)])
def test_events_that_a_rank_writes_into_the_log_do_not_erase_its_time(forged, least):
    record = past_run("a", START, phase=Phase.STARTING).with_attempt(started=None)
    script = {0: "launch restarts=0", 1: "start rank=0", 7200: "end"} | dict(zip((10, 7190), forged, strict=False))
    for second in (0, 1, *range(10, 7201, 10)):
        now = START + timedelta(seconds=second)
        if second in script:
            logged = log_events.Logged(now.timestamp(), read_event(f"[mpiflow] {script[second]}"))
            record = log_events.apply_events(record, [logged], now)
        record = transitions.apply_observation(record, Observation("running" if second < 7200 else "succeeded"), now)
    record = completion.to_final_phase(completion.restart_or_collect(record, (), now), now)

    assert hours(sheet_of(record, LATER))[0] == pytest.approx(record.status().gpu_hours)
    assert 2 * least / 60 <= record.status().gpu_hours <= 4


def test_a_retry_is_charged_to_whoever_asked_for_it_in_its_own_queue():
    record, again = past_run("a", START, "redone", phase=Phase.FAILED, scheduling={"queue": "slow"}), START + 5 * HOUR
    job = record.job.merged({"scheduling": {"queue": "fast", "node_selector": H100}, "resources.gpus": 8})
    record = resubmitted(record, Prepared(job, {}, "bob"), again).with_attempt(step="training", started=again)

    stretches = sheet_of(record, again + HOUR).stretches

    assert [(each.user, each.queue, each.gpu_type, each.gpu_seconds / 3600) for each in stretches] == [
        ("alice", "slow", "", 2),
        ("bob", "fast", "H100", 8),
    ]
    for number in range(2 * MAX_PAYERS):
        record = record.with_payer(Payer(since=LATER + number * HOUR, user=str(number)))
    assert (len(record.payers), record.payers[0].user, record.payers[-1].user) == (MAX_PAYERS, "alice", str(number))


def test_the_type_is_the_one_that_the_pods_really_ask_for():
    def type_of(**fields):
        return gpu_type(MPIJob.from_dict({"name": "a", "command": ["true"], **fields}))

    manifest = mpi_job("image", "pass")
    manifest["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["nodeSelector"] = H100
    undone = {"worker": {"spec": {"nodeSelector": dict.fromkeys(H100)}}}

    assert type_of(scheduling={"node_selector": H100}) == gpu_type(MPIJob.from_dict(manifest)) == "H100"
    assert type_of(resources={"gpu_resource": "nvidia.com/mig-1g.10gb"}) == "nvidia.com/mig-1g.10gb"
    assert type_of() == type_of(scheduling={"node_selector": H100}, pod_patch=undone) == ""


def test_a_run_made_again_under_its_name_has_a_sheet_of_its_own():
    assert sheet_name(past_run("a", START, "training")) != sheet_name(past_run("a", LATER, "training"))


@pytest.mark.parametrize("apart", [timedelta(minutes=7), timedelta(days=1)])
def test_a_sheet_stays_small_and_keeps_its_totals(apart):
    many = [
        Stretch(start=START + n * apart, end=START + (n + 1) * apart, gpu_seconds=36, useful_seconds=18)
        for n in range(3000)
    ]

    sheet = Sheet(stretches=usage.bounded(many))

    assert len(sheet.stretches) <= usage.MAX_STRETCHES
    assert hours(sheet, until=START + 4000 * apart) == (30, 15)


def test_the_samples_of_the_first_version_open():
    folder = Path(__file__).with_name("samples") / "usage-v1"
    sheets = {path.stem: Sheet.parse(path.read_bytes(), path.name) for path in folder.iterdir()}

    assert hours(Sheet(stretches=tuple(Book("ml", sheets).stretches()))) == (10, 7)
    assert sheets["prices"].prices.of("H100") == 4.5
    assert all(Sheet.parse(sheet.to_json(), name) == sheet for name, sheet in sheets.items())


def test_a_later_sheet_is_not_called_damaged():
    with pytest.raises(LaterRelease, match="Upgrade"):
        Sheet.parse('{"version": 2, "stretches": 5}', "a")
    with pytest.raises(MpiflowError, match="a is damaged"):
        Sheet.parse('{"version": 1, "stretches": 5}', "a")
