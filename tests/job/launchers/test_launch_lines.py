"""Launch lines, and the jobs that they become."""

import json
import pickle
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob, Resources, from_form
from mpiflow.job.command import as_typed
from mpiflow.job.launchers import warnings
from mpiflow.job.launchers.filled import COUNTS

FSDP_CONFIG = """\ufeffcompute_environment: LOCAL_MACHINE\r
distributed_type: FSDP\r
mixed_precision: bf16
num_machines: 2
num_processes: 8
machine_rank: 0
downcast_bf16: 'no'
tpu_env: []
use_cpu: false
fsdp_config: {fsdp_offload_params: true, fsdp_transformer_layer_cls_to_wrap: Block, fsdp_next_year: 3}
"""


def job(command, **fields):
    return MPIJob.from_dict({"name": "a", "command": command, **fields})


def said(made):
    return "\n".join([*made.translated_from.notes, *warnings.about(made)])


@pytest.mark.parametrize(
    ("line", "rank", "shape"),
    [
        ("torchrun --nproc_per_node 8 fit.py --lr 3e-4", "python3 fit.py --lr 3e-4", (1, 8)),
        ("torchrun --nnodes=2 --nproc-per-node=4 -m pkg.fit --nnodes 9", "python3 -m pkg.fit --nnodes 9", (2, 4)),
        ("$ torchrun --standalone --nproc 2 \\\r\n  --no-python ./fit 'a b'", "./fit 'a b'", (1, 2)),
        ("torchrun --nnodes 1:4 --rdzv-endpoint=$MASTER_ADDR:1 --node_rank $N fit.py", "python3 fit.py", (4, 1)),
        ("python3.11 -u -m torch.distributed.run --nproc_per_node 2 fit.py", "python3.11 -u fit.py", (1, 2)),
        ("python -m torch.distributed.launch fit.py -x", "python fit.py --local-rank=$(LOCAL_RANK) -x", (1, 1)),
        ("python -m torch.distributed.launch --use_env fit.py -x", "python fit.py -x", (1, 1)),
        (
            'torchrun \\\n\tfit.py --skip ? \\; \\" \u201c --n=3  \\\n',
            "python3 fit.py --skip '?' ';' '\"' '\u201c' --n=3",
            (1, 1),
        ),
        ("/opt/env/bin/torchrun fit.py", "/opt/env/bin/python3 fit.py", (1, 1)),
        ("conda run -n ml torchrun --nproc_per_node 2 fit.py", "conda run -n ml python3 fit.py", (1, 2)),
        ("srun -N 3 torchrun --nproc_per_node 2 fit.py", "python3 fit.py", (3, 2)),
        ("accelerate launch --num_machines 2 --num_processes 16 -m fit", "python3 -m fit", (2, 8)),
        ("accelerate launch --gpu_ids 0,1,2 fit.py", "python3 fit.py", (1, 3)),
        ("deepspeed --num_nodes=2 --num_gpus=4 fit.py -x", "python3 fit.py --local_rank=$(LOCAL_RANK) -x", (2, 4)),
        ("deepspeed --include a:0,1@b:2,3 --no_local_rank --module fit", "python3 -m fit", (2, 2)),
        ("CUDA_VISIBLE_DEVICES=0,1 deepspeed --no_local_rank fit.py", "python3 fit.py", (1, 2)),
        ("horovodrun -np 16 -H a:8,b:8 python fit.py", "python fit.py", (2, 8)),
        ("horovodrun -np 4 -H a:4,b:4 python fit.py", "python fit.py", (1, 4)),
        ("mpirun -np 4 -H a,b ./fit", "./fit", (2, 2)),
        ("mpirun --host a,a,a,b,b,b ./fit", "./fit", (2, 3)),
        ("mpiexec.hydra -n 32 -ppn 4 -f absent ./fit", "./fit", (8, 4)),
        (["/usr/bin/mpiexec", "--map-by", "ppr:2:node", "-n", "6", "./fit", ""], "./fit ''", (3, 2)),
        ("env A=1 timeout 1h mpirun -np 2 ./fit", "env timeout 1h ./fit", (1, 2)),
        ("cd src && exec torchrun --nproc_per_node 2 fit.py $HOME", "cd src && exec python3 fit.py $HOME", (1, 2)),
        ('N=${N:-"8"}\ntorchrun --nproc_per_node=$N fit.py "$@"', 'N=${N:-"8"}\npython3 fit.py "$@"', (1, 8)),
        (
            'A="--nnodes 2 --master_addr $HOST"; torchrun $A fit.py',
            'A="--nnodes 2 --master_addr $HOST"; python3 fit.py',
            (2, 1),
        ),
        (["bash", "-lc", "# Don't\nmpirun \\\n -np 2 ./fit"], "bash -lc '# Don'\"'\"'t\n./fit'", (1, 2)),
    ],
)
def test_a_line_gives_the_ranks_command_and_the_counts(line, rank, shape):
    made = job(line)

    assert (as_typed(made.command), (made.workers, made.slots_per_worker)) == (rank, shape)
    assert MPIJob(name="a", command=line) == made
    copies = (MPIJob.from_dict(made.to_dict()), MPIJob.from_text(made.to_yaml()), made.merged({}))
    assert [*copies, MPIJob.model_validate_json(made.model_dump_json()), pickle.loads(pickle.dumps(made))] == [made] * 5


