"""User manifests, on the real MPI Operator and the real Trainer."""

import json

import pytest
import yaml

from mpiflow import InvalidJob, MPIJob, Phase
from support.cluster_runs import NO_WORKSPACE, PATIENCE, failure_of, mpiflow, objects_of, watch_until_printed
from support.side_by_side import side_by_side, started  # noqa: F401
from support.user_manifests import ALL_REDUCE, mpi_job, train_job
from support.waiting import until

AT_ONCE = 6
# The rank lingers, since mpirun may drop output that is still on its way when a rank aborts.
RANK_1_RAISES = """
import atexit, time
from mpi4py import MPI
atexit.register(time.sleep, 3)
MPI.COMM_WORLD.barrier()
if MPI.COMM_WORLD.rank == 1:
    raise ValueError("bad batch")
MPI.COMM_WORLD.barrier()
"""
FOR_EVER = "import time; print('ready', flush=True); time.sleep(600)"


@pytest.fixture(scope="module")
def lax(cluster):
    """A namespace that lets pods run as root."""
    space = cluster.new_space(config=NO_WORKSPACE)
    space.enforce("baseline")
    return space


def manifest_of(kind, space, program, name, **options):
    if kind == "TrainJob":
        return train_job(program, name, space.queue, **options)
    manifest = mpi_job(space.image, program, name=name, runPolicy={"backoffLimit": 0}, **options)
    manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["restartPolicy"] = "Never"
    return manifest


def running_pods(space, run_id):
    pods = (pod for pod in space.get("pods") if pod["metadata"]["name"].startswith(run_id))
    return [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]


@pytest.mark.parametrize("kind", ["MPIJob", "TrainJob"])
@side_by_side
def test_a_user_manifest_runs_once_for_its_key_and_leaves_no_worker(lax, kind, tmp_path):
    manifest = manifest_of(kind, lax, ALL_REDUCE, f"once-{kind.lower()}")
    (file := tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest))

    detached = json.loads(mpiflow(lax, "run", file, "--key", "nightly", "--detach", "-o", "json").stdout)
    done = mpiflow(lax, "run", file, "--key", "nightly", "-o", "json")

    status = json.loads(done.stdout)
    assert (status["run"], status["phase"], status["metrics"]) == (detached["run"], "Succeeded", {"loss": 0.25})
    assert len({line for line in done.stderr.splitlines() if line.startswith("2 ranks, one on")}) == 2
    assert objects_of(lax, status["run"]).count(f"{kind}/{status['run']}-1") == 1
    assert running_pods(lax, status["run"]) == []
    again = mpiflow(lax, "status", status["run"], "-o", "yaml").stdout
    assert yaml.safe_load(again)["spec"] == manifest["spec"]


@pytest.mark.parametrize("kind", ["MPIJob", "TrainJob"])
@pytest.mark.thorough
@side_by_side
def test_the_rank_that_raised_is_named_with_its_error(lax, kind):
    run = lax.client().submit(MPIJob.from_dict(manifest_of(kind, lax, RANK_1_RAISES, f"bad-{kind.lower()}")))

    diagnosis = failure_of(run)

    assert diagnosis.kind == "application-error"
    assert "ValueError: bad batch" in diagnosis.summary
    assert diagnosis.rank == 1
    assert running_pods(lax, run.id) == []
    assert "ValueError: bad batch" in lax.client().get(run.id).report_markdown()


@pytest.mark.parametrize("kind", ["MPIJob", "TrainJob"])
@pytest.mark.thorough
@side_by_side
def test_cancel_leaves_only_the_record_and_the_log(lax, kind):
    run = lax.client().submit(MPIJob.from_dict(manifest_of(kind, lax, FOR_EVER, f"cut-{kind.lower()}", workers=1)))
    watch_until_printed(run, "ready")

    assert run.cancel().phase == Phase.CANCELLED

    assert running_pods(lax, run.id) == []
    until(
        lambda: objects_of(lax, run.id) == [f"TrainingRun/{run.id}", f"TrainingRunLog/{run.id}-1-log"],
        "a clean-up",
        PATIENCE,
    )
    assert "ready" in [line.text for line in lax.client().get(run.id).logs()]


@side_by_side
def test_workers_that_the_namespace_refuses_end_the_wait(space):
    diagnosis = failure_of(space.client().submit(MPIJob.from_dict(mpi_job(space.image, "pass"))))

    assert diagnosis.kind == "pods-refused"
    assert "runAsUser=0" in " ".join(diagnosis.evidence)


@side_by_side
def test_a_misplaced_key_is_refused_and_not_dropped(lax):
    manifest = mpi_job(lax.image, "pass", name="misplaced")
    manifest["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["labels"] = {"team": "vision"}

    diagnosis = failure_of(lax.client().submit(MPIJob.from_dict(manifest)))

    assert "Worker.template.labels" in " ".join(diagnosis.evidence)


@side_by_side
def test_what_a_user_manifest_names_is_checked_on_submit(lax):
    manifest = train_job("pass", queue="absent")
    manifest["metadata"]["namespace"] = "elsewhere"
    manifest["spec"]["runtimeRef"]["name"] = "missing"

    with pytest.raises(InvalidJob, match=r"(?s)3 problems.*elsewhere.*Runtime named missing.*LocalQueue named absent"):
        lax.client().submit(MPIJob.from_dict(manifest))
