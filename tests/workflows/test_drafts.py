import runpy

import pytest

from mpiflow import InvalidJob, MPIJob
from mpiflow.workflows.drafts import refuse_fixed_fields, refuse_paths
from mpiflow.workflows.snippets import snippets


@pytest.mark.parametrize("path", ["/etc", "./src", "~/a", "FILE:///etc", "a://b/.."])
@pytest.mark.parametrize("field", ["code", "dataset", "model", "checkpoints.to", "workspace", "resume_from"])
def test_a_path_is_refused_without_saying_where_it_leads(field, path, monkeypatch):
    monkeypatch.setenv("HOME", "/servers-home")

    with pytest.raises(InvalidJob) as raised:
        refuse_paths(MPIJob.from_dict({"name": "a", "command": "b", field: path}))

    assert raised.value.problems[0].field.startswith(field)
    assert "servers-home" not in str(raised.value)


def test_a_retry_cannot_bring_a_launch_line():
    with pytest.raises(InvalidJob) as raised:
        refuse_fixed_fields(["resources.memory=1Gi", " command =accelerate launch --config_file /etc/hosts t.py"])

    assert [problem.field for problem in raised.value.problems] == ["command"]


def test_uris_and_a_runs_name_are_no_paths():
    fields = {"code": "s3://a/b", "model": "hf://a/b", "workspace": "pvc://a/b", "resume_from": "a-run"}

    assert refuse_paths(MPIJob.from_dict({"name": "a", "command": "b", **fields})) is None


def test_the_python_and_kfp_snippets_hold_the_same_job_and_run(client, tmp_path, monkeypatch, capsys):
    text = 'a "b" \\ é 😀 {c}'
    job = MPIJob.from_dict(
        {"name": "a", "command": ["printf", "%s\n", text], "checkpoints.keep": 1, "hang_timeout": "off"}
    )
    code = snippets(job, None)
    monkeypatch.chdir(tmp_path)
    for name in ("python", "kfp"):
        (path := tmp_path / f"{name}_snippet.py").write_text(getattr(code, name))
        assert runpy.run_path(str(path))["job"] == job

    assert f"[rank 0] {text}" in capsys.readouterr().out
    assert "run-mpi-job" in (tmp_path / "a-pipeline.yaml").read_text()
