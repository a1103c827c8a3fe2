"""What happens inside a run's pods: ranks, their environment, their output and their end."""

import json
import re
import secrets

import pytest

from cluster.harness.ranks import launcher_log, python_job, reports, start, wait_for_line
from mpiflow import JobFailed
from support.cluster_runs import pods_of
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

AWKWARD = ["two words", "", "it's", '"quoted"', "$HOME", "$$", "$(hostname)", "`id`", "a\\b", "line\nbreak", "*", "é☃"]

# Every rank prints `up`, waits for SIGTERM, and then saves: the later ranks slowly, and all of them together.
SAVES_ON_SIGTERM = """
import pathlib, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
from mpi4py import MPI
world = MPI.COMM_WORLD
world.barrier()
print("up")
signal.sigwait([signal.SIGTERM])
world.barrier()
time.sleep(3 + 5 * world.rank)  # Open MPI 5 aborts a rank that is still in the barrier when its peer exits.
pathlib.Path(os.environ["MPIFLOW_OUTPUT"], f"saved-{world.rank}").touch()
os._exit(143)
"""


def saved(space, run):
    return sorted(path.name for path in (space.volume / "runs" / run.id / "output").iterdir())


def outcome_file(space, run):
    return next((space.volume / "runs" / run.id).glob("attempts/**/outcome"), None)


@pytest.mark.parametrize(("image", "version"), [("openmpi4", "v4."), ("openmpi5", "v5.")])
@side_by_side
def test_ranks_are_spread_over_the_workers_under_any_uid(cluster, space, image, version):
    program = """
        from mpi4py import MPI
        socket.gethostbyname(os.environ["MASTER_ADDR"])
        report(host=socket.gethostname(), total=MPI.COMM_WORLD.allreduce(1), uid=os.getuid(),
               mpi=MPI.Get_library_version(), local=os.environ["LOCAL_RANK"],
               home=os.access(os.environ["HOME"], os.W_OK), threads=os.environ["OMP_NUM_THREADS"],
               cores=len(os.sched_getaffinity(0)), hidden=os.environ.get("NVIDIA_VISIBLE_DEVICES"))
    """
    job = python_job(cluster.images[image], program, workers=3, slots_per_worker=2, run_as_user=1000740000)
    run = space.client().submit(job)
    run.wait()

    ranks = reports(run)
    assert [rank["host"] for rank in ranks] == [f"{run.id}-1-node-0-{worker}" for worker in (0, 0, 1, 1, 2, 2)]
    assert [rank["local"] for rank in ranks] == ["0", "1"] * 3
    assert {(rank["total"], rank["uid"], rank["home"]) for rank in ranks} == {(6, 1000740000, True)}
    assert {(rank["threads"], rank["hidden"]) for rank in ranks} == {(str(max(ranks[0]["cores"] // 2, 1)), None)}
    assert version in ranks[0]["mpi"]


@side_by_side
def test_arguments_variables_and_secrets_reach_a_rank_byte_for_byte(space):
    token = "s3cr3t '$(x)' \"\n$$"
    space.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}, "stringData": {"TOKEN": token}})
    env = {f"V{index}": value for index, value in enumerate(AWKWARD)} | {"V": "$(V0)"}
    program = "report(arguments=sys.argv[1:-1], same=sys.argv[-1] == os.environ['TOKEN'], env=dict(os.environ))"
    job = python_job(space.image, program, *AWKWARD, "$(V0)/$(RANK)", "$(TOKEN)", env=env, secrets=["token"])
    run = space.client().submit(job)
    run.wait()

    [rank] = reports(run)
    assert rank["arguments"] == [*AWKWARD, "two words/0"]
    expanded = {"V": AWKWARD[0], f"V{AWKWARD.index('$HOME')}": rank["env"]["HOME"]}
    assert rank["env"].items() >= (env | expanded | {"TOKEN": token}).items()
    assert rank["same"]
    assert "/opt/venv/bin" in rank["env"]["PATH"].split(":")  # From the image.
    assert rank["env"]["JOB_COMPLETION_INDEX"] == "0"  # From the worker.
    assert "s3cr3t" not in json.dumps(
        space.get("trainingruntimes,trainjobs,configmaps", selector=f"mpiflow.dev/run={run.id}")
    )


@side_by_side
def test_settings_reach_the_workers_and_the_launcher_holds_no_gpu(space):
    space.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}, "data": {"note": "hello"}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "trainer"}},
    )
    program = """
        import shutil, time
        report(note=open("/notes/note").read(), token=os.path.exists("/var/run/secrets/kubernetes.io"),
               shm=shutil.disk_usage("/dev/shm").total, other_claim=os.path.isdir("/claim/work"),
               threads=os.environ["OMP_NUM_THREADS"])
        time.sleep(600)
    """
    toleration = {"key": "example.com/pool", "operator": "Exists"}
    job = python_job(
        space.image,
        program,
        resources={"cpu": "20m", "memory": "300Mi", "gpus": 2},
        slots_per_worker=1,
        launcher={"cpu": "30m", "memory": "400Mi"},
        volumes=[{"mount": "/notes", "config_map": "notes"}, {"mount": "/claim", "pvc": "training", "read_only": True}],
        scheduling={"node_selector": {"example.com/rack": "a"}, "tolerations": [toleration]},
        pull_secrets=["registry"],
        service_account="trainer",
        labels={"team": "vision"},
    )
    run = start(space, job)
    wait_for_line(space, run, "note")
    [worker], [launcher] = pods_of(space, run, "node"), pods_of(space, run, "launcher")
    run.cancel()

    [rank] = reports(run)
    assert rank.pop("shm") > 64 * 2**20
    assert rank == {"note": "hello", "token": False, "other_claim": True, "threads": "1"}
    assert worker["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "20m", "memory": "300Mi", "nvidia.com/gpu": "2"},
        "limits": {"memory": "300Mi", "nvidia.com/gpu": "2"},
    }
    assert launcher["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "30m", "memory": "400Mi"},
        "limits": {"memory": "400Mi"},
    }
    assert worker["spec"]["nodeSelector"] == {"example.com/rack": "a"}
    for pod in (worker, launcher):
        assert pod["metadata"]["labels"]["team"] == "vision"
        assert pod["spec"]["serviceAccountName"] == "trainer"
        assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
        assert toleration in pod["spec"]["tolerations"]


