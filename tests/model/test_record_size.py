"""A stored record stays small, and what decisions and totals need survives that."""

import json
import random
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from mpiflow.model.record import Attempt, Change, Record
from mpiflow.model.record_size import KEPT_ATTEMPTS, MAX_BYTES
from mpiflow.model.status import Collection, Diagnosis, Fact, Phase, SavedCheckpoint, WorkerState
from support.records import START


def reopened(record):
    return Record.parse(record.to_json(), record.id, "")


def workers_of(count, state=lambda index: "running"):
    return tuple(
        WorkerState(index=n, state=state(n), name=f"sft-abc-1-node-0-{n}-x7k2p", node=f"ip-10-0-{n}.ec2.internal")
        for n in range(count)
    )


def failed(number, workers, text="It was killed.", **fields):
    started = START + timedelta(hours=number)
    times = {"not_before": started, "launched": started, "started": started, "ended": started + timedelta(minutes=7)}
    diagnosis = Diagnosis(kind=f"kind-{number % 3}", summary=text, worker=0, evidence=[text] * 3)
    return Attempt(number=number, outcome="failed", workers=workers, diagnosis=diagnosis, **times, **fields)


def totals(record):
    earlier, attempts = record.earlier_attempts, record.attempts
    sums = Counter(each.diagnosis.kind for each in attempts) + Counter(earlier.failures if earlier else {})
    sums["attempts"] = len(attempts) + (earlier.count if earlier else 0)
    sums["preemptions"] = sum(each.preemptions for each in attempts) + (earlier.preemptions if earlier else 0)
    sums["gpu"] = sum(each.gpus * each.seconds(START) for each in attempts) + (earlier.gpu_seconds if earlier else 0)
    return sums


def random_record(rng, base):
    def size(most):
        return rng.choice([1, rng.randint(1, min(most, 30)), rng.randint(1, most), most])

    def text():
        return rng.choice("x\u00e9\U0001f600\x01") * size(3000)

    states = rng.choice([["running"], ["lost"], ["pending", "running", "ended", "lost"]])
    workers, count, summary = workers_of(size(10_000), lambda _: rng.choice(states)), size(2000), text()
    facts = tuple(Fact(source="pod", reason=str(n), message=text()) for n in range(size(200)))
    attempts = [
        failed(n, workers if n > count - 3 else workers[:3], gpus=rng.randint(0, 64), preemptions=rng.randint(0, 2))
        for n in range(1, count + 1)
    ]
    attempts[-12:] = [each.model_copy(update={"facts": facts[:10]}) for each in attempts[-12:]]
    metrics = {f"metric-{n}": n / 7 for n in range(size(20_000))}
    saves = [SavedCheckpoint(name=f"step-{n}", step=n, uri=f"s3://ckpt/step-{n}") for n in range(size(5000))]
    return base.changed(
        attempts=tuple(attempts),
        history=tuple(Change(time=START, attempt=count, phase=Phase.RUNNING, detail=text()) for _ in range(size(200))),
        restarts=count - 1,
        metrics=metrics,
        warnings=tuple(text() for _ in range(size(20))),
        collection=Collection(checkpoints=saves, metrics=metrics, model="s3://ckpt/" + "m" * 900, skipped=[text()]),
    ).with_attempt(
        facts=facts,
        avoid_nodes=tuple(f"node-{n}" for n in range(count)),
        diagnosis=Diagnosis(kind="last", summary=summary, evidence=[summary] * 8),
    )


@pytest.mark.parametrize("seed", range(25))
def test_any_record_fits_and_keeps_its_totals(record, seed):
    whole = random_record(random.Random(seed), record(env={"LARGE": "x" * 100_000}))

    text = whole.to_json()
    opened = Record.parse(text, "run", "")

    assert len(text.encode()) <= MAX_BYTES + len(whole.job.model_dump_json())
    assert totals(opened) == totals(whole)
    assert [(each.index, each.state) for each in opened.attempt.workers] == [
        (each.index, each.state) for each in whole.attempt.workers
    ]
    for name in ("job", "restarts", "phase", "attempt_name"):
        assert getattr(opened, name) == getattr(whole, name)
    assert opened.collection.model == whole.collection.model
    assert opened.collection.checkpoints[0] == whole.collection.checkpoints[0]
    assert opened.to_json() == text


def test_a_record_that_fits_loses_nothing_however_large_its_job(record):
    whole = record(env=dict.fromkeys("ABC", "x" * 100000))
    whole = whole.changed(attempts=tuple(failed(number, workers_of(256)) for number in range(1, 9)))

    assert reopened(whole) == whole


def test_the_oldest_attempts_healthy_workers_go_first(record):
    workers = workers_of(256, lambda index: "lost" if index == 9 else "ended")

    opened = reopened(record().changed(attempts=tuple(failed(number, workers) for number in range(1, 31))))

    assert len(opened.attempts) == 30
    assert opened.attempts[0].workers == (workers[0], workers[9])  # The blamed one, and the lost one.
    assert opened.attempts[-5].workers == workers


def test_totals_add_up_over_many_saves(record):
    whole = stored = record().changed(attempts=(failed(1, (), gpus=8),))
    for first in range(2, 2002, 100):
        more = [
            failed(n, workers_of(2), gpus=8).model_copy(update={"launched": None}) for n in range(first, first + 100)
        ]
        whole = whole.changed(attempts=(*whole.attempts, *more))
        stored = reopened(stored.changed(attempts=(*stored.attempts, *more)))

    assert KEPT_ATTEMPTS < len(stored.attempts) < 1000
    assert totals(stored) == totals(whole)
    assert stored.ever_launched


def test_ten_thousand_workers_cost_no_attempt_and_are_not_stored_again_when_seen_again(record):
    workers = workers_of(10_000, lambda index: "lost" if index == 7777 else "running")
    whole = record().changed(attempts=tuple(failed(number, workers[:2]) for number in range(1, 51)))

    opened = reopened(whole.with_attempt(workers=workers))

    assert len(opened.attempts) == 50
    assert opened.attempt.workers[7777] == workers[7777]
    assert opened.with_attempt(workers=workers).to_json() == opened.to_json()


def test_the_sample_of_a_shrunk_record_opens():
    text = (Path(__file__).parent / "samples/shrunk-record-v1.json").read_text()

    opened = Record.parse(text, "run", "")

    assert [worker.state for worker in opened.attempt.workers] == ["running", "pending", "lost", "ended"]
    assert opened.attempt.workers[2].node == "gpu-2"
    assert json.loads(opened.to_json())["earlier_attempts"].items() >= json.loads(text)["earlier_attempts"].items()
