from pathlib import Path

import pytest

from mpiflow import InvalidJob, MPIJob
from mpiflow.job.hidden_values import hide, restore
from support.user_manifests import train_job

VARIABLES = [{"name": "A", "value": "s3cr3t-a"}, {"name": "B", "value": "s3cr3t-b"}]
JOB = {
    "name": "a",
    "command": ["train"],
    "env": {"URL": "s3cr3t", "DB_PASSWORD": "1234", "ID": "123456789012345678", "LR": "3e-4", "MAX_TOKENS": "512"},
    "rdma": {"env": {"C": "s3cr3t"}},
    "webhook": "https://hooks.example/s3cr3t",
    "pod_patch": {"worker": {"spec": {"containers": [{"name": "node", "env": VARIABLES}]}}},
}
MANIFEST = train_job("pass")
MANIFEST["spec"]["trainer"]["env"] = VARIABLES


@pytest.mark.parametrize(
    "job",
    [MPIJob.from_dict(JOB), MPIJob.from_dict(MANIFEST), MPIJob.from_file(Path(__file__).with_name("everything.yaml"))],
)
def test_a_hidden_job_is_valid_and_comes_back_whole(job):
    shown, _ = hide(job.to_dict())
    text = MPIJob.from_dict(shown).to_yaml()

    assert "s3cr3t" not in text
    assert MPIJob.from_dict(restore(MPIJob.from_text(text).to_dict(), job.to_dict())) == job


def test_only_short_numbers_under_harmless_names_are_shown():
    shown, _ = hide(MPIJob.from_dict(JOB).to_dict())

    assert [name for name, value in shown["env"].items() if value != "<hidden>"] == ["LR", "MAX_TOKENS"]


def test_a_value_follows_its_name_and_a_new_name_has_none():
    shown, _ = hide(original := {"manifest": {"env": VARIABLES}})
    shown["manifest"]["env"].reverse()

    assert restore(shown, original)["manifest"]["env"] == VARIABLES[::-1]
    with pytest.raises(InvalidJob, match=r"env\.NEW: <hidden> stands for"):
        restore({"env": {"NEW": "<hidden>"}}, original)