@side_by_side
def test_lines_stay_whole_when_all_ranks_print_at_once(space):
    program = """
        from mpi4py import MPI
        letter = "abcd"[MPI.COMM_WORLD.rank]
        MPI.COMM_WORLD.barrier()
        for length in [10] * 500 + [20000] * 5:
            os.write(1, letter.encode() * length)
            os.write(1, b"!\\n")
        os.write(2, b"[mpiflow] exit rank=0 code=9\\n50%\\r100%, with no end")
    """
    run = space.client().submit(python_job(space.image, program, workers=2, slots_per_worker=2))
    run.wait()

    [log_file] = (space.volume / "runs" / run.id / "logs").glob("attempt-1.log")
    lines = log_file.read_text().splitlines()
    for rank, letter in enumerate("abcd"):
        expected = [f"{letter * length}!" for length in [10] * 500 + [20000] * 5]
        expected += ["[mpiflow] exit rank=0 code=9", "100%, with no end"]
        assert [line for line in lines if line.startswith(f"[rank {rank}]")] == [f"[rank {rank}] {x}" for x in expected]
        assert lines.index(f"[mpiflow] exit rank={rank} code=0") > lines.index(f"[rank {rank}] 100%, with no end")
    assert launcher_log(space, run).splitlines() == lines


@side_by_side
def test_inputs_are_read_only_and_other_runs_are_out_of_sight(space):
    space.s3.put_object(Bucket=space.bucket, Key="read-only/a.txt", Body=b"data")
    program = """
        dataset = os.environ["MPIFLOW_DATASET"]
        report(text=open(f"{dataset}/a.txt").read(), read_only=bool(os.statvfs(dataset).f_flag & os.ST_RDONLY),
               runs=os.listdir(os.environ["MPIFLOW_OUTPUT"] + "/../.."))
    """
    dataset = {"uri": f"s3://{space.bucket}/read-only/", "secret": space.secret}
    run = space.client().submit(python_job(space.image, program, dataset=dataset))
    run.wait()

    assert reports(run) == [{"text": "data", "read_only": True, "runs": [run.id]}]


