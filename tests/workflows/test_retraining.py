"""Retraining on the local backend. A model is one number, which is its score; training adds the dataset's."""

import json
import shutil
from pathlib import Path

import pytest

from mpiflow import Client, JobFailed, MPIJob
from mpiflow.errors import BadInput
from mpiflow.workflows import retraining
from mpiflow_initializers.models.pointer import Pointer
from mpiflow_initializers.models.promotion import Candidate
from support.waiting import until

TRAIN = 'expr "$(cat "$MPIFLOW_MODEL/number")" + "$(cat "$MPIFLOW_DATASET/number")" > "$MPIFLOW_OUTPUT/number"'
SCORE = """test -f "$MPIFLOW_DATASET/questions" && printf '{"points": %s}\\n' "$(cat "$MPIFLOW_MODEL/number")" """


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def job(tmp_path):
    write(tmp_path / "base/number", "100")
    write(tmp_path / "data/number", "10")
    write(tmp_path / "holdout/questions", "first")
    inputs = {"model": tmp_path / "base", "dataset": tmp_path / "data"}
    return MPIJob(name="nightly", command=TRAIN, checkpoints=tmp_path / "store", **inputs)


@pytest.fixture
def pointer(tmp_path):
    return str(tmp_path / "store/current")


@pytest.fixture
def plan(client, job, pointer, tmp_path):
    def make(job=job, **changes):
        settings = {"score_command": SCORE, "metric": "points", "holdout": str(tmp_path / "holdout"), "margin": "5"}
        made = retraining.plan(client, job, pointer, **settings | changes)
        return retraining.Plan.model_validate(json.loads(made.model_dump_json()))  # As between two tasks.

    return make


def note_as_trained(plan):
    Pointer(plan.pointer).promote(Candidate("earlier", "/gone", None, "points", None, fingerprint=plan.fingerprint))


def test_nights_warm_start_promote_skip_and_refuse(client, plan, tmp_path):
    first = retraining.retrain(client, plan())
    assert (first.promoted, first.version, first.candidate_score, first.current_score) == (True, 1, 110, 100)

    assert [status.warnings for status in client.list()] == [()] * 3

    quiet = plan()
    assert (quiet.train, quiet.job.model.uri) == (False, first.model)
    assert retraining.retrain(client, quiet) is None

    write(tmp_path / "data/number", "3")
    third = plan()
    write(tmp_path / "data/number", "1000")  # Too late: the plan has pinned both.
    (tmp_path / "holdout/questions").rename(tmp_path / "holdout/other")
    verdict = retraining.retrain(client, third, key="third")
    assert (verdict.promoted, verdict.version, verdict.candidate_score, verdict.current_score) == (False, 1, 113, 110)
    assert "less than the margin" in verdict.reason

    runs = len(client.list())
    assert retraining.retrain(client, third, key="third") == verdict
    assert len(client.list()) == runs

    write(tmp_path / "data/number", "3")
    (tmp_path / "holdout/other").rename(tmp_path / "holdout/questions")
    assert not plan().train


def test_a_new_base_model_is_trained_from_until_a_model_from_it_is_current(client, job, plan, pointer, tmp_path):
    first = retraining.retrain(client, plan())
    write(tmp_path / "base/number", "50")

    cold = plan()
    assert (cold.job.model.uri, cold.rival.uri) == (job.model.uri, first.model)
    assert "starts from the base model" in cold.reason
    refused = retraining.retrain(client, cold)
    assert (refused.promoted, refused.candidate_score, refused.current_score) == (False, 60, 110)
    assert not plan().train

    write(tmp_path / "data/number", "70")
    second = retraining.retrain(client, plan())
    assert (second.version, second.candidate_score) == (2, 120)
    assert plan().job.model.uri == second.model
    Pointer(pointer).roll_back()
    assert plan().job.model.uri == job.model.uri


def test_with_no_warm_start_the_base_model_is_trained_and_the_current_one_is_to_beat(job, plan, pointer):
    Pointer(pointer).promote(Candidate("earlier", "/first", None, "points", 1, fingerprint=plan().fingerprint))

    warm, cold = plan(), plan(warm_start=False)

    assert (warm.train, warm.job.model.uri) == (False, "/first")
    assert (cold.train, cold.job.model.uri, cold.rival.uri) == (True, job.model.uri, "/first")
    with pytest.raises(BadInput, match="warm_start is off"):
        plan(job.merged({"model": pointer}), warm_start=False)


def test_scoring_sees_training_data_only_when_that_is_asked_for(client, job, plan, tmp_path):
    def seen(made):
        return sorted(path.name for path in Path(client.stage(made.scoring.dataset).uri).glob("[!.]*"))

    with pytest.raises(BadInput, match="there is no holdout"):
        plan(holdout=None)
    own_data = plan(holdout=None, score_command="python score.py")
    assert (own_data.scoring.dataset, "no holdout" in own_data.reason) == (None, True)
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    with pytest.raises(BadInput, match="same files as the dataset"):
        plan(holdout=str(tmp_path / "copy"))
    assert seen(plan(holdout=job.dataset.uri)) == ["number"]

    write(tmp_path / "data/holdout.csv", "unseen")
    assert seen(plan(holdout=None)) == ["holdout.csv"]
    for part in ({"uri": job.dataset.uri, "include": ["holdout.csv"]}, f"{job.dataset.uri}/holdout.csv"):
        made = plan(holdout=part)
        assert (seen(made), made.inputs["dataset"].files) == (["holdout.csv"], 1)


