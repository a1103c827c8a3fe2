"""Runs outlast an upgrade: from 0.1.0, which stored them as ConfigMaps, and from one controller to the next."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from cluster.harness.host import REPOSITORY
from mpiflow import MPIJob
from mpiflow.backends.kubernetes import migration
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.site import Site
from mpiflow.backends.kubernetes.training_runs.spec import render_run
from mpiflow.controller.migration_sweep import BATCH
from mpiflow.lifecycle import completion, submission, tasks, transitions
from mpiflow.model.record import Record
from mpiflow.model.requests import Request
from support.cluster_runs import (
    FOR_EVER,
    NO_WORKSPACE,
    PATIENCE,
    objects_of,
    pods_of,
    shell_job,
    watch_until,
    watch_until_printed,
)
from support.waiting import until

SAMPLE = "sample-kbet5dp3"
SAMPLES = REPOSITORY / "tests/compatibility/samples/0.1.0/configmaps"
OLD_RECORDS = "mpiflow.dev/holds=record"
KEEP_THE_SAMPLE = {"keep_records": "3650d"}
OWNED = "trainjobs,trainingruntimes,jobs,networkpolicies"
TRAINS_UNTIL_TOLD = """
echo started
cd $MPIFLOW_CHECKPOINTS
until [ -e go ]; do sleep 0.5; done
[ $RANK = 0 ] || exit 0
mkdir step-1 && echo weights > step-1/weights && touch step-1/_SUCCESS
cp $MPIFLOW_DATASET/words.txt $MPIFLOW_OUTPUT/model.txt
"""


def sample(suffix=""):
    return json.loads((SAMPLES / f"{SAMPLE}{suffix}.json").read_text())


def sample_record(**fields):
    return Record.parse(sample()["data"]["record"], SAMPLE, "").changed(**fields)


def config_map(record):
    """The record as 0.1.0 stored it, with only the fields that it had."""
    known, document = json.loads(sample()["data"]["record"]), record.model_dump(mode="json")
    document["attempts"] = [{key: each[key] for key in known["attempts"][0]} for each in document["attempts"]]
    labels = sample()["metadata"]["labels"] | {"mpiflow.dev/run": record.id, "mpiflow.dev/phase": record.phase.value}
    finished = {"mpiflow.dev/finished": record.history[-1].time.isoformat()} if record.phase.final else {}
    metadata = {"name": record.id, "labels": labels, "annotations": finished}
    return sample() | {"metadata": metadata, "data": {"record": json.dumps({key: document[key] for key in known})}}


def owners_for(space, run):
    return [{"apiVersion": "v1", "kind": "ConfigMap", "name": run, "uid": space.get("cm", run)["metadata"]["uid"]}]


def store_with_logs(space, *records):
    space.apply(*map(config_map, records))
    uids = {item["metadata"]["name"]: item["metadata"]["uid"] for item in space.get("cm", selector=OLD_RECORDS)}
    logs = []
    for run in (record.id for record in records):
        for suffix in ("-1-log", "-2-log"):
            metadata = sample(suffix)["metadata"]
            owners = [metadata["ownerReferences"][0] | {"name": run, "uid": uids[run]}]
            labels = metadata["labels"] | {"mpiflow.dev/run": run}
            logs.append(
                sample(suffix) | {"metadata": {"name": run + suffix, "labels": labels, "ownerReferences": owners}}
            )
    space.apply(*logs)


def new_record(space, job):
    return submission.new_record(space.client().backend.prepare(job), "nightly")


def failed_record(space, job):
    now = datetime.now(UTC)
    record = transitions.fail(new_record(space, job), "refused", "There was no quota.", now)
    return completion.to_final_phase(completion.restart_or_collect(record, [], now), now)


def migrated(space, run):
    """The run as a viewer sees it, once its ConfigMap has gone."""
    until(lambda: not space.kubectl("get", "cm", run, "--ignore-not-found"), f"the migration of {run}", PATIENCE)
    return space.viewer().get(run)


def worker_pods(space, run):
    return {pod["metadata"]["uid"] for pod in pods_of(space, run, "node")}


@pytest.fixture(scope="module")
def bare(cluster):
    return cluster.new_space(config=NO_WORKSPACE | KEEP_THE_SAMPLE)


@pytest.fixture(scope="module")
def old(cluster, bare):
    """Records that were there when the controller started, by what is special about each."""
    job = shell_job(bare, "failed", "echo again")
    records = {
        "failed": failed_record(bare, job),
        "resubmitted": failed_record(bare, job.merged({"name": "resubmitted"})),
        "changed": failed_record(bare, job.merged({"name": "changed"})),
        "cancelled": new_record(bare, job.merged({"name": "cancelled"})).changed(cancel="No longer needed."),
        "hooked": new_record(bare, job.merged({"name": "hooked"})),
        "saved": sample_record(id="saved"),
        "deleted": sample_record(id="deleted"),
    }
    expired = datetime.now(UTC) - timedelta(hours=1)
    hooked = records["hooked"].job.merged({"webhook": {"env": "HOOK"}})
    records["hooked"] = records["hooked"].changed(job=hooked, lease_until=expired, owner="try-1", origin={"dag": "d"})
    changed = records["changed"].changed(job=records["changed"].job.merged({"command": ["true"]}))
    saved = json.dumps({"status": {"record": records["saved"].to_json()}})

    with cluster.controller.stopped():
        store_with_logs(bare, sample_record(id=SAMPLE))
        bare.apply(
            *(config_map(record) for name, record in records.items() if name != "deleted"),
            config_map(sample_record(id="damaged")) | {"data": {"record": '{"version": 1'}},
            *(
                render_run(record.changed(submitted_by=""), Request(), bare.namespace)
                for record in (records["resubmitted"], changed)
            ),
            *(
                migration.render(records[name].changed(submitted_by=""), bare.namespace)
                for name in ("saved", "deleted")
            ),
        )
        bare.kubectl("patch", "trun", "saved", "--subresource=status", "--type=merge", f"--patch={saved}")
    return records


def test_a_finished_run_is_migrated_whole(bare, old):
    run, was = migrated(bare, SAMPLE), sample_record()

    assert run.record().model_dump(exclude={"job_digest"}) == was.model_dump(exclude={"job_digest"})
    assert {(1, '{"step": 2, "loss": 0.2}'), (2, "weights 2")} <= {(line.attempt, line.text) for line in run.logs()}
    assert "accuracy" in run.report_markdown()
    assert SAMPLE in [status.run for status in bare.viewer().list()]
    item = bare.get("trun", SAMPLE)
    assert (item["spec"]["key"], item["spec"]["submittedBy"]) == (was.key, was.submitted_by)
    assert MPIJob.from_dict(item["spec"]["job"]) == was.job
    assert item["status"]["finished"] == "2026-12-25T12:39:39Z"
    kept = [f"TrainingRun/{SAMPLE}", f"TrainingRunLog/{SAMPLE}-1-log", f"TrainingRunLog/{SAMPLE}-2-log"]
    until(lambda: objects_of(bare, SAMPLE) == kept, "its logs' ConfigMaps to go")
    assert not bare.get("events", selector=f"mpiflow.dev/run={SAMPLE}")


def test_a_failed_run_can_be_retried_afterwards(bare, old):
    run = migrated(bare, old["failed"].id)
    assert run.status().phase == "Failed"

    bare.client().retry(run.id)

    assert run.wait(timeout=PATIENCE).attempt == 2


def test_a_submit_that_comes_first_retries_the_old_run(bare, old):
    run = migrated(bare, old["resubmitted"].id)

    assert run.wait(timeout=PATIENCE).attempt == 2
    assert run.record().created == old["resubmitted"].created


def test_a_different_job_that_comes_first_is_refused_and_gives_way(bare, old):
    run = migrated(bare, old["changed"].id)

    assert (run.record().job, run.status().phase, run.status().attempt) == (old["changed"].job, "Failed", 1)
    assert run.record().created == old["changed"].created
    assert "Failed" in [event["reason"] for event in bare.get("events", selector=f"mpiflow.dev/run={run.id}")]


def test_a_cancel_is_carried_out(bare, old):
    status = watch_until(migrated(bare, old["cancelled"].id), lambda status: status.phase.final, "the end")

    assert status.phase == "Cancelled"
    assert objects_of(bare, status.run) == [f"TrainingRun/{status.run}"]


def test_a_run_goes_on_without_its_clients_lease_and_webhook(bare, old):
    run = migrated(bare, old["hooked"].id)

    [warning] = [text for text in run.wait(timeout=PATIENCE).warnings if "webhook" in text]
    assert "$HOOK" in warning
    assert (run.record().owner, run.record().origin) == ("try-1", {"dag": "d"})


def test_a_config_map_that_a_dead_controller_left_is_deleted(bare, old):
    assert migrated(bare, "saved").status().phase == "Succeeded"


def test_a_run_whose_config_map_was_deleted_halfway_is_not_trained_again(bare, old):
    run = bare.viewer().get("deleted")

    watch_until(run, lambda status: status.phase.final, "the refusal")

    assert "deleted before it could be migrated" in run.record().refusal.message


def test_a_damaged_record_is_left_alone(cluster, bare, old):
    migrated(bare, old["changed"].id)  # That takes several sweeps.

    assert cluster.controller.log().count(f"{bare.namespace}/damaged:") == 1
    assert bare.get("cm", "damaged")["data"]["record"] == '{"version": 1'
    assert not bare.kubectl("get", "trun", "damaged", "--ignore-not-found")


def test_a_live_run_goes_on_though_the_controller_is_killed_as_it_migrates(cluster):
    space = cluster.new_space(config=KEEP_THE_SAMPLE)
    space.s3.put_object(Bucket=space.bucket, Key="data/words.txt", Body=b"some words\n")
    places = {
        "dataset": {"uri": f"s3://{space.bucket}/data/", "secret": space.secret},
        "checkpoints": {"to": f"s3://{space.bucket}/store", "secret": space.secret},
    }
    run = space.viewer().get(space.client().submit(shell_job(space, "live", TRAINS_UNTIL_TOLD, workers=2, **places)).id)
    watch_until_printed(run, "started", 2)
    finished = [sample_record(id=f"finished-{number}") for number in range(2 * BATCH)]

    def uids():
        return {item["metadata"]["uid"] for item in space.get(OWNED, selector=f"mpiflow.dev/run={run.id}")}

    with cluster.controller.stopped():
        before, workers, was = uids(), worker_pods(space, run), run.record()
        space.apply(config_map(was))
        owners = json.dumps({"metadata": {"ownerReferences": owners_for(space, run.id)}})
        for item in space.get(OWNED, selector=f"mpiflow.dev/run={run.id}"):
            if item["metadata"]["ownerReferences"][0]["uid"] == was.uid:
                space.kubectl("patch", item["kind"], item["metadata"]["name"], "--type=merge", f"--patch={owners}")
        space.kubectl("delete", "trun", run.id)
        store_with_logs(space, *finished)
        # Each finished run has two logs, so this holds their migration halfway.
        space.kubectl("create", "quota", "halfway", "--hard=count/trainingrunlogs.mpiflow.dev=1")
        until(lambda: space.get("quota", "halfway")["status"], "the quota to apply")
    until(lambda: len(space.get("trun")) > BATCH // 2, "the first batch to begin")
    cluster.controller.kill()
    assert len(space.get("cm", selector=OLD_RECORDS)) >= len(finished)
    space.kubectl("delete", "quota", "halfway")
    cluster.controller.wait()
    until(lambda: not space.get("cm", selector="mpiflow.dev/holds"), "the migration to end", PATIENCE)

    assert (uids(), worker_pods(space, run)) == (before, workers)
    (space.volume / "runs" / run.id / "checkpoints/go").touch()
    status = space.viewer().get(run.id).wait(timeout=PATIENCE)
    assert (status.attempt, status.created) == (1, was.created)
    assert sorted(line.rank for line in run.logs() if line.text == "started") == [0, 1]
    assert status.checkpoint.endswith("step-1")
    model = space.s3.get_object(Bucket=space.bucket, Key=f"store/{run.id}/model/model.txt")
    assert model["Body"].read() == b"some words\n"
    assert [each.phase for each in space.viewer().list()] == ["Succeeded"] * (len(finished) + 1)
    assert len(space.get("trainingrunlogs")) == 2 * len(finished) + 1

    space.kubectl("delete", "trun", run.id)
    until(lambda: not objects_of(space, run.id), "the run's objects to go with it")


@pytest.mark.thorough
def test_a_task_waits_for_a_helper_image_that_can_read_it(cluster):
    space = cluster.new_space()
    space.s3.put_object(Bucket=space.bucket, Key="data/words.txt", Body=b"some words\n")
    dataset = {"uri": f"s3://{space.bucket}/data/", "secret": space.secret}
    record = new_record(space, shell_job(space, "staging", "true", dataset=dataset))
    unreadable = replace(tasks.before_launch(record)["dataset"], version=99)
    site = Site(helper_image=cluster.images["initializer"], helper_cpu="10m")
    job = render_task(f"{record.id}-1-dataset", unreadable, space.workspace, site, record, namespace=space.namespace)

    with cluster.controller.stopped():
        space.apply(config_map(record))
        job["metadata"]["ownerReferences"] = owners_for(space, record.id)
        space.apply(job)
    run = migrated(space, record.id)

    assert run.wait(timeout=PATIENCE).inputs["dataset"].files == 1


@pytest.mark.thorough
def test_a_rolling_upgrade_of_the_controller_restarts_no_rank(cluster, bare):
    controller = cluster.controller
    run = bare.viewer().get(bare.client().submit(shell_job(bare, "rolling", FOR_EVER, workers=2)).id)
    try:
        controller.scale(2)
        watch_until_printed(run, "ready", 2)
        leader, workers = controller.leader(), worker_pods(bare, run)

        controller.kubectl("rollout", "restart", "deployment/mpiflow-controller")
        controller.wait()

        assert controller.leader() != leader
        assert worker_pods(bare, run) == workers
        status = bare.client().get(run.id).cancel()
    finally:
        controller.scale(1)
    assert (status.phase, status.attempt) == ("Cancelled", 1)
    assert sorted(line.rank for line in run.logs() if line.text == "ready") == [0, 1]
