"""What clients see of a TrainingRun before and after the controller has taken in its spec."""

from datetime import UTC, datetime, timedelta

from mpiflow import MPIJob, Phase
from mpiflow.backends.kubernetes.training_runs import intake
from mpiflow.backends.kubernetes.training_runs.spec import render_run, with_request
from mpiflow.backends.kubernetes.training_runs.status import is_settled, render_status, stored_record
from mpiflow.lifecycle import completion, transitions
from mpiflow.lifecycle.submission import new_record
from mpiflow.model.record import Registering
from mpiflow.model.requests import Claim, Prepared, Request

NOW = datetime(2026, 12, 1, tzinfo=UTC)
PREPARED = Prepared(MPIJob(name="a", image="image", command=["true"]), {}, "submitter")


class Stored:
    """A TrainingRun, written as the API server would store it."""

    def __init__(self, **request):
        self.item = render_run(new_record(PREPARED, "key"), Request(**request), "ml")
        self.item["metadata"] |= {"uid": "1", "resourceVersion": "1", "generation": 1}
        self.item["metadata"]["creationTimestamp"] = NOW.isoformat()

    def seen(self):
        return intake.preview(self.item, NOW)

    def ask(self, **request):
        self.item["spec"] = with_request(self.item["spec"], self.seen(), Request(**request), "colleague")
        self.item["metadata"]["generation"] += 1

    def reconcile(self, change=lambda record: record, now=NOW, settled=False):
        record = intake.take_in(self.item, stored_record(self.item), lambda job: Prepared(job, {}, ""), now)
        self.item["status"] = render_status(self.item, change(record), now, settled=settled)
        return self.seen()


def failing(record):
    return transitions.fail(record, "stall", "", NOW)


def failed(record):
    return completion.to_final_phase(completion.restart_or_collect(failing(record).changed(restarts=9), (), NOW), NOW)


def test_a_cancel_that_comes_before_the_controller_has_seen_the_run_holds():
    run = Stored()
    run.ask(cancel="A mistake.")

    assert (run.seen().provisional, run.seen().cancel) == (True, "A mistake.")
    record = run.reconcile()
    assert (record.provisional, record.cancel, record.cancelled_by) == (False, "A mistake.", "colleague")


def test_a_retry_shows_at_once_so_that_no_waiter_takes_the_old_failure_and_no_client_asks_twice():
    run = Stored()
    assert run.reconcile(failed, settled=True).phase == Phase.FAILED
    assert is_settled(run.item)

    run.ask(retry=PREPARED)

    assert not is_settled(run.item)
    for record in (run.seen(), run.reconcile(), run.reconcile()):
        assert (record.phase, record.attempt.number, record.diagnosis) == (Phase.RESTARTING, 2, None)


def test_a_submission_that_is_raised_while_an_attempt_stops_waits_for_its_end():
    run = Stored()
    run.reconcile(failing)
    run.item["spec"]["submission"] = run.item["metadata"]["generation"] = 2

    assert run.reconcile().attempt.number == 1
    run.reconcile(failed, settled=True)
    assert not is_settled(run.item)
    assert run.reconcile().attempt.number == 2


def test_a_lease_counts_from_when_the_controller_sees_each_renewal_and_ends_with_its_owner():
    minute, later = timedelta(minutes=1), NOW + timedelta(hours=1)
    run = Stored(claim=Claim("first", {}), lease=minute)

    assert run.reconcile().lease_until == run.reconcile(now=later).lease_until == NOW + minute
    run.ask(lease=minute)
    assert run.reconcile(now=later).lease_until == later + minute
    run.ask(claim=Claim(None, {}))
    assert (run.reconcile().owner, run.seen().lease_until) == (None, None)


def test_a_retry_that_leaves_the_cancel_in_place_says_so_and_starts_once_that_is_removed():
    run = Stored()
    run.ask(cancel="Stop.")
    run.reconcile(failed)
    run.item["spec"]["submission"] = run.item["metadata"]["generation"] = 3

    for record in (run.seen(), run.reconcile(settled=True)):
        assert (record.phase.final, record.attempt.number) == (True, 1)
    assert "spec.cancel is set" in record.status().warnings[-1]
    assert is_settled(run.item)
    del run.item["spec"]["cancel"]
    run.item["metadata"]["generation"] = 4
    assert (run.reconcile().attempt.number, run.seen().refusal) == (2, None)


def test_values_that_kubectl_may_have_changed_are_named():
    run = Stored()
    run.item["spec"]["job"]["env"] = {"MODE": 493, "FAST": False, "QUOTED": "0755"}

    [warning] = run.reconcile().warnings

    assert "env.MODE is 493, env.FAST is false." in warning


def test_a_request_to_register_shows_at_once_and_is_taken_in_once():
    run = Stored()
    run.reconcile(lambda record: completion.to_final_phase(record.with_attempt(outcome="succeeded"), NOW), settled=True)
    asked = Registering(id="1", to="https://registry.example", kind="mlflow", name="a", metrics={"holdout.f1": 0.5})

    run.ask(register=asked)

    assert not run.seen().idle
    assert run.reconcile().registration.request() == asked.request()
    done = asked.model_copy(update={"state": "registered", "version": "3"})
    run.reconcile(lambda record: record.changed(registration=done))
    assert run.reconcile().idle
    assert run.item["status"]["registration"] == {"state": "registered", "to": asked.to, "name": "a", "version": "3"}
