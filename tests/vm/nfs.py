"""A workspace on NFS with root_squash, used from two clients. /export is the server's own view of it."""

import secrets
import shlex

import pytest

from mpiflow.lifecycle import tasks
from mpiflow_initializers import workspace as layout
from mpiflow_initializers.checkpoints.layouts import MARKER
from mpiflow_initializers.tasks.spec import Task
from support.waiting import until
from vm.pods import PATIENCE, record_of

pytestmark = pytest.mark.timeout(3 * PATIENCE)

TRAINING = """
    save() { mkdir -p "$MPIFLOW_CHECKPOINTS/step-$1"; seq "$1" 50000 > "$MPIFLOW_CHECKPOINTS/step-$1/weights"; }
    commit() { echo '{}' > "$MPIFLOW_CHECKPOINTS/step-$1/MARKER"; }
    if [ "$RANK" != 0 ]; then exit; fi
    if [ -z "$MPIFLOW_RESUME_FROM" ]; then
      save 1; commit 1; save 2
      kill -KILL $$
    fi
    echo "resumed from ${MPIFLOW_RESUME_FROM##*/}"
    save 2; commit 2
    seq 3 50000 > "$MPIFLOW_OUTPUT/weights"
"""


@pytest.fixture
def name(sh):
    """Of a new folder in the export."""
    name = secrets.token_hex(4)
    sh(as_user(f"mkdir /nodes/0/{name}; ls /nodes/1"))
    return name


def as_user(script):
    return f"setpriv --reuid=1000 --regid=1000 --clear-groups sh -ec {shlex.quote(script)}"


def test_root_is_squashed_and_each_client_has_its_own_cache(sh, name):
    assert "Permission denied" in sh(f"! touch /nodes/0/{name}/file")

    sh(as_user(f"test ! -e /nodes/1/{name}/file; touch /nodes/0/{name}/file"))

    # As the same user: checking another's access would refresh the folder.
    assert sh(as_user(f"for node in 0 1; do [ -e /nodes/$node/{name}/file ] && echo $node; done; true")) == "0"


def test_of_two_stagers_one_copies_and_the_other_waits_for_it(kubelet, sh, name):
    sh(as_user(f"cd /nodes/0/{name}; mkdir data inputs; seq 100000 > data/a; seq 5 > data/b; touch inputs/.lock hold"))
    hold = f"flock inputs/.lock sh -c 'while [ -e /export/{name}/hold ]; do sleep 1; done'"
    sh(f"cd /nodes/0/{name}; {as_user(hold)} > /dev/null 2>&1 &")
    task = Task("stage", uri=f"pvc://nfs/{name}/data")

    stagers = [kubelet.task(task, f"pvc://nfs/{name}", node) for node in (0, 1)]
    until(lambda: any("Waiting for another" in pod.log() or pod.code() for pod in stagers), "a wait", PATIENCE)
    sh(f"rm /export/{name}/hold")

    first, second = sorted((pod.result() for pod in stagers), key=lambda result: -result["bytes_transferred"])
    assert (first["bytes_transferred"], second["bytes_transferred"]) == (first["bytes"], 0)
    assert first["path"] == second["path"]
    sh(f"cd /export/{name}; cmp data/a {first['path']}/a; cmp data/b {first['path']}/b")


def test_a_lock_that_is_deleted_after_use_excludes_the_other_client(kubelet, sh, name):
    program = f"""
        from concurrent.futures import ThreadPoolExecutor
        from pathlib import Path
        from mpiflow_initializers.stores.base import Changed
        from mpiflow_initializers.stores.folder import FolderStore

        def count(node):
            store, done = FolderStore(Path("/nodes", node, "{name}")), 0
            while done < 15:
                seen = store.read("count")
                try:
                    store.put("count", b"%d" % (int(seen.data) + 1), expect=seen.version)
                    done += 1
                except Changed:
                    pass

        Path("/nodes/0/{name}/count").write_text("0")
        list(ThreadPoolExecutor().map(count, "01"))
    """

    assert kubelet.python(program).wait() == 0
    assert sh(f"cat /export/{name}/count") == "30"


