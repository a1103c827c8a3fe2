"""A folder of code and `requirements` on a cluster, with only the shipped roles."""

import base64
import json
import os
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

from mpiflow.backends.kubernetes import code_uploads
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.controller.code_sweep import CodeSweep
from mpiflow.errors import InvalidJob, KeyConflict
from mpiflow.job import Source
from mpiflow.packing.code import read_code
from support.cluster_runs import NO_NODE, failure_of, shell_job, success_of
from support.code_folders import commit_all, write
from support.local_runs import printed
from support.package_index import package_index, self_signed, wheel
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until


def api_of(space, kubeconfig):
    return Api(connect(space.namespace, kubeconfig, None, None))


def stored(space):
    items = space.get("codeuploads,configmaps", selector="app.kubernetes.io/managed-by=mpiflow")
    return sorted(item["kind"] for item in items)


def sweep(space, sweeper=None):
    (sweeper or CodeSweep(api_of(space, space.cluster.controller.kubeconfig), [], grace=0)).sweep(space.namespace)


def send(space, folder):
    """As a submit does that is killed before it has made its run."""
    code = read_code(Source(uri=str(folder)), code_uploads.LIMIT)
    code_uploads.send(api_of(space, space.kubeconfig), code.digest, code.packed)
    return code.digest.replace("sha256:", "upload://")


@pytest.mark.thorough
@side_by_side
def test_a_folder_at_the_limit_runs_and_is_retried_with_its_folder_and_its_upload_gone(cluster, tmp_path):
    space = cluster.new_space()
    script = 'ls -A; cksum <blob; cd "$MPIFLOW_CHECKPOINTS"; test -e tried || { touch tried; exit 3; }'
    source = write(tmp_path / "src", {"run.sh": script, "blob": os.urandom(4_150_000), ".gitignore": ".env"})
    (source / "run.sh").chmod(0o755)
    commit = commit_all(write(source, {".env": "TOKEN=1"}))
    checksum = subprocess.check_output("cksum", input=(source / "blob").read_bytes()).decode().strip()
    job, client = shell_job(space, "folder", "./run.sh", code=source), space.client()

    client.dry_run(job)
    assert stored(space) == []
    run = client.submit(job, key="k")
    sweep(space)
    assert failure_of(run).kind == "application-error"
    assert stored(space) == ["CodeUpload"] * 7 + ["ConfigMap"] * 6
    with pytest.raises(KeyConflict, match=r"differs in: code\. "):
        client.submit(job.merged({"code": write(tmp_path / "other", {"run.sh": ""})}), key="k")
    until(lambda: sweep(space) or stored(space) == [], "the upload to go", 120)
    shutil.rmtree(source)
    status = success_of(client.retry(run.id))

    assert printed(run) == [".gitignore", ".mpiflow", "blob", "run.sh", checksum] * 2
    version = {"digest": status.inputs["code"].digest, "commit": commit, "dirty": False}
    assert status.code.model_dump() == space.get("trainingrun", run.id)["status"]["code"] == version


@pytest.mark.thorough
@side_by_side
def test_a_changed_piece_fails_the_run_and_the_same_submit_repairs_it(cluster, tmp_path):
    space, source = cluster.new_space(), write(tmp_path, {"a.txt": "whole\n"})
    job = shell_job(space, "changed", "cat a.txt", code=send(space, source))
    [piece] = (item["metadata"]["name"] for item in space.get("codeuploads") if "data" in item)
    change = json.dumps({"data": base64.b64encode(b"other").decode()})
    space.kubectl("patch", "codeupload", piece, "--type=merge", f"--patch={change}")
    job = job.merged({"code.digest": job.code.uri.replace("upload://", "sha256:")})

    why = failure_of(space.client().submit(job, key="k"))
    assert why.summary == "the uploaded code is missing or damaged"
    assert "Piece 1 of 1 of the CodeUpload" in why.evidence[0]
    run = space.client().submit(job.merged({"code": source}).merged({"code.digest": None}), key="k")

    assert success_of(run).attempt == 2
    assert printed(run) == ["whole"]


@side_by_side
def test_an_upload_stays_while_a_run_or_a_submit_may_need_it(cluster, tmp_path):
    space, source = cluster.new_space(), write(tmp_path / "used", {"a.txt": "used"})
    runs = [space.client().submit(shell_job(space, "waits", "true", code=source, scheduling=NO_NODE)) for _ in range(2)]
    orphan = code_uploads.head_name(send(space, write(tmp_path / "orphan", {"a.txt": "orphan"})))

    def heads():
        return {item["metadata"]["name"] for item in space.get("codeuploads") if "pieces" in item}

    sweep(space, CodeSweep(api_of(space, cluster.controller.kubeconfig), []))
    assert len(heads()) == 2
    sweeper = CodeSweep(api_of(space, cluster.controller.kubeconfig), [], grace=0)
    for run in runs:
        sweep(space, sweeper)
        assert len(heads()) == 1
        assert orphan not in heads()
        space.kubectl("delete", "trainingrun", run.id)
    until(lambda: sweep(space, sweeper) or stored(space) == [], "the upload to go", 120)


@side_by_side
def test_too_much_code_is_refused_and_nothing_is_sent(space, tmp_path):
    write(tmp_path, {"train.py": "", "weights.pt": ""})
    os.truncate(tmp_path / "weights.pt", 1 << 30)
    job = shell_job(space, "large", "true", code=tmp_path)

    with pytest.raises(InvalidJob, match=r"^code: .* limit of 32 MiB .*weights\.pt \(1\.0 GiB\)"):
        space.client().submit(job)
    assert [check.name for check in space.client().doctor(job) if check.state == "failed"] == ["code"]


@side_by_side
def test_requirements_come_once_from_the_sites_private_index_before_any_gpu_is_held(cluster, tmp_path):
    host = urlsplit(os.environ["MPIFLOW_TEST_S3_ENDPOINT"]).hostname  # This machine, as pods reach it.
    key, ca = self_signed(tmp_path, host)
    wheels = wheel("greeter", "1.0", requires=["mpi4py"]), wheel("mpi4py", "99.0")
    source = write(tmp_path / "src", {"requirements.txt": "greeter\n"})
    script = 'greeter-version; python3 -c "import greeter, mpi4py"; touch "$MPIFLOW_PACKAGES/x" 2>&- || echo read-only'

    with package_index(*wheels, host=host, login="me:hunter2", certificate=key) as index:
        space = cluster.new_space(config={"pip_index": index.url, "pip_secret": "pip", "ca_bundle": ca.read_text()})
        space.kubectl(
            "create", "secret", "generic", "pip", "--from-literal=username=me", "--from-literal=password=hunter2"
        )
        job = shell_job(space, "packages", script, code=source, requirements="requirements.txt", resources={"gpus": 1})
        runs = [space.client().submit(each) for each in (job, job.merged({"requirements": ["greeter"]}))]
        bad = space.client().submit(job.merged({"code": None, "requirements": ["greeter==9"]}))
        first, second = (success_of(run).packages for run in runs)
        why = failure_of(bad)

    assert [printed(run) for run in runs] == [["greeter 1.0", "read-only"]] * 2
    assert (first.path, first.installed, first.reused) == (second.path, ("greeter==1.0",), not second.reused)
    assert (index.downloads("greeter"), index.downloads("mpi4py")) == (1, 0)
    assert "greeter==9 (from versions: 1.0)" in why.evidence[0]
    assert why.next_step.startswith("Check the name and the version")
    assert not bad.record().ever_launched
    assert "hunter2" not in json.dumps(space.get("trainingruns,jobs,pods,trainingruntimes"))
