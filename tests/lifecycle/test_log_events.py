"""The record follows the restarts that the launcher makes by itself, and accounts for the run's time."""

from datetime import timedelta

import pytest

from mpiflow.backends.base import Observation, TaskState
from mpiflow.diagnosis import sample
from mpiflow.errors import Conflict
from mpiflow.job import MPIJob
from mpiflow.lifecycle import reconcile
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared, new_record, resubmitted
from mpiflow.model.status import LogLine, Phase, TimeSplit
from mpiflow_initializers.tasks.spec import TaskResult
from support.records import START

T0 = START.timestamp()
KILLED = "restart number={} kind=killed rank=3 worker=1 wait=0 -- rank 3 was killed"
MANIFEST = {
    "apiVersion": "trainer.kubeflow.org/v1alpha1",
    "kind": "TrainJob",
    "metadata": {"name": "a"},
    "spec": {"runtimeRef": {"name": "mpi"}, "trainer": {"image": "train:1"}},
}


class Script:
    """A backend whose clock, log and observations the test sets. Times are seconds since the submission."""

    def __init__(self, job):
        self.prepared = Prepared(job, {}, "")
        self.stored = new_record("sft-abc", "key", self.prepared, START).to_json()
        self.now, self.seen, self.lines, self.saves, self.conflicts = START, Observation("queued"), [], 0, 0
        self.new_controller()

    def new_controller(self):
        self.reconciler = reconcile.Reconciler(self, "sft-abc")

    def log(self, second, *events):
        number = self.load().attempt.number
        self.lines += [LogLine(T0 + second + n / 1e5, number, None, f"[mpiflow] {e}") for n, e in enumerate(events)]

    def launch(self, second, restarts=0, saved=None):
        """Its ranks start two seconds later."""
        resume = "resume" if saved is None else f"resume checkpoint=step-1 saved={T0 + saved}"
        self.log(second, f"launch restarts={restarts}", resume)
        self.log(second + 2, "start rank=0 size=2", "start rank=1 size=2")

    def see(self, second, state, detail="", **fields):
        self.now, self.seen = START + timedelta(seconds=second), Observation(state, detail, **fields)
        return self.reconciler.reconcile().status(self.now)

    def load(self, run="sft-abc", fresh=False):
        return Record.parse(self.stored, run, "")

    def save(self, record):
        if self.conflicts:
            self.conflicts -= 1
            raise Conflict("Another write came first.")
        self.stored, self.saves = record.to_json(), self.saves + 1
        return self.load()

    def observe(self, record):
        return self.seen

    def attempt_logs(self, record, after=""):
        numbered = list(enumerate(self.lines, 1))[int(after or 0) :]
        return ((line, str(n)) for n, line in numbered if line.attempt == record.attempt.number)

    def task(self, record, name, task):
        return TaskState(TaskResult(value={}))

    def can_run_tasks(self, job):
        return False

    def start(self, record):
        pass

    def stop(self, record):
        return True


@pytest.fixture
def script(monkeypatch):
    """A run on two GPUs that has queued for 100 s and has just been admitted."""

    def make(job=None, **fields):
        job = job or {"name": "sft", "command": ["train"], "workers": 2, "resources": {"gpus": 1}}
        run = Script(MPIJob.from_dict(job | fields))
        monkeypatch.setattr(reconcile, "now", lambda: run.now)
        run.see(0, "queued")
        run.see(100, "starting")
        return run

    return make


@pytest.fixture
def run(script):
    """Its ranks have run since second 110."""
    run = script()
    run.launch(108)
    run.see(111, "running")
    return run


def phases(run):
    return [change.phase.value for change in run.load().history][3:]


def test_a_restart_shows_from_its_event_and_counts_from_its_launch(run):
    run.log(200, "exit rank=3 code=137", "stopping", KILLED.format(1).replace("wait=0", "wait=5"))
    waiting = run.see(201, "running")
    run.launch(205, restarts=1)
    again = run.see(208, "running")

    assert (waiting.phase, waiting.restarts) == (Phase.RESTARTING, 0)
    assert waiting.detail == "rank 3 was killed (killed); restart 1 of 3 in 5s"
    assert (again.phase, again.detail, again.restarts, again.attempt) == (Phase.RUNNING, "", 1, 1)
    assert [(each.kind, each.rank, each.worker) for each in again.recent_restarts] == [("killed", 3, 1)]