def test_a_worker_sees_at_once_that_it_is_superseded(kubelet, name):
    program = f"""
        import os
        from mpiflow.agent.state import AttemptFiles, State

        changes = {{
            "restart": lambda files, attempts: files.save(State(starts=2)),
            "end": lambda files, attempts: files.end("failed"),
            "attempt": lambda files, attempts: os.mkdir(attempts + "/2"),
        }}
        for what, change in changes.items():
            os.makedirs(f"/nodes/0/{name}/{{what}}/1")
        for what, change in changes.items():
            launcher, worker = (AttemptFiles(f"/nodes/{{node}}/{name}/{{what}}/1/outcome") for node in (0, 1))
            launcher.save(State(starts=1))
            before = worker.superseded(1)
            change(launcher, f"/nodes/0/{name}/{{what}}")
            print(what, before, worker.superseded(1))
    """
    pod = kubelet.python(program)

    assert pod.wait() == 0
    assert pod.log().splitlines() == ["restart False True", "end False True", "attempt False True"]


def test_a_killed_run_restarts_in_place_and_is_uploaded_collected_and_pruned(kubelet, sh, name):
    store, workspace = {"to": f"pvc://nfs/{name}/store"}, f"pvc://nfs/{name}"
    command = ["sh", "-c", TRAINING.replace("MARKER", MARKER)]
    record = record_of(
        name="nfs", image="initializer", command=command, workspace=workspace, checkpoints=store, max_restarts=1
    )

    uploader, gang = kubelet.task(tasks.upload(record), workspace, 0), kubelet.attempt(record)

    assert gang.wait() == 0
    log = sh(f"cat /export/{name}/{layout.logs(record.id)}/attempt-1.log")
    assert "restart number=1 kind=killed rank=0" in log
    assert "resumed from step-1" in log
    assert [each["name"] for each in uploader.result(patience=120)["checkpoints"]] == ["step-2", "step-1"]
    for first, path in enumerate(("checkpoints/step-1", "checkpoints/step-2", "model"), 1):
        sh(f"seq {first} 50000 | cmp - /export/{name}/store/{record.id}/{path}/weights")

    prune = Task("call", operation="prune", arguments={"expired": {record.id: [record.incarnation, 1]}})
    assert kubelet.task(prune, workspace, 1).result()["gone"] == "1"
    assert sh(f"find /export/{name}/runs /export/{name}/.mpiflow/trash -mindepth 1") == ""


def test_collection_stores_whole_files_that_it_saw_half_written_and_no_deleted_ones(kubelet, sh, name):
    run, workspace = f"{name}/runs/run", f"pvc://nfs/{name}"
    files = "checkpoints/step-1/weights output/weights"
    sh(as_user(f"mkdir -p /nodes/1/{run}/checkpoints/step-1 /nodes/1/{run}/output; ls /nodes/0/{name}"))
    sh(
        as_user(
            f"cd /nodes/1/{run}; seq 1000 | tee {files} checkpoints/old output/old; touch checkpoints/step-1/{MARKER}"
        )
    )
    # NFS keeps a deleted file that is still open, under another name.
    keep_open = "exec 3< checkpoints/old 4< output/old; rm checkpoints/old output/old; sleep 900 > /dev/null 2>&1 &"
    sh(f"cd /nodes/1/{run}; {as_user(keep_open)}; ls -lR /nodes/0/{run}")
    sh(as_user(f"cd /nodes/1/{run}; seq 1001 50000 | tee -a {files} > /dev/null; touch checkpoints/step-1/{MARKER}"))
    assert len(sh(f"find /export/{run} -name '.nfs*'").split()) == 2

    task = Task("collect", "run", 1, to=f"{workspace}/store", succeeded=True)
    result = kubelet.task(task, workspace, 0).result()

    assert not result.get("error")
    for path in ("checkpoints/step-1", "model"):
        sh(f"seq 50000 | cmp - /export/{name}/store/run/{path}/weights")
    assert sh(f"find /export/{name}/store -name '.nfs*'") == ""


def test_a_worker_that_is_cut_off_from_its_launcher_stops_once_the_attempt_has_ended(kubelet, sh, name):
    command = ["sh", "-c", "echo training; sleep 900"]
    record = record_of(name="fence", image="initializer", command=command, workspace=f"pvc://nfs/{name}", workers=1)
    gang = kubelet.attempt(record)
    gang.launcher.wait_for("training")
    gang.launcher.kill("STOP")
    try:
        sh(as_user(f"echo failed > /nodes/0/{name}/{layout.outcome_file(record.id, 1, record.incarnation)}"))

        assert gang.workers[0].wait(patience=30) == 1
        assert "the run has gone on without this worker" in gang.workers[0].log()
    finally:
        gang.launcher.kill()
