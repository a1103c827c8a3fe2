"""A run's registration, on the local backend."""

import threading
from datetime import UTC, datetime, timedelta

import pytest

from mpiflow import BadInput, InvalidJob, JobFailed, MPIJob, Phase, Unavailable
from mpiflow.backends.base import TaskState
from mpiflow.lifecycle import registration
from mpiflow.model.record import run_name
from mpiflow.model.status import Collection
from mpiflow.workflows import retraining
from support.local_runs import alive, kill_driver, mpiflow, mpiflow_json, processes_of
from support.model_registry import down, needing
from support.waiting import until
from support.webhooks import receiver

TRAIN = """echo weights > "$MPIFLOW_OUTPUT/model"; echo '{"loss": 0.25}'"""
SOMEWHERE = {"to": "https://registry.example", "kind": "kubeflow"}


@pytest.fixture
def job(tmp_path):
    return MPIJob(name="sft", command=TRAIN, checkpoints=tmp_path / "store")


def registered(run):
    until(lambda: run.record().idle, "the registration", 300)
    return run.record().status().registration


def test_the_version_is_in_the_status_the_report_and_the_webhook(client, job, registry):
    with receiver() as hook:
        run = client.submit(job.merged({"register": registry.field, "webhook": hook.url}))
        status = run.wait(timeout=300)

    done, [version], [(_, _, posted)] = registered(run), registry.versions(), hook.posts
    assert (done.state, done.version, done.uri) == ("registered", run.id, f"file://{status.model}")
    assert version["customProperties"]["metric.loss"]["double_value"] == 0.25
    assert posted["registration"]["name"] == registry.name
    words = f"version {run.id} of {registry.name} in {registry.url}"
    assert words in mpiflow("status", run.id, "--local").stdout
    assert words in run.report_html()


def test_a_registry_that_is_down_fails_nothing_and_is_tried_again_with_no_client(client, job, registry):
    registry.fault = down
    run = client.submit(job.merged({"register": registry.field}))

    assert run.wait(timeout=300).phase == Phase.SUCCEEDED
    [warning] = until(lambda: run.record().status().warnings, "the warning", 300)
    assert "not yet registered" in warning
    assert "HTTP 503" in warning

    registry.fault = None
    assert registered(run).tries >= 2
    assert len(registry.versions()) == 1
    assert run.status().warnings == ()
    until(lambda: not processes_of(run), "the driver to end")


def test_a_task_and_a_driver_that_are_killed_after_the_write_leave_one_version(client, job, registry):
    written, killed = threading.Event(), threading.Event()

    def hold(request, answer):
        done = answer(request)
        if request.method == "POST" and request.path.endswith("/model_versions"):
            written.set()
            killed.wait(300)
        return done

    registry.fault = hold
    run = client.submit(job.merged({"register": registry.field}))
    assert written.wait(300)
    kill_driver(run)
    for process in filter(alive, processes_of(run)):
        process.kill()
    killed.set()

    assert run.wait(timeout=300).phase == Phase.SUCCEEDED
    assert registered(run).state == "registered"
    assert [len(version["artifacts"]) for version in registry.versions()] == [1]


def test_the_command_registers_any_run_and_tries_again_once_the_login_is_right(client, job, registry):
    run = client.submit(job)
    assert "has no `register`" in mpiflow("register", run.id, "--local", code=2).stderr
    registry.fault = needing("Bearer right")
    options = [f"--{key}={value}" for key, value in registry.field.items()]

    refused = mpiflow("register", run.id, "--local", *options, "--secret", "login", code=2).stderr
    assert "refused the login" in refused
    assert run.status().registration.state == "failed"
    (folder := client.backend.home / "secrets/login").mkdir(parents=True)
    (folder / "token").write_text("\ufeffright\r\n")
    done = mpiflow_json("register", "last", "--local")

    assert (done["run"], done["reference"]) == (run.id, f"model-registry://{registry.name}/{run.id}")
    assert (len(registry.versions()), run.status().warnings) == (1, ())

    registry.fault = needing("Bearer rotated")
    assert (run.register().version, run.status().registration.state) == (run.id, "registered")

    registry.fault, elsewhere = down, f"{registry.url}/elsewhere"
    registry.requests.clear()
    with pytest.raises(Unavailable, match="being tried again"):
        run.register(elsewhere, kind="kubeflow")
    assert not any("authorization" in request.headers for request in registry.requests)
    run.delete()


def test_a_run_with_no_lasting_model_is_refused_until_it_is_collected(client, job, registry, tmp_path):
    unstored = client.submit(job.merged({"checkpoints": None}))
    failed = client.submit(job.merged({"command": ["false"], "register": registry.field}))

    with pytest.raises(BadInput, match="only in its workspace"):
        unstored.register(**registry.field)
    with pytest.raises(BadInput, match="is Failed"):
        failed.register()
    assert (registry.requests, failed.status().registration) == ([], None)

    unstored.collect(str(tmp_path / "later"))
    assert unstored.register(**registry.field).uri == f"file://{tmp_path}/later/{unstored.id}/model"