def test_a_restart_between_two_reconciles_is_in_the_history_after_all_that_a_waiter_saw(run):
    run.stored = run.load().with_note("Uploads work again.", START + timedelta(seconds=204)).to_json()
    run.log(200, KILLED.format(1))
    run.launch(201, restarts=1)
    run.see(205, "running")

    *_, restarting, running = run.load().history
    assert phases(run) == ["Running", "Restarting", "Running"]
    assert run.load().notes[0].time.timestamp() < restarting.time.timestamp() < running.time.timestamp()


def test_events_count_once_through_a_failed_save_and_a_new_controller(run):
    run.log(200, "warning -- Rank 1 may hang.", KILLED.format(1))
    run.launch(201, restarts=1)
    run.conflicts = 1
    first = run.see(205, "running")
    saves = run.saves
    run.new_controller()
    later = run.see(5000, "running")

    assert (first.restarts, first.warnings) == (1, ("Rank 1 may hang.",))
    assert (later.restarts, run.saves) == (1, saves + 1), "It notes only that it has seen the pods run."
    assert later.goodput > 0.97 > first.goodput


def test_a_restart_that_is_never_launched_does_not_count_and_a_new_attempt_adds_one(run):
    run.log(200, KILLED.format(1))
    run.launch(201, restarts=1)
    run.log(300, "fault kind=worker-lost worker=1 -- gone", KILLED.format(2), "end outcome=failed code=1")
    status = run.see(301, "failed")

    assert (status.attempt, status.restarts, run.load().attempts[0].starts.failures) == (2, 2, {"killed": 1})
    run.see(320, "starting")
    run.launch(330, restarts=2)
    status = run.see(333, "running")
    assert (status.restarts, status.time_split.restarting) == (2, 3 + 32)


def test_a_pod_that_is_replaced_is_one_restarting_phase(run):
    assert run.see(112, "starting").phase == Phase.RUNNING  # The pod's status is behind the log.
    replacing = run.see(200, "starting", "1/2 workers running")
    run.see(230, "running")
    run.log(230.5, "fault kind=launcher-lost -- gone", "restart number=1 kind=launcher-lost -- the launcher was lost")
    run.see(231, "running")
    run.launch(232, restarts=1, saved=200)
    status = run.see(240, "running")

    assert (replacing.phase, replacing.detail) == (Phase.RESTARTING, "1/2 workers running")
    assert phases(run) == ["Running", "Restarting", "Running"]
    assert status.time_split == TimeSplit(training=96, queued=100, starting=10, restarting=34)


def test_a_pod_that_only_seemed_lost_leaves_the_run_running(run):
    run.see(200, "starting")
    run.see(201, "running")

    assert run.see(215, "running").phase == Phase.RUNNING


def two_faults(run):
    run.launch(108)
    run.log(199, "exit rank=0 code=0")
    run.log(200, "exit rank=3 code=137")
    run.log(203, KILLED.format(1))
    run.launch(208, restarts=1, saved=180)
    run.log(900, "fault kind=hang rank=1 hung=600 -- stuck", "stopping", "restart number=2 kind=hang -- rank 1 hung")
    run.launch(908, restarts=2, saved=250)


@pytest.mark.parametrize("outage", [False, True])
@pytest.mark.parametrize(("outcome", "training", "redone"), [("succeeded", 300, 70), ("failed", 200, 170)])
def test_the_split_is_the_same_whenever_the_log_is_read(script, outage, outcome, training, redone):
    run = script(max_restarts=2)
    two_faults(run)
    run.log(1100, f"end outcome={outcome} saved={T0 + 1000}")
    run.log(1100.7, f"end outcome={outcome} code=0")  # From a launcher that replaced it.
    lines, run.lines = run.lines, []
    for line in [] if outage else lines:
        run.lines.append(line)
        run.see(line.time - T0 + 0.5, "running")
    run.see(9000 if outage else 1102, "running")  # A new controller observes before its log has caught up.
    run.lines = lines
    status = run.see(9001, outcome)

    assert status.phase.final
    assert status.time_split == TimeSplit(
        training=training, queued=100, starting=10, restarting=20, hung=600, redone=redone
    )
    assert (status.goodput, status.restarts) == (training / 1000, 2)
    assert status.gpu_hours == pytest.approx(2 * 992 / 3600, abs=1e-6)
    assert run.load().status() == status


