"""Converting an MPIJob never changes the number of ranks."""

import json
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mpiflow import MPIJob
from mpiflow.convert import convert
from mpiflow.errors import BadInput

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)
small = st.integers(1, 9)
HOSTFILE = "/etc/mpi/hostfile"


def converted(script, workers=2, slots=4, *, launcher_works=False, env=()):
    """The job as it is read back from the printed file."""

    def replica(replicas, **container):
        return {"replicas": replicas, "template": {"spec": {"containers": [{"image": "train", **container}]}}}

    replicas = {
        "Launcher": replica(1, command=["bash", "-c", script], env=list(env)),
        "Worker": replica(workers, resources={"limits": {"nvidia.com/gpu": slots}}),
    }
    spec = {"slotsPerWorker": slots, "runLauncherAsWorker": launcher_works, "mpiReplicaSpecs": replicas}
    manifest = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "fit"}, "spec": spec}
    return MPIJob.from_text(convert(json.dumps(manifest)).job.to_yaml())


@st.composite
def lines(draw):
    """Flags, the workers and slots that they run on, and the number of ranks that they start there."""
    hosts, slots, flags = draw(st.integers(2, 9)), draw(small), []
    sizes = [slots] * hosts
    if draw(st.booleans()):
        named = draw(st.lists(st.none() | small, min_size=1, max_size=hosts))
        flags.append("-H " + ",".join(f"w{at}:{size}" if size else f"w{at}" for at, size in enumerate(named)))
        sizes = [size or 1 for size in named]
    elif draw(st.booleans()):
        flags.append(f"--hostfile {HOSTFILE}")
    if each := draw(st.none() | small):
        flags.append(draw(st.sampled_from(["-npernode {}", "-N {}", "-ppn {}", "--map-by ppr:{}:node"])).format(each))
        sizes = [each] * len(sizes)
    if total := draw(st.none() | st.integers(1, sum(sizes) + 3)):
        flags.append(draw(st.sampled_from(["-np {}", "-n {}", "--np={}", "-c {}"])).format(total))
    return " ".join(draw(st.permutations(flags))), hosts, slots, total or sum(sizes)


@seeded
@given(lines(), st.booleans())
@example(("-np 7", 2, 4, 7), False)
@example(("-np 6 -npernode 4", 2, 4, 6), False)
@example(("-H w0:2", 2, 4, 2), False)
def test_the_job_has_the_ranks_that_the_flags_start(line, launcher_works):
    flags, hosts, slots, ranks = line

    job = converted(f"mpirun {flags} ./fit", hosts - launcher_works, slots, launcher_works=launcher_works)

    assert job.world_size == ranks


def test_ranks_that_need_more_workers_take_no_more_gpus():
    job = converted("mpirun -np 7 ./fit")

    assert (job.workers, job.slots_per_worker, job.resources.gpus) == (7, 1, 1)


HOSTS = st.sampled_from(
    [f"$(wc -l < {HOSTFILE})", f"$(cat {HOSTFILE} | wc -l)", f"$(sed -n '$=' {HOSTFILE})", f"`grep -c . {HOSTFILE}`"]
)
SUMS = st.sampled_from(
    ["$N", "$((N * G))", "$(( $N*${G} ))", "$((N * G - N + 1))", "$(((N + 1) / 2 * G))", "${UNSET:-3}", "${G:-99}"]
)
SCRIPTS = st.sampled_from(
    [
        "N={hosts}; mpirun -np {total} ./fit",
        'N={hosts}\nexport NP={total}\nmpirun -n "$NP" ./fit',
        'N={hosts} NP="{total}"; mpirun --np=$NP ./fit',
    ]
)


@settings(seeded, max_examples=40)
@given(SCRIPTS, HOSTS, SUMS, small, small, small)
def test_a_computed_number_is_the_one_that_bash_gives(tmp_path_factory, script, hosts, total, workers, slots, gpus):
    script, file = script.format(hosts=hosts, total=total), tmp_path_factory.getbasetemp() / "hostfile"
    file.write_text("worker slots=1\n" * workers)
    shown = f'mpirun() {{ echo "$*" | tr -dc 0-9; }}; G={gpus}; {script.replace(HOSTFILE, str(file))}'
    ranks = int(subprocess.run(["bash", "-c", shown], capture_output=True, check=True).stdout)

    assert converted(script, workers, slots, env=[{"name": "G", "value": str(gpus)}]).world_size == ranks


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("mpirun -np $(nproc) ./fit", "knows `-np $(nproc)`"),
        ("mpirun -np ${FROM_A_MAP:-2} ./fit", "FROM_A_MAP"),
        ("NP=2; if [ -e /big ]; then NP=8; fi; mpirun -np $NP ./fit", "knows `-np $NP`"),
        ("NP=$((1 / 0)); mpirun -np $NP ./fit", "knows `-np $NP`"),
        ("mpirun -npernode $GPUS ./fit", "knows `-npernode $GPUS`"),
        ("mpirun -H $HOSTS ./fit", "knows `-H $HOSTS`"),
        ("mpirun --hostfile /mine ./fit", "in the file"),
        ("mpirun -npersocket 2 ./fit", "`-npersocket 2` decides"),
        ("mpirun --map-by ppr:1:numa ./fit", "ppr:1:numa` decides"),
        ("mpirun --mca rmaps_ppr_n_pernode 1 ./fit", "n_pernode 1` decides"),
        ("I_MPI_PERHOST=1 mpirun ./fit", "I_MPI_PERHOST=1` decides"),
        ("mpirun -n2 ./fit", "`-n2` is not understood"),
        ("mpirun -np 2 torchrun --nproc_per_node 4 fit.py", "starts torchrun"),
        ("mpirun -np 10007 ./fit", "cannot have 10,007 ranks"),
    ],
)
def test_a_number_that_cannot_be_kept_is_not_guessed(script, cause):
    source = {"name": "FROM_A_MAP", "valueFrom": {"configMapKeyRef": {"name": "sizes", "key": "ranks"}}}

    with pytest.raises(BadInput) as error:
        converted(script, env=[source])

    assert cause in str(error.value)