def test_a_run_that_failed_to_collect_is_registered_once_it_is_collected(client, job, registry, tmp_path):
    block = f"mkdir -p {tmp_path}/store; touch {tmp_path}/store/{run_name(job.name, 'key')}"
    run = client.submit(job.merged({"command": f"{block}; {TRAIN}", "register": registry.field}), "key")
    with pytest.raises(JobFailed, match="collect-failed"):
        run.wait(timeout=300)
    assert registry.requests == []

    run.collect(str(tmp_path / "other"))

    assert registered(run).uri == f"file://{tmp_path}/other/{run.id}/model"


def test_retraining_registers_what_it_promotes_and_nothing_else(client, job, registry, tmp_path):
    (tmp_path / "holdout").write_text("questions")
    scoring = {"score_command": "true", "metric": "points", "holdout": str(tmp_path / "holdout"), "force": True}
    job, pointer = job.merged({"register": registry.field}), str(tmp_path / "current")

    def night(candidate, current):
        plan = retraining.plan(client, job, pointer, **scoring)
        plan = retraining.Plan.model_validate_json(plan.model_dump_json())
        (run := client.submit(plan.job)).wait(timeout=300)
        assert run.status().registration is None
        return run, [retraining.promote(client, plan, run.id, candidate, current) for _ in range(2)][-1]

    (first, promoted), (_, rejected) = night(7, None), night(5, 7)

    [version] = registry.versions()
    assert version["name"] == promoted.registration.version == first.id
    assert version["customProperties"]["metric.holdout.points"]["double_value"] == 7
    assert (rejected.promoted, rejected.registration) == (False, None)


def test_doctor_tries_the_login_and_writes_nothing(client, job, registry, tmp_path):
    (tmp_path / "job.yaml").write_text(job.merged({"register": registry.field}).to_yaml())

    assert "can log in" in mpiflow("doctor", tmp_path / "job.yaml", "--local").stdout
    registry.fault = needing("Bearer right")
    assert "refused the login" in mpiflow("doctor", tmp_path / "job.yaml", "--local", code=1).stdout

    assert {request.method for request in registry.requests} == {"GET"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"checkpoints": None}, "Set checkpoints.to"),
        ({"register.kind": None}, "register.kind"),
        ({"register.kind": "sagemaker"}, "kubeflow"),
        ({"register.to": "registry.example"}, "such as https://"),
        ({"register.to": "https://ann:hunter2@registry.example"}, "holds credentials"),
        ({"register.to": "https://registry.example/api/model_registry/v1alpha3"}, "without /api/"),
        ({"register.name": "team/llama"}, "part of a URI"),
    ],
)
def test_a_job_that_could_not_be_registered_is_refused(job, changes, words):
    with pytest.raises(InvalidJob, match=words) as refused:
        job.merged({"register": SOMEWHERE}).merged(changes)

    assert "hunter2" not in str(refused.value)


class FailingTasks:
    def __init__(self, state):
        self.state = state

    def drop_task(self, record, name):
        return True

    def task(self, record, name, task):
        return self.state


@pytest.fixture
def asked(record):
    made = record(checkpoints="s3://models", register=SOMEWHERE).with_attempt(outcome="succeeded")
    made = made.changed(collection=Collection(model="s3://models/run/model", model_digest="sha256:01"))
    return registration.begin(made, datetime.now(UTC))


def test_tries_come_further_apart_and_end_after_three_days(asked):
    runner, times = FailingTasks(TaskState.failed("It is down.")), [asked.registration.since]
    while (asked := registration.advance(runner, asked, times[-1])).registration.state == "pending":
        if next_try := asked.registration.next_try:
            assert registration.advance(runner, asked, next_try - timedelta(seconds=1)) == asked
            times.append(next_try)

    assert [(times[n + 1] - times[n]).seconds for n in (0, 1, 2, 7, 100)] == [10, 20, 40, 900, 900]
    assert (times[-1] - times[0]).days == 3
    assert "mpiflow register" in asked.status().warnings[0]
    assert len(asked.notes) == 2


def test_a_task_that_hangs_holds_the_run_for_a_minute_and_is_replaced_after_an_hour(asked):
    runner, began = FailingTasks(TaskState()), asked.registration.since
    asked = registration.advance(runner, asked, began)

    assert [registration.holds_the_end(asked, began + timedelta(seconds=n)) for n in (59, 60)] == [True, False]
    assert registration.advance(runner, asked, began + timedelta(minutes=59)) == asked
    assert registration.advance(runner, asked, began + timedelta(minutes=61)).registration.next_try