@pytest.mark.parametrize(
    ("line", "fields", "shape"),
    [
        ("mpirun -np 16 fit", {"workers": 4}, (4, 4, 0)),
        ("mpirun -np 16 fit", {"resources.gpus": 8}, (2, 8, 8)),
        ("mpirun -np 16 fit", {"slots_per_worker": 2}, (8, 2, 0)),
        ("torchrun fit.py", {"workers": 2, "resources.gpus": 4}, (2, 4, 4)),
        ("torchrun --standalone --nproc_per_node gpu fit.py", {"workers": 2, "resources.gpus": 4}, (2, 4, 4)),
        ("torchrun --nproc_per_node cpu fit.py", {"resources.cpu": "3500m"}, (1, 3, 0)),
        ("torchrun --nnodes 1:4 fit.py", {"workers": 3}, (3, 1, 0)),
        ("torchrun --nnodes $NNODES --nproc_per_node $(N) fit.py", {"workers": 3, "env.N": 2}, (3, 2, 0)),
        ("torchrun --nproc_per_node 8 fit.py", {"slots_per_worker": 8, "resources.gpus": 4}, (1, 8, 4)),
        ("deepspeed --num_gpus 8 fit.py", {"resources": Resources(cpu=4)}, (1, 8, 8)),
        ("deepspeed --num_gpus 2 fit.py", {"resources.gpus": 0}, (1, 2, 0)),
        ("accelerate launch --multi_gpu --num_processes 8 fit.py", {"workers": 2}, (2, 4, 4)),
    ],
)
def test_the_line_and_the_job_complete_each_other(line, fields, shape):
    made, counts = job(line, **fields), {name: fields[name] for name in fields.keys() & COUNTS}
    later = job(line, **{name: fields[name] for name in fields.keys() - COUNTS}).merged(counts)

    assert (made.workers, made.slots_per_worker, made.resources.gpus) == shape
    assert later.differences(made) == []


