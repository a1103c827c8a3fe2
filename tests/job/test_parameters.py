"""What counts as a job's parameters, and which of them may be shown."""

import pytest

from mpiflow import MPIJob
from mpiflow.job.parameters import parameters


def shown(command, named=False, **fields):
    job = MPIJob.from_dict({"name": "a", "command": command, **fields})
    return {name: each.shown(named=named) for name, each in parameters(job).items()}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "python train.py --lr 3e-4 --opt=adamw --fp16 --shift -1",
            {"--lr": "3e-4", "--opt": "adamw", "--fp16": "true"},
        ),
        ("python train.py --shift -1 --layers 64 32 data", {"--shift": "-1", "--layers": "64,32", "arg2": "data"}),
        ("python train.py --set optim.lr=0.1 +seed=7", {"optim.lr": "0.1", "seed": "7", "arg1": "train.py"}),
        ('cd src && LR=0.1 python train.py --out="$MPIFLOW_OUTPUT"', {"LR": "0.1", "--out": "$MPIFLOW_OUTPUT"}),
        ("torchrun --nproc_per_node 2 train.py --lr 0.1", {"--lr": "0.1"}),
        ("train --gradient_clipping 1.0 --max_tokens 512", {"--gradient_clipping": "1.0", "--max_tokens": "512"}),
    ],
)
def test_arguments_are_named_as_they_were_typed(command, expected):
    assert expected.items() <= shown(command).items()


def test_a_variables_text_is_shown_only_if_it_is_named():
    env = {"LR": "1e-4", "OPTIMIZER": "adamw"}

    assert shown("train", env=env) == {"LR": "1e-4", "OPTIMIZER": "<hidden>", "arg0": "train"}
    assert shown("train", named=True, env=env)["OPTIMIZER"] == "adamw"


@pytest.mark.parametrize(
    "fields",
    [
        {"command": "train --hub-token hunter2"},
        {"command": "train --api_key=hunter2"},
        {"command": "train --password -hunter2"},
        {"command": "train --key a --key hunter2"},
        {"command": "train wandb.key=hunter2"},
        {"command": "train --db postgres://me:hunter2@db/x"},
        {"command": "train --data https://host/file?sig=hunter2"},
        {"command": "train hf_hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaa"},
        {"command": ["train", "--header", "Authorization: Bearer hunter2hunter2"]},
        {"command": ["train", "--config", '{"token":"hunter2"}']},
        {"command": "export HF_TOKEN='hunter2' && train"},
        {"command": "HF_TOKEN=hunter2 torchrun --nproc_per_node 2 train.py"},
        {"command": "curl -u me:hunter2"},
        {"env": {"DB_PASSWORD": "hunter2"}},
        {"sagemaker": {"hyperparameters": {"hf_token": "hunter2"}}},
    ],
    ids=str,
)
def test_a_secret_is_never_shown(fields):
    fields = {"command": "train", **fields}

    assert "hunter2" not in str(shown(named=True, **fields))


@pytest.mark.parametrize(
    "words", ["--id 0123456789abcdef0123456789abcdef", "--id https://a.example/x?y=1", "--ssh_key_a b"]
)
def test_an_argument_that_may_be_a_secret_is_shown_only_if_it_is_named(words):
    name, value = words.split()

    assert (shown(["train", name, value])[name], shown(["train", name, value], named=True)[name]) == ("<hidden>", value)
