"""Text as KFP's run form sends it after a paste: with spaces for its line breaks."""

import pytest

from mpiflow.errors import InvalidJob
from mpiflow.kfp.artifacts import build_job

JOB = "name: pasted\ncommand: python train.py\nworkers: 2\n"


def pasted(text):
    return text.strip().replace("\n", " ")


@pytest.mark.parametrize(
    ("form", "field"),
    [
        ({"job": pasted(JOB)}, "job"),
        ({"job": pasted(f"# The joined line is all comment.\n{JOB}")}, "job"),
        ({"job": JOB, "overrides": pasted("workers: 4\nresources.gpus: 1")}, "overrides"),
    ],
)
def test_pasted_yaml_is_refused_with_a_form_that_works(form, field):
    with pytest.raises(InvalidJob, match=f"joins pasted lines. Give {field} as JSON, or in braces"):
        build_job(form)


@pytest.mark.parametrize("job", [f"{JOB}gpu: 1", "{name: a, workers: 2}", "name: a"])
def test_another_mistake_is_not_blamed_on_the_form(job):
    with pytest.raises(InvalidJob) as raised:
        build_job({"job": job})

    assert "run form" not in str(raised.value)


def test_pasted_variables_get_a_warning(capsys):
    assert build_job({"job": JOB, "env": pasted("LR=1e-4\nEPOCHS=3")}).env == {"LR": "1e-4 EPOCHS=3"}
    assert "write {LR: ..., EPOCHS: ...}" in capsys.readouterr().out


@pytest.mark.parametrize("env", ["LR=1e-4\nEPOCHS=3", "{LR: 1e-4, EPOCHS: 3}", "FLAGS=--lr=1 --epochs=3"])
def test_variables_that_are_read_as_meant_get_none(env, capsys):
    build_job({"job": JOB, "env": env})

    assert capsys.readouterr().out == ""
