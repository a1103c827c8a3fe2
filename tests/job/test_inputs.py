"""Named inputs and the job's one Secret, as they are written."""

import pytest

from mpiflow import InvalidJob, MPIJob
from mpiflow.backends.kubernetes.site import Site
from mpiflow.job import Source, from_form

BASE = "name: a\nimage: i\ncommand: [cat, $MPIFLOW_INPUT_EVAL_SET/x]\n"


def test_paths_are_relative_to_the_file_and_overrides_reach_one_key_of_one_input(tmp_path):
    (tmp_path / "job.yaml").write_text(
        BASE + "inputs:\n  eval-set: {uri: ./eval, include: '*.csv'}\n  2024: s3://b/old/\n"
    )
    job = MPIJob.from_file(tmp_path / "job.yaml", ["inputs.eval-set.secret=s", "inputs.new=hf://a/b", "inputs.2024="])

    assert job.inputs == {
        "eval-set": Source(uri=str(tmp_path / "eval"), include=["*.csv"], secret="s"),
        "new": Source(uri="hf://a/b"),
    }
    assert MPIJob.from_text(job.to_yaml()) == job


@pytest.mark.parametrize(
    "typed",
    [
        "eval-set=s3://b/e/\r\n\r\nx = hf://a/b",
        "eval-set: s3://b/e/\nx: hf://a/b",
        '{"eval-set": "s3://b/e/", "x": "hf://a/b"}',
    ],
)
def test_a_run_form_takes_lines_yaml_and_json(typed):
    assert from_form(BASE, inputs=typed).inputs == {"eval-set": Source(uri="s3://b/e/"), "x": Source(uri="hf://a/b")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs: {eval: s3://b/e/}", r"no input for \$MPIFLOW_INPUT_EVAL_SET. Its inputs are MPIFLOW_INPUT_EVAL\."),
        ("inputs: {eval-set: s3://b/e/, eval_set: s3://b/f/}", "so is inputs.eval-set. Rename"),
        ("inputs: {eval-set: s3://b/e/}\nenv: {MPIFLOW_INPUT_EVAL_SET: x}", "so is env.MPIFLOW_INPUT_EVAL_SET"),
        ("inputs: {../up: s3://b/e/}", "An input's name has"),
        ("inputs: [s3://b/e/]", "inputs: This must be a set of keys"),
        ("inputs: {eval-set: {url: s3://b/e/}}", "inputs.eval-set.url: Unknown key. Did you mean uri"),
        ("inputs: {eval-set: s3://b/$DAY/}", "inputs.eval-set.uri: Variables expand only"),
        ("inputs: {eval-set: s3://b/e/}\nsecret: [a, b]", "For the ranks' variables, use secrets"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InvalidJob, match=message):
        MPIJob.from_text(BASE + text)


def test_the_sites_secret_is_the_default_for_a_job_that_needs_one():
    site = Site.from_config({"secret": "site", "workspace": "pvc://w", "helper_image": "h"})
    job = MPIJob.from_text(BASE + "inputs: {eval-set: s3://b/e/}")

    assert site.apply(job).secret == "site"
    assert site.apply(job.merged({"secret": "own"})).secret == "own"
    assert site.apply(MPIJob(name="a", image="i", command="true")).secret is None