@pytest.mark.parametrize(
    ("line", "fields", "named"),
    [
        ("torchrun --nnodes 2 fit.py", {"workers": 4}, ["`--nnodes 2`", "`workers: 4`"]),
        ("torchrun --nnodes 2:3 fit.py", {"workers": 1}, ["2 to 3", "`workers: 1`"]),
        ("torchrun --nproc_per_node 8 fit.py", {"slots_per_worker": 4}, ["per_node 8`", "`slots_per_worker: 4`"]),
        ("deepspeed --num_gpus 8 fit.py", {"resources.gpus": 4}, ["`--num_gpus 8`", "`resources.gpus: 4`"]),
        ("mpirun -np 16 fit", {"workers": 2, "slots_per_worker": 4}, ["`-np 16`", "`workers: 2`", "gives 8"]),
        ("mpirun -np 7 fit", {"workers": 2}, ["`-np 7`", "`workers: 2`"]),
        ("horovodrun -np 8 -H a:4,b:4 fit", {"workers": 4}, ["`-H a:4,b:4`", "`workers: 4`"]),
        ("torchrun --max_restarts 5 fit.py", {"max_restarts": 0}, ["restarts 5`", "`max_restarts: 0`"]),
        ("mpirun -x A=1 fit", {"env.A": 2}, ["sets A", "`env.A`"]),
        ("torchrun --nproc_per_nod3 2 fit.py", {}, ["Did you mean --nproc_per_node?"]),
        ("torchrun --nproc_per_node my_gpus fit.py", {}, ["'my_gpus' is not a number"]),
        ("torchrun --nproc_per_node 0 fit.py", {}, ["1 or more"]),
        ("torchrun --nnodes 99999 fit.py", {}, ["over the limit"]),
        ("torchrun --nnodes 2", {}, ["no program"]),
        ("torchrun \u2013nnodes 2 fit.py", {}, ["start flags with --"]),
        ("torchrun -m --no-python fit", {}, ["Remove one"]),
        ("deepspeed <your script> --fast", {}, ["<your script> is a placeholder"]),
        ("deepspeed --autotuning run fit.py", {}, ["`--autotuning run`"]),
        ("accelerate launch --tpu fit.py", {}, ["TPU"]),
        ("accelerate launch --mixed_precision half fit.py", {}, ["not a precision"]),
        ("accelerate launch --config_file a.yaml fit.py", {"code": "s3://b/c/"}, ["a.yaml", "settings as flags"]),
        ("horovodrun --config-file a.yaml fit", {}, ["a.yaml"]),
        ("mpirun -n 1 a : -n 1 b", {}, ["several programs"]),
        ("mpirun --rankfile ranks fit", {}, ["`--rankfile ranks`"]),
        ("torchrun $FLAGS fit.py", {}, ["$FLAGS before its program"]),
        ("A=-x; " + "A=$A$A; " * 60 + "torchrun $A fit.py", {}, ["$A before its program"]),
        ("torchrun a.py && torchrun b.py", {}, ["more than once"]),
        ("for i in 1 2; do torchrun a.py; done", {}, ["more than once"]),
        ("mpirun -np 2 torchrun fit.py", {}, ["Every rank would start torchrun"]),
        ("cd a && bash -c 'torchrun fit.py'", {}, ["Every rank would start torchrun"]),
        ("nohup torchrun fit.py &", {}, ["ends with `&`"]),
    ],
)
def test_a_contradiction_or_a_line_that_cannot_run_is_named(line, fields, named):
    with pytest.raises(InvalidJob) as error:
        job(line, **fields)

    assert [text for text in named if text not in str(error.value)] == []


def test_an_error_has_the_commands_line_in_every_front_end():
    text = "name: a\ncommand: torchrun --nnodes 2 fit.py\n"
    for build in (lambda: MPIJob.from_text(text, ["workers=3"]), lambda: from_form(text, workers=3)):
        with pytest.raises(InvalidJob, match=r"^job:2: command: `--nnodes 2`"):
            build()
    with pytest.raises(InvalidJob, match="The launch line gives workers: 2, and the job has `workers: 3`"):
        MPIJob.from_text(text).merged({"workers": 3})
    with pytest.raises(InvalidJob, match=r"^command: `--nnodes 2`"):
        MPIJob(name="a", command="torchrun --nnodes 2 fit.py", workers=3)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("torchrun --rdzv_id 7 --log-dir out --nnodes $N fit.py", ["--rdzv_id 7", "--log-dir out", "Set workers"]),
        ("deepspeed --hostfile absent --bind_cores_to_rank fit.py", ["--hostfile absent", "--bind_cores_to_rank"]),
        ("horovodrun -np 2 --min-np 1 --gloo -p 22 fit", ["--min-np 1", "--gloo", "-p 22"]),
        ("mpirun --map-by node -x PATH --new fit", ["--map-by node", "PATH", "--new"]),
        ("accelerate launch --zero_stage 3 fit.py", ["`--zero_stage 3`", "--use_deepspeed"]),
        ("CUDA_VISIBLE_DEVICES=6,7 deepspeed fit.py", ["names GPU 7"]),
        ("torchrun fit.py > log", ["`> log` keeps the output"]),
        ("[ $RANK = 0 ] && fetch && torchrun fit.py", ["Every rank runs `fetch`"]),
    ],
)
def test_what_is_not_applied_is_named(line, named):
    assert [text for text in named if text not in said(job(line))] == []


def test_ranks_with_no_gpu_get_a_warning_until_the_job_decides():
    line = "torchrun --nproc_per_node 8 fit.py"

    assert "`resources.gpus: 8`" in said(job(line))
    decided = (job(line, resources={"gpus": 0}), job(line).merged({"resources.gpus": 8}))
    assert [said(MPIJob.from_dict(each.to_dict())) for each in decided] == ["", ""]