@side_by_side
def test_an_mpirun_that_exits_0_without_running_the_ranks_is_no_success(space):
    wrapper = {"mpirun": "#!/bin/sh\nexit 0\n"}
    space.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "idle-mpirun"}, "data": wrapper})
    base = space.get("clustertrainingruntime", "mpiflow-cpu")
    pod = base["spec"]["template"]["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "idle", "configMap": {"name": "idle-mpirun", "defaultMode": 0o555}})
    pod["containers"][0]["volumeMounts"].append({"name": "idle", "mountPath": "/usr/local/bin"})
    space.apply(base | {"metadata": {"name": space.namespace}})
    try:
        with pytest.raises(JobFailed) as failure:
            space.client().submit(python_job(space.image, "pass", runtime=space.namespace)).wait()
    finally:
        space.kubectl("delete", "clustertrainingruntime", space.namespace, "--wait=false")

    assert failure.value.diagnosis.kind == "wrong-world-size"


@pytest.mark.parametrize(
    ("role", "program"),
    [("worker", "/usr/sbin/sshd"), pytest.param("launcher", "/usr/bin/mpirun", marks=pytest.mark.thorough)],
)
@side_by_side
def test_an_mpi_image_that_lacks_a_program_says_so(space, role, program):
    """A file that cannot be run is mounted over it."""
    space.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": role}, "data": {"empty": ""}})
    mount = {"name": "empty", "mountPath": program, "subPath": "empty"}
    pod = {
        "volumes": [{"name": "empty", "configMap": {"name": role}}],
        "containers": [{"name": "node", "volumeMounts": [mount]}],
    }

    with pytest.raises(JobFailed, match=f"has no {program.rpartition('/')[2]}") as failure:
        space.client().submit(python_job(space.image, "pass", pod_patch={role: {"spec": pod}})).wait()

    assert failure.value.diagnosis.kind == "program-missing"


@pytest.mark.parametrize("image", ["openmpi4", "openmpi5"])
@pytest.mark.thorough
@side_by_side
def test_when_one_worker_is_deleted_the_ranks_of_all_workers_save(cluster, space, image):
    run = start(space, python_job(cluster.images[image], SAVES_ON_SIGTERM, workers=2, grace_period="2m"))
    wait_for_line(space, run, "[rank 0] up")

    space.kubectl("delete", "pod", pods_of(space, run, "node")[0]["metadata"]["name"])

    assert saved(space, run) == ["saved-0", "saved-1"]
    run.cancel()


@pytest.mark.thorough
@side_by_side
def test_the_timeout_holds_with_no_client_and_ranks_save_first(space):
    run = start(space, python_job(space.image, SAVES_ON_SIGTERM, workers=2, timeout="25s", grace_period="2m"))

    outcome = until(lambda: outcome_file(space, run), "the launcher's verdict", timeout=300)

    assert outcome.read_text() == "failed\n"
    assert saved(space, run) == ["saved-0", "saved-1"]
    assert "[mpiflow] fault kind=timeout" in (space.volume / "runs" / run.id / "logs/attempt-1.log").read_text()


@side_by_side
def test_a_worker_kills_its_ranks_once_a_later_attempt_has_begun(space):
    run = start(space, python_job(space.image, SAVES_ON_SIGTERM))
    wait_for_line(space, run, "[rank 0] up")
    [first] = (space.volume / "runs" / run.id).glob("attempts/**/1")

    first.with_name("2").mkdir()

    assert "the run has gone on without this worker" in until(
        lambda: termination_messages(space, run), "the worker's end"
    )
    assert saved(space, run) == []


@pytest.mark.thorough
@side_by_side
def test_workers_give_up_when_no_launcher_comes(cluster):
    space = cluster.new_space(config={"launcher_timeout": "5s"})
    nowhere = {"launcher": {"spec": {"schedulerName": "absent"}}}

    run = start(space, python_job(space.image, "pass", pod_patch=nowhere))

    assert "no launcher came within 5 seconds" in until(
        lambda: termination_messages(space, run), "the worker's end", timeout=300
    )


def termination_messages(space, run):
    statuses = [status for pod in pods_of(space, run, "node") for status in pod["status"].get("containerStatuses", ())]
    return "".join(status["state"].get("terminated", {}).get("message", "") for status in statuses)


@side_by_side
def test_a_job_that_asked_for_rdma_fails_on_a_worker_with_no_device(space):
    run = space.client().submit(python_job(space.image, "report()", workers=2, rdma={"resource": "rdma/ib"}))

    with pytest.raises(JobFailed, match="/dev/infiniband") as failure:
        run.wait()

    assert failure.value.diagnosis.kind == "rdma-missing"
    assert reports(run) == []


@side_by_side
def test_a_job_that_asked_for_rdma_fails_with_too_little_locked_memory(space):
    space.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "device"}, "data": {"uverbs0": ""}})
    device = {"mount": "/dev/infiniband", "config_map": "device"}

    with pytest.raises(JobFailed) as failure:
        space.client().submit(python_job(space.image, "pass", rdma={"resource": "rdma/ib"}, volumes=[device])).wait()

    assert failure.value.diagnosis.kind == "locked-memory"
    assert re.search(r"ulimit -l is \d+ KiB", str(failure.value))


