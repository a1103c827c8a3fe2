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


@pytest.mark.parametrize(
    "fields",
    [
        {"command": "train --token s3cr3t --hf-token=s3cr3t2 wandb.api_key=s3cr3t3"},
        {"command": ["train", "--password", "s3cr3t & s3cr3t", "--db_password=s3cr3t s3cr3t", "-u", "me:s3cr3t"]},
        {"command": "train --db postgres://me:s3cr3t@db/x --data 'https://a.example/x?sig=s3cr3t&v=1'"},
        {"command": "export HF_TOKEN='s3cr3t a'\ngit clone https://s3cr3ts3cr3ts3cr3t@a/x\ntrain --key s3cr3t"},
        {"command": 'curl -H "Authorization: Bearer s3cr3ts3cr3t" a.example && train hf_s3cr3taaaaaaaaaaaaaaaaaaaa'},
        {"command": ["train", "--config", '{"api_key": "s3cr3t", "lr": 1}']},
        {"command": "HF_TOKEN=s3cr3t torchrun --nproc_per_node 2 train.py --hub_token \\\n  s3cr3t2"},
        {"command": "train", "mpirun_flags": "--mca mca_base_env_list HF_TOKEN=s3cr3t"},
        {"command": "train", "sagemaker": {"hyperparameters": {"hf_token": "s3cr3t"}}},
        {"manifest": MANIFEST | {"spec": MANIFEST["spec"] | {"trainer": {"args": ["--token", "s3cr3t"]}}}},
    ],
)
def test_a_credential_in_a_command_is_hidden_and_comes_back(fields):
    job = MPIJob.from_dict({"name": "a", **fields})
    shown, hidden = hide(job.to_dict())
    text = MPIJob.from_dict(shown).to_yaml()

    assert "s3cr3t" not in text
    assert set(hidden) & set(fields)
    assert MPIJob.from_dict(restore(MPIJob.from_text(text).to_dict(), job.to_dict())) == job


def test_ordinary_arguments_and_variables_are_shown():
    line = "train --tokenizer gpt2 --max_tokens 5 --pad_token x --label_key y --use_auth_token True --token $HF_TOKEN"
    for command in (line, f"cd src && {line} https://me:$PASSWORD@a.example ssh://git@a.example --auth --lr 1"):
        job = MPIJob.from_dict({"name": "a", "command": command}).to_dict()

        assert hide(job) == (job, [])


def test_a_mark_may_move_but_not_into_a_script_that_would_misread_its_value():
    original = {"command": ["train", "--token", "plain", "--password", "a&b"]}
    assert hide(original)[0]["command"][2::2] == ["__hidden_1__", "__hidden_2__"]

    assert restore({"command": ["sh", "-c", "a __hidden_1__; b"]}, original)["command"][2] == "a plain; b"
    for command in (["sh", "-c", "a __hidden_2__; b"], ["a", "__hidden_3__"]):
        with pytest.raises(InvalidJob, match=r"command: __hidden_\d__ stands for"):
            restore({"command": command}, original)