@pytest.mark.parametrize("observed", [False, True])
def test_a_preemption_is_queued_time_and_no_restart(run, observed):
    run.log(200, "stopping", f"end outcome=terminated saved={T0 + 190}")
    if observed:
        run.see(200, "queued")
        run.see(498, "starting")
    run.launch(498, saved=190)
    run.see(501, "running")
    status = run.see(600, "running")

    assert status.time_split == TimeSplit(training=180, queued=398, starting=10, restarting=2, redone=10)
    assert (status.goodput, status.restarts) == (0.36, 0)
    assert run.load().attempt.seconds(run.now) == pytest.approx(92 + 102, abs=3)


def test_the_gap_before_a_retry_and_its_first_wait_do_not_lower_goodput(run):
    run.log(200, "exit rank=0 code=1", f"end outcome=failed code=1 saved={T0 + 150}")
    assert run.see(201, "failed").goodput == 0.4
    run.stored = resubmitted(run.load(), run.prepared, START + timedelta(seconds=5000)).to_json()
    run.see(5000, "queued")
    run.see(5050, "starting")
    run.launch(5058, saved=150)
    status = run.see(5150, "running")

    assert status.time_split == TimeSplit(training=130, queued=150, starting=20, redone=50)
    assert status.goodput == 0.65


def test_a_run_that_only_seemed_admitted_has_no_goodput(script):
    status = script().see(130, "queued")

    assert (status.goodput, status.time_split) == (None, TimeSplit(queued=130))


def test_a_user_manifest_is_measured_by_its_observed_states(script):
    run = script(MANIFEST)
    for second, state in ((110, "running"), (200, "queued"), (250, "starting"), (260, "running")):
        run.see(second, state)

    assert run.see(300, "succeeded").time_split == TimeSplit(training=130, queued=150, starting=10, restarting=10)


def test_the_timeout_spans_restarts(script):
    run = script(timeout="15m")
    two_faults(run)

    assert run.see(1000, "running").phase == Phase.RUNNING
    assert run.see(1010, "running").diagnosis.kind == "timeout"


def test_the_stall_timeout_is_exact_for_a_manifest_and_otherwise_a_backstop(script):
    run = script(stall_timeout="1m")
    run.launch(108)
    assert run.see(229, "running").phase == Phase.RUNNING
    run.log(229.5, KILLED.format(1))
    assert run.see(2000, "running").phase == Phase.RESTARTING
    run.launch(2000, restarts=1)
    assert run.see(2121, "running").phase == Phase.RUNNING
    run.see(2123, "running")
    assert run.load().attempts[0].diagnosis.kind == "stall"

    run = script(MANIFEST)
    run.stored = (old := run.load()).changed(job=old.job.merged({"stall_timeout": "1m"})).to_json()
    run.see(110, "running")
    assert run.see(171, "running").phase != Phase.RUNNING
    assert run.load().attempts[0].diagnosis.kind == "stall"


def test_a_fresh_start_is_warned_of_though_its_events_come_apart(run):
    run.log(200, KILLED.format(1), "launch restarts=1", "skipped -- step-5: it is cut short")
    run.see(201, "running")
    run.log(202, "resume")

    assert "step-5: it is cut short" in run.see(203, "running").warnings[0]


def test_a_sample_of_a_long_log_keeps_every_restart(run):
    for number in range(1, 41):
        run.log(200 * number, *(f"exit rank={rank} code=143" for rank in range(64)), KILLED.format(number))
        run.launch(200 * number + 1, restarts=number, saved=200 * number)
        run.log(200 * number + 4, *(f"start rank={rank} size=64" for rank in range(2, 64)))
    run.lines = sample(run.lines, 110_000)
    run.new_controller()
    status = run.see(8100, "running")

    assert (run.load().attempt.starts.failures, len(status.recent_restarts)) == ({"killed": 40}, 5)
    assert status.time_split.restarting == pytest.approx(40 * 3, abs=0.1)