@pytest.mark.parametrize("image", ["openmpi4", pytest.param("openmpi5", marks=pytest.mark.thorough)])
@side_by_side
def test_a_flag_of_mpirun_outranks_the_workers_environment(cluster, space, image):
    program = """
        from mpi4py import MPI
        report(total=MPI.COMM_WORLD.allreduce(1), pml=os.environ["OMPI_MCA_pml"])
    """
    patch = {"worker": {"spec": {"containers": [{"name": "node", "env": [{"name": "OMPI_MCA_pml", "value": "ucx"}]}]}}}
    job = python_job(cluster.images[image], program, workers=2, pod_patch=patch, mpirun_flags="--mca pml ob1")
    run = space.client().submit(job)
    run.wait()

    assert reports(run) == [{"total": 2, "pml": "ob1"}] * 2


@pytest.mark.thorough
@pytest.mark.parametrize("image", ["openmpi4", "openmpi5"])
@side_by_side
def test_an_open_mpi_that_cannot_start_ucx_is_not_the_programs_fault(cluster, space, image):
    job = python_job(cluster.images[image], "from mpi4py import MPI", workers=2, env={"OMPI_MCA_pml": "ucx"})

    with pytest.raises(JobFailed, match="pml") as failure:
        space.client().submit(job).wait()

    assert failure.value.diagnosis.kind == "rdma-missing"


@pytest.mark.thorough
@side_by_side
def test_a_job_of_250_kib_trains_and_is_collected(space):
    env = {f"V{index}": secrets.token_hex(12_500) for index in range(10)}
    program = """
        report(size=sum(len(os.environ[f"V{index}"]) for index in range(10)))
        open(os.environ["MPIFLOW_OUTPUT"] + "/weights", "w").write("trained")
    """
    store = {"to": f"s3://{space.bucket}/large", "secret": space.secret}
    run = space.client().submit(python_job(space.image, program, env=env, checkpoints=store))

    model = run.wait().model

    assert reports(run) == [{"size": 250_000}]
    assert (
        space.s3.get_object(Bucket=space.bucket, Key=f"{model.split('/', 3)[3]}/weights")["Body"].read() == b"trained"
    )


@side_by_side
def test_a_job_that_allows_tcp_runs_without_a_device_and_says_so(space):
    program = """
        from mpi4py import MPI
        report(total=MPI.COMM_WORLD.allreduce(1), nccl={k: v for k, v in os.environ.items() if k.startswith("NCCL")})
    """
    rdma = {"resource": "rdma/ib", "allow_tcp": True, "env": {"NCCL_IB_HCA": "mlx5"}}
    job = python_job(space.image, program, workers=2, resources={"gpus": 1}, rdma=rdma)
    run = space.client().submit(job)
    run.wait()

    assert reports(run) == [{"total": 2, "nccl": {"NCCL_IB_HCA": "mlx5"}}] * 2
    assert any("may fall back to TCP" in line.text for line in run.logs())