def test_on_s3_with_a_secret_the_pointer_is_a_valid_model(job, minio, bucket, tmp_path):
    for name, value in minio.env.items():
        write(tmp_path / "home/secrets/store" / name, value)
    client = Client.local(tmp_path / "home", env={"AWS_EC2_METADATA_DISABLED": "true"})
    job, pointer = (
        job.merged({"checkpoints": {"to": f"s3://{bucket}/m", "secret": "store"}}),
        f"s3://{bucket}/m/current",
    )
    plan = retraining.plan(client, job, pointer, score_command="score", metric="points", compare_with_base=False)
    run = client.submit(plan.job)
    run.wait()

    assert list(retraining.scoring_jobs(client, plan, run.id)) == ["candidate"]
    verdict = retraining.promote(client, plan, run.id, {"points": 110})

    staged = client.stage(job.merged({"model": {"uri": pointer, "secret": "store"}}).model)
    assert (Path(staged.uri, "number").read_text(), staged.digest) == ("110\n", verdict.digest)


def test_scoring_that_fails_is_stopped_or_gives_nan_promotes_nothing(client, plan, pointer):
    broken = plan(score_command="exit 3")
    run = client.submit(broken.job)
    run.wait()
    with pytest.raises(JobFailed) as failure:
        retraining.score(client, broken, run.id)
    with pytest.raises(BadInput, match="is Failed"):
        retraining.promote(client, broken, failure.value.status.run, 1000, 1)
    with pytest.raises(BadInput, match=r"reported no pts.*It reported: points"):
        retraining.score(client, plan(metric="pts"), run.id)
    with pytest.raises(BadInput, match=r"current model reported no points.*It reported: nothing"):
        retraining.promote(client, plan(), run.id, {"points": 110}, {})
    assert Pointer(pointer).read().trained_run is None

    def stopped(line):
        raise SystemExit

    with pytest.raises(SystemExit):
        retraining.score(client, plan(score_command="sleep 600"), run.id, on_log=stopped)
    until(lambda: client.list()[0].phase == "Cancelled", "the scoring job to end with its client")

    silly = plan(score_command="""echo '{"points": NaN}'""", compare_with_base=False)
    scores = retraining.score(client, silly, run.id)
    verdict = retraining.promote(client, silly, run.id, scores.candidate, scores.current)
    assert (verdict.promoted, verdict.model, verdict.candidate_score) == (False, None, None)


def test_only_a_change_of_content_or_of_the_job_is_a_reason_to_train(job, plan, tmp_path):
    note_as_trained(plan())
    shutil.copytree(tmp_path / "data", tmp_path / "moved")

    assert not plan(job.merged({"dataset": tmp_path / "moved"}), margin=1).train
    assert plan(force=True).train
    assert plan(job.merged({"image": "train:1"})).fingerprint.keys() == plan().fingerprint.keys()
    assert plan(job.merged({"env.LR": "0.1"})).reason == "Changed since earlier: the job."
    assert plan(metric="other").reason == "Changed since earlier: the scoring."
    for name in ("data/number", "base/number", "holdout/questions"):
        write(tmp_path / name, "7")
    assert plan().reason == "Changed since earlier: the dataset, the base model, the holdout."


def test_a_job_whose_model_is_the_pointer_starts_with_none(job, plan, pointer):
    first = plan(job.merged({"model": pointer}))

    assert (first.train, first.job.model, first.rival) == (True, None, None)


def test_results_may_not_land_within_an_input(job, plan, tmp_path):
    with pytest.raises(BadInput, match="The pointer lies within the job's code"):
        plan(job.merged({"code": tmp_path}))


def test_scoring_runs_on_one_rank_and_notifies_nobody(job, plan):
    big = job.merged({"workers": 4, "resources.gpus": 8, "rdma": True, "webhook": {"env": "HOOK"}})

    scoring = plan(big, score_overrides="timeout: 10m").scoring

    assert (scoring.world_size, scoring.resources.gpus, scoring.timeout.seconds) == (1, 1, 600)
    assert (scoring.rdma, scoring.webhook, scoring.checkpoints.to) == (None, None, None)


@pytest.mark.parametrize(
    ("job_changes", "settings", "expected"),
    [
        ({"checkpoints": None}, {}, "needs checkpoints.to"),
        ({"resume_from": "nightly-abc"}, {}, "resume_from"),
        ({"dataset": None}, {"holdout": ""}, "nothing to score on"),
        ({}, {"score_command": " "}, "score_command"),
        ({}, {"score_command": "[]"}, "score_command"),
        ({}, {"metric": ""}, "metric"),
        ({}, {"mode": "highest"}, "Use max"),
        ({}, {"margin": "-1"}, "margin"),
        ({}, {"margin": "1%"}, "margin"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_training(job, plan, job_changes, settings, expected):
    with pytest.raises(BadInput, match=expected):
        plan(job.merged(job_changes), **settings)


def test_a_named_input_counts_by_its_content_and_the_secret_does_not_count(plan, job, tmp_path):
    write(tmp_path / "extra/number", "1")
    with_input = job.merged({"inputs.job": str(tmp_path / "extra")})
    note_as_trained(first := plan(with_input))
    assert first.job.inputs["job"].digest == first.inputs["job"].digest

    shutil.copytree(tmp_path / "extra", tmp_path / "moved")
    assert not plan(job.merged({"inputs.job": str(tmp_path / "moved"), "secret": "other"})).train
    write(tmp_path / "extra/number", "2")
    assert plan(with_input).reason == "Changed since earlier: the input job."
    assert "the input job" in plan(job).reason
