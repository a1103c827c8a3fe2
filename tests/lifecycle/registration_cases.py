"""The slower cases of registering, on the local backend: `make test-registry`."""

import threading

import pytest

from mpiflow import BadInput, JobFailed, Phase, Unavailable
from mpiflow.model.record import run_name
from mpiflow.workflows import retraining
from support.local_runs import alive, kill_driver, mpiflow, mpiflow_json, processes_of
from support.model_registry import down, needing
from support.registered_runs import TRAIN, job_in, registered


@pytest.fixture
def job(tmp_path):
    return job_in(tmp_path)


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
    with pytest.raises(BadInput, match="left no model"):
        client.submit(job.merged({"command": 'echo {} > "$MPIFLOW_OUTPUT/metrics.json"'})).register(**registry.field)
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
