"""A pipeline that is written with a folder of code holds that code once it is compiled."""

import json
import os
import shutil

import pytest
from kfp import dsl

from mpiflow import MPIJob
from mpiflow.errors import InvalidJob
from mpiflow.job import from_form
from mpiflow.kfp import embed_code, training_steps
from support.code_folders import commit_all, write
from support.local_runs import printed

JOB = {"name": "embedded", "command": "cat a.txt"}


def compiled_arguments(arguments):
    """What the first step of a pipeline is given, where `arguments` is a function of a pipeline parameter."""

    @dsl.pipeline
    def pipeline(rate: str = "1"):
        training_steps(**arguments(rate))

    given = pipeline.pipeline_spec.root.dag.tasks["prepare-job"].inputs.parameters
    return {name: given[name].runtime_value.constant.string_value for name in ("job", "code", "overrides")}


@pytest.mark.parametrize(
    "arguments",
    [
        lambda folder, _: {"job": MPIJob.from_dict(JOB | {"code": folder})},
        lambda folder, _: {"job": write(folder.parent, {"j.yaml": json.dumps(JOB | {"code": "src"})}) / "j.yaml"},
        lambda folder, rate: {"job": JOB | {"code": {"uri": str(folder)}, "env": {"RATE": rate}}},
        lambda folder, rate: {"job": f"name: a\ncommand: cat a.txt\ncode: {folder}\nenv:\n  RATE: {rate}"},
        lambda folder, _: {"job": JOB | {"code": "s3://other/"}, "code": folder},
        lambda folder, _: {"job": JOB | {"code": str(folder)}, "overrides": "code.exclude: [b.txt]"},
    ],
    ids=["object", "file", "dict", "text", "code", "overrides"],
)
def test_the_steps_need_no_folder(client, tmp_path, arguments):
    folder = write(tmp_path / "src", {"a.txt": "embedded\n"})
    given = compiled_arguments(lambda rate: arguments(folder, rate))
    shutil.rmtree(folder)

    [plan] = client.dry_run(from_form(**given))

    assert plan["job"]["code"]["uri"].startswith("upload://")
    assert plan["job"].get("env", {}).get("RATE", "<<spliced_0").startswith("<<spliced_0")


def test_embedded_code_runs_and_keeps_its_commit(client, tmp_path):
    commit = commit_all(folder := write(tmp_path / "src", {"a.txt": "embedded\n"}))
    text = embed_code(MPIJob.from_dict(JOB | {"code": folder})).to_yaml()
    shutil.rmtree(folder)

    run = client.submit(MPIJob.from_text(text))

    assert (run.wait().code.commit, run.status().code.dirty) == (commit, False)
    assert printed(run) == ["embedded"]


def test_code_that_no_step_could_be_given_is_refused_when_the_pipeline_is_defined(tmp_path, monkeypatch):
    monkeypatch.setattr("kfp.local.config.LocalExecutionConfig.instance", None)
    job = JOB | {"code": str(write(tmp_path, {"a.txt": "", "vocab.bin": os.urandom(50_000)}))}

    with pytest.raises(InvalidJob, match=r"limit of 40 KiB packed for code within a pipeline.* vocab\.bin.* S3"):
        compiled_arguments(lambda _: {"job": job})
    assert json.loads(compiled_arguments(lambda _: {"job": job, "backend": "local"})["job"]) == job
