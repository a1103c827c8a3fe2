"""A folder of code, and `requirements`, in local runs. pip is real, and so is the index that the test serves."""

import json
import os
import site
from pathlib import Path

import pytest

from mpiflow import MPIJob
from mpiflow.errors import InvalidJob, KeyConflict
from support.code_folders import commit_all, write
from support.local_runs import failure_of, mpiflow, printed
from support.package_index import package_index, wheel


def job(command, **fields):
    return MPIJob.from_dict({"name": "code", "command": command, **fields})


@pytest.fixture
def index(monkeypatch):
    wheels = wheel("greeter", "1.0", requires=["numpy", "helper"]), wheel("helper", "2.0"), wheel("rich", "0.1")
    with package_index(*wheels) as index:
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        yield index


def test_a_run_has_the_code_as_it_was_submitted_and_records_its_commit(client, tmp_path):
    source = write(tmp_path / "src", {"run.sh": 'ls -A; echo x >"$MPIFLOW_OUTPUT/w"', ".gitignore": "*.log"})
    (source / "run.sh").chmod(0o755)
    commit = commit_all(source)
    write(source, {".env": "TOKEN=1", "a.log": ""})
    asked = job(["sh", "-c", "./run.sh"], code=source, checkpoints=source / "store")

    run = client.submit(asked, key="k")
    original = (source / "run.sh").read_text()
    (source / "run.sh").write_text("exit 1")
    status = run.wait()

    assert printed(run) == [".gitignore", "run.sh"]
    version = {"digest": status.inputs["code"].digest, "commit": commit, "dirty": True}  # For git, .env is new.
    assert status.code.model_dump() == version
    assert json.loads(Path(status.model, ".mpiflow/provenance.json").read_text())["code"] == version
    assert f"at commit {commit[:12]} with uncommitted changes" in mpiflow("status", run.id, "--local").stdout
    with pytest.raises(KeyConflict, match=r"differs in: code\. "):
        client.submit(asked, key="k")
    (source / "run.sh").write_text(original)
    assert client.submit(asked, key="k").id == run.id  # The store within the folder is no change.


def test_a_retry_needs_no_folder(client, tmp_path):
    source = write(tmp_path / "src", {"run.sh": f"test -e {tmp_path}/ready"})
    run = client.submit(job(["sh", "run.sh"], code=source))
    failure_of(run)
    source.rename(tmp_path / "ready")

    assert client.retry(run.id).wait().attempt == 2


def test_a_dry_run_and_a_refusal_store_nothing(client, tmp_path):
    source = write(tmp_path / "src", {"a.py": "", "deploy/requirements.txt": ""})

    [plan] = client.dry_run(job("true", code=source))
    with pytest.raises(InvalidJob, match=r"no file requirements\.txt in the code.* It has deploy/requirements\.txt"):
        client.submit(job("true", code=source, requirements="requirements.txt"))
    with pytest.raises(InvalidJob, match=r"^code: .*does not exist"):
        client.submit(job("true", code=tmp_path / "typo"))

    assert plan["job"]["code"]["digest"].startswith("sha256:")
    assert not Path(plan["workspace"]).exists()
    assert client.list() == []


@pytest.mark.parametrize(
    ("requirements", "advice"),
    [
        ("requirements.txt", "Set `code`"),
        ("peft==1.0", "write a list"),
        ("../requirements.txt", "within `code`"),
        (["-r requirements.txt"], "leave out the brackets"),
        (["--pre"], "not one package"),
        (["peft trl"], "not one package"),
        (["a @ https://me:hunter2@git.example/a.zip"], "holds credentials"),
        ({"peft": 1}, "or a list"),
    ],
)
def test_a_mistake_in_the_requirements_is_explained(requirements, advice):
    with pytest.raises(InvalidJob, match=advice) as caught:
        job("true", requirements=requirements)
    assert "hunter2" not in str(caught.value)


def test_a_range_that_yaml_splits_is_one_package():
    text = "name: a\ncommand: python a.py\nrequirements: [numpy>=1.2,<3, 'a[b] @ git+ssh://git@git.example/a']"

    assert MPIJob.from_text(text).requirements == ("numpy>=1.2,<3", "a[b] @ git+ssh://git@git.example/a")


def test_two_runs_at_once_install_once_and_the_users_environment_is_unchanged(client, index, tmp_path):
    script = "greeter-version; python main.py; PYTHONPATH=. python main.py"
    main = "import helper, numpy, rich; print(helper.VERSION, rich.VERSION, numpy.__file__)"
    listed = "greeter  # needs numpy\r\n-r more/base.txt\r\n".encode("utf-16")
    source = write(tmp_path / "src", {"main.py": main, "requirements.txt": listed, "more/base.txt": "rich==0.1"})
    asked = job(["sh", "-c", script], code=source, requirements="requirements.txt")
    own = Path(site.getsitepackages()[0])
    before = sorted(own.iterdir())

    runs = [client.submit(asked), client.submit(asked)]
    first, second = (run.wait().packages for run in runs)
    write(source, {"other.py": ""})
    third = client.submit(asked).wait().packages

    assert printed(runs[0]) == printed(runs[1]) == ["greeter 1.0", *[f"2.0 0.1 {own}/numpy/__init__.py"] * 2]
    assert first.installed == ("greeter==1.0", "helper==2.0", "rich==0.1")
    assert first.path == second.path == third.path
    assert sorted(each.reused for each in (first, second, third)) == [False, True, True]
    assert index.downloads("greeter") == 1
    assert sorted(own.iterdir()) == before


def test_a_bad_package_fails_the_run_with_pips_cause_before_any_rank_starts(client, index):
    run = client.submit(job("echo started", requirements=["greeter==9"]))

    why = failure_of(run).diagnosis

    assert (why.kind, why.summary) == ("staging-failed", "the requirements could not be installed")
    assert "greeter==9 (from versions: 1.0)" in why.evidence[0]
    assert why.next_step.startswith("Check the name and the version")
    assert printed(run) == []


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("python -u train.py", "src/train.py"),
        ("torchrun --nproc_per_node 2 src/trian.py", "src/train.py"),
        ("A=1 python ./train.py --out $MPIFLOW_OUTPUT", "src/train.py"),
        ("./run.sh", "from the top"),
        ("python ./src/train.py", None),
        ("python src", None),
        ("python -m train", None),
        ("cd src && python train.py", None),
        ("python /opt/train.py", None),
        ("python $MPIFLOW_CODE/train.py", None),
    ],
)
def test_a_dry_run_and_doctor_find_a_script_that_is_not_in_the_code(client, tmp_path, command, hint):
    source = write(tmp_path / "code", {"src/train.py": ""})
    made = MPIJob.from_dict({"name": "a", "command": command, "code": source})

    if hint is None:
        assert client.dry_run(made)
        return
    with pytest.raises(InvalidJob, match=f"command: There is no file .* in the code.*{hint}"):
        client.dry_run(made)
    assert [check.name for check in client.doctor(made) if check.state == "failed"] == ["command"]