def test_variables_and_flags_reach_their_fields():
    made = job(
        "A=1 MASTER_PORT=1 horovodrun -np 2 --fusion-threshold-mb 2 --no-autotune "
        "--mpi-args='-x B=a,b --mca pml ucx' fit",
        env={"C": 3},
        mpirun_flags="--bind-to numa",
    )

    assert made.env == {"A": "1", "B": "a,b", "C": "3", "HOROVOD_FUSION_THRESHOLD": "2097152", "HOROVOD_AUTOTUNE": "0"}
    assert (made.command, made.mpirun_flags) == (("fit",), ("--bind-to", "numa", "--mca", "pml", "ucx"))
    assert job("mpirun fit").needs_mpi
    assert not job("torchrun fit.py").needs_mpi


def test_files_are_read_beside_the_code_and_never_by_a_server(tmp_path):
    (conf := tmp_path / "src/conf").mkdir(parents=True)
    (conf / "fsdp.yaml").write_text(FSDP_CONFIG)
    (conf / "hosts").write_text("# ours\r\na slots=4\r\nb slots=4\r\nc slots=4\r\n")
    (conf / "old.py").write_text("parser.add_argument('--local_rank')")
    line = "cd conf && accelerate launch --config_file fsdp.yaml --mixed_precision fp16 fit.py"
    (tmp_path / "job.yaml").write_text(json.dumps({"name": "a", "code": "src", "command": line}))

    def with_command(command):
        return MPIJob.from_file(tmp_path / "job.yaml", [f"command={command}"])

    made = MPIJob.from_file(tmp_path / "job.yaml")

    assert (made.workers, made.slots_per_worker) == (2, 4)
    expected = {"ACCELERATE_USE_FSDP": "true", "FSDP_OFFLOAD_PARAMS": "true", "FSDP_TRANSFORMER_CLS_TO_WRAP": "Block"}
    assert made.env.items() >= (expected | {"ACCELERATE_MIXED_PRECISION": "fp16"}).items()
    assert [each.split("`")[1] for each in made.translated_from.warnings] == ["fsdp_next_year"]
    assert with_command("deepspeed -H conf/hosts --exclude b fit.py").world_size == 8
    assert with_command("mpirun --hostfile $MPIFLOW_CODE/conf/hosts fit").workers == 3
    assert "--local_rank=$(LOCAL_RANK)" in with_command("python -m torch.distributed.launch conf/old.py").command
    assert MPIJob.from_dict(made.to_dict(), read_files=False) == made
    with pytest.raises(InvalidJob, match="it is not here"):
        MPIJob.from_dict({"name": "a", "code": str(conf.parent), "command": line}, read_files=False)


def test_a_new_command_takes_out_what_the_line_filled_in_and_nothing_else():
    made = job("A=1 B=2 mpirun -np 12 -N 4 --mca pml ucx fit", env={"C": 3}).merged({"env.B": 5, "workers": 3})

    assert made.merged({"command": "score"}) == job("score", env={"B": 5, "C": 3}, workers=3)
    assert from_form(made, command="torchrun --nproc_per_node 2 fit.py").world_size == 6


def test_ranks_follow_the_gpus_once_their_count_is_unset_and_an_edited_file_gets_a_warning():
    made = job("deepspeed --num_nodes 2 --num_gpus 8 fit.py")

    assert made.merged({"workers": 1, "slots_per_worker": None, "resources.gpus": 1}).world_size == 1
    assert "gave workers: 2, and the job now has 3" in said(MPIJob.from_dict(made.to_dict() | {"workers": 3}))


def test_a_stored_job_opens_as_it_was_stored():
    stored = {"name": "a", "command": ["srun", "torchrun", "fit.py"], "slots_per_worker": 1}

    assert MPIJob.model_validate(stored).to_dict() == stored


WORDS = """--nnodes --nproc_per_node --num_gpus --num_processes --include --exclude -np -H -x -N --map-by -genv --mca
--hostfile --config_file --mpi-args --max_restarts --use_fsdp --gpu_ids -m -- = 0 2 1:2 gpu a:1,b a:0@b A=1 A=$B $A
${A:-2} '' " ' && | ; > < ( ) \\ # fit.py --x=1 --H=a --x= ppr:2:node $(A) export cd tee"""


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["torchrun", "deepspeed", "accelerate launch", "horovodrun", "A=2; mpirun"]),
    st.lists(st.sampled_from(WORDS.split()), max_size=7),
)
def test_any_line_is_translated_once_or_refused(launcher, words):
    with suppress(InvalidJob):
        made = job(" ".join([launcher, *words, "fit.py"]))
        assert MPIJob.model_validate(made.to_dict()).differences(made) == []
        assert MPIJob.translated(made.to_dict()) == made.to_dict()
