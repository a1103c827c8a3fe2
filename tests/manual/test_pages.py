"""What can be checked of the manual by reading it."""

import json
import os
import re

import pytest
import yaml

from manual.samples import FENCED, PAGES, REPOSITORY, blocks, commands, run
from mpiflow import MPIJob
from mpiflow.backends.kubernetes.site import Site
from mpiflow_initializers.mirrors.config import Mirrors

ON_THE_CLUSTER = ("patches", "spec")
"""An overlay, a TrainJob and a TrainingRun, which tests/cluster/test_manual.py gives to kubectl."""


def prose(path):
    return FENCED.sub("", path.read_text())


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES.values(), REPOSITORY / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")

    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/([\w/-]+)\.md", prose(PAGES["README"]))) == set(PAGES) - {"README"}


def test_every_sample_is_in_a_language_that_a_test_reads():
    languages = {kind for page in PAGES.values() for kind, _ in FENCED.findall(page.read_text())}

    assert languages <= {"sh", "python", "yaml", "json", "text"}
    assert all(json.loads(text) for page in PAGES for text in blocks(page, "json"))


@pytest.mark.parametrize("text", [pytest.param(text, id=page) for page in PAGES for text in blocks(page, "yaml")])
def test_yaml_is_a_valid_job_or_site_or_mirrors_file(text):
    data = yaml.safe_load(text)
    if "offline" in data:
        assert Mirrors.from_text(text).offline
    elif all(isinstance(value, str) for value in data.values()):
        assert Site.from_config(data) != Site()
    elif not data.keys() & set(ON_THE_CLUSTER):
        required = "" if "name" in data else "name: sample\ncommand: train\n"
        assert MPIJob.from_text(required + text).to_dict().keys() >= data.keys()


def test_the_sample_training_run_is_the_shipped_one_and_its_job_is_valid():
    [sample] = map(yaml.safe_load, blocks("training-runs", "yaml"))

    assert sample == yaml.safe_load((REPOSITORY / "runtimes/examples/trainingrun.yaml").read_text())
    assert MPIJob.from_dict(sample["spec"]["job"]).workers == 2


def test_every_error_code_is_listed():
    sources = [path for folder in ("components", "initializers") for path in (REPOSITORY / folder).rglob("*.py")]
    codes = {
        code for path in sources for code in re.findall(r'^    code\b.* = "(.+)"$', path.read_text(), re.MULTILINE)
    }

    assert "invalid-job" in codes
    assert {code for code in codes if f"`{code}`" not in prose(PAGES["python"]) + prose(PAGES["dashboard"])} == set()


def test_every_target_of_make_exists():
    for command in (command for page in PAGES for command in commands(page, "make")):
        assert run(command.replace("make", "make --dry-run", 1), REPOSITORY, dict(os.environ))
