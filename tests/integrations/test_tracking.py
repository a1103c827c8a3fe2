"""What MLflow is told of a job."""

import pytest

from mpiflow import MPIJob
from mpiflow.errors import InvalidJob
from mpiflow.integrations.tracking import params_of

LINE = "run --lr 3e-4 --bf16 --optim=adamw --token hunter --db hf_AbC123xyzAbC123xyzAbC123 --pin 1234 depth=12"


def job(**fields):
    return MPIJob.from_dict({"name": "test", "command": "true", **fields})


@pytest.mark.parametrize("command", [LINE, f"cd /src && {LINE} # --old 1"])
def test_parameters_have_numbers_and_plain_words_and_nothing_that_may_be_a_secret(command):
    env = {"EPOCHS": "3", "API_KEY": "12345", "URL": "postgres://me:hunter@db"}

    found = params_of(job(command=command, env=env, dataset="https://data.example/a.csv?v=hunter"))

    assert found == {
        "job.workers": "1",
        "job.dataset": "https://data.example/a.csv",
        "args.lr": "3e-4",
        "args.bf16": "true",
        "args.optim": "adamw",
        "args.depth": "12",
        "env.EPOCHS": "3",
        **dict.fromkeys(["args.token", "args.db", "args.pin", "env.API_KEY", "env.URL"], "<hidden>"),
    }


@pytest.mark.parametrize("url", ["https://ml.example/a", " HTTPS://ml.example/a/\r\n", "https://ml.example/a/#/models"])
def test_an_address_may_be_pasted_from_a_browser(url):
    assert job(tracking=url).tracking.mlflow == "https://ml.example/a"


@pytest.mark.parametrize("url", ["https://me:hunter@ml.example", "https://ml.example?token=hunter", "hunter"])
def test_a_wrong_address_is_refused_and_not_repeated(url):
    with pytest.raises(InvalidJob, match=r"tracking\.mlflow") as caught:
        job(tracking={"mlflow": url})

    assert "hunter" not in str(caught.value)
