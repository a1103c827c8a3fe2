from datetime import timedelta

import pytest

from mpiflow import InvalidJob, MPIJob

JOB = "name: a\ncommand: [hostname]\n"


@pytest.mark.parametrize(
    "off",
    [
        lambda: MPIJob.from_text(JOB + "hang_timeout: off"),
        lambda: MPIJob.from_text(JOB, ["hang_timeout=off"]),
        lambda: MPIJob(name="a", command=["hostname"], hang_timeout=False),
    ],
)
def test_off_survives_every_way_of_storing_a_job(off):
    job = off()
    copies = [
        job,
        MPIJob.from_dict(job.to_dict()),
        MPIJob.from_text(job.to_yaml()),
        MPIJob.model_validate_json(job.model_dump_json()),
        MPIJob.model_validate(job.model_dump()),
        job.merged({"workers": 2}),
    ]

    assert [copy.hang_timeout for copy in copies] == [None] * len(copies)


def test_unset_is_ten_minutes_and_is_not_written():
    job = MPIJob.from_text(JOB + "hang_timeout: off").merged({"hang_timeout": None})

    assert job.hang_timeout == timedelta(minutes=10)
    assert "hang_timeout" not in job.to_dict()
    assert job.differences(MPIJob.from_text(JOB + "hang_timeout: 600s")) == []


@pytest.mark.parametrize("value", ["0", "never", "on"])
def test_a_bad_value_is_told_how_to_turn_it_off(value):
    with pytest.raises(InvalidJob, match="`off`"):
        MPIJob.from_text(JOB, [f"hang_timeout={value}"])


def test_it_is_refused_beside_a_user_manifest():
    manifest = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": {"name": "a"}}

    with pytest.raises(InvalidJob, match="hang_timeout would have no effect"):
        MPIJob.from_dict(manifest | {"spec": {"runtimeRef": {"name": "mpi"}}}).merged({"hang_timeout": "1m"})
