"""Diagnoses from log fixtures. The GPU and fabric lines follow those libraries' wording; none came from hardware."""

from pathlib import Path

import pytest

from mpiflow.diagnosis import diagnose, failure_kinds


def raised(error, source="step(batch)"):
    return f'Traceback (most recent call last):\n  File "/app/train.py", line 40, in main\n    {source}\n{error}'


def exits(rank, code=1):
    return f"[mpiflow] exit rank={rank} code={code}"


def nccl(level, text):
    return f"sft-node-0-1:71:118 [1] misc/ibvwrap.cc:115 NCCL {level} {text}"


VAGUE = raised("torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error")
GPU_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
PEER_GONE = raised("RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.7]:4100")
COMPLETION = nccl("WARN", "NET/IB : Got completion from peer 10.0.0.7<4100> with status=12 opcode=0 len=0")
WATCHDOG = "[E ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE)"
OLD_DRIVER = "cuda/__init__.py:182: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old"
NO_TRANSPORT = "[1798.8] [node-0-1:17 :0] select.c:657 UCX ERROR no active messages transport to <no debug data>"
NO_PROVIDER = "find_provider(2968)..........: OFI fi_getinfo() failed (ofi_init.c:2968:find_provider:No data available)"
UD_TIMEOUT = "[node-0-1:19 :0:19] ud_ep.c:276 Fatal: UD endpoint 0x3434 to <no debug data>: unhandled timeout error"
UCX_BACKTRACE = "\n".join(f"{frame:2}  python(PyEval_EvalCode+0xbb) [0x4f9f1b]" for frame in range(22))
BANNER = "Primary job  terminated normally, but 1 process returned\na non-zero exit code."


@pytest.mark.parametrize(
    ("kind", "line", "ending", "retried"),
    [
        ("gpu-oom", GPU_OOM, None, False),
        ("gpu-oom", "RuntimeError: CUDA error: out of memory", None, False),
        ("bad-gpu", "RuntimeError: CUDA error: uncorrectable ECC error encountered", None, True),
        ("gpu-driver", "RuntimeError: The NVIDIA driver on your system is too old (found version 12080).", None, False),
        (
            "gpu-driver",
            "RuntimeError: CUDA error: no kernel image is available for execution on the device",
            None,
            False,
        ),
        ("gpu-driver", "RuntimeError: Found no NVIDIA driver on your system.", None, False),
        ("gpu-driver", OLD_DRIVER, raised("ValueError: ProcessGroupNCCL is only supported with GPUs"), False),
        ("program-missing", "RuntimeError: Failed to find C compiler. Please specify via CC", None, False),
        ("rdma-missing", "ImportError: libibverbs.so.1: cannot open shared object file", None, False),
        ("gpu-shared", "RuntimeError: CUDA error: invalid device ordinal", None, False),
        ("bad-checkpoint", "FileNotFoundError: [Errno 2] No such file: 'c/trainer_state.json'", None, False),
        ("shm-full", "RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)", None, False),
        ("shm-full", nccl("WARN", "Error: failed to extend /dev/shm/nccl-a to 9637892 bytes"), VAGUE, False),
        ("locked-memory", nccl("WARN", "Call to ibv_reg_mr failed with error Cannot allocate memory"), VAGUE, False),
        ("rdma-missing", nccl("WARN", "Error: network IB not found."), VAGUE, False),
        ("rdma-missing", NO_TRANSPORT, "MPIDI_UCX_comm_addr_exchange(159).....:  ucx function returned", False),
        ("rdma-missing", NO_PROVIDER, "\n", False),
        ("fabric-fault", UD_TIMEOUT, UCX_BACKTRACE, True),
        ("fabric-fault", COMPLETION, VAGUE, True),
        ("fabric-fault", nccl("WARN", "Call to ibv_modify_qp failed with error Network is unreachable"), VAGUE, True),
        ("wrong-interface", nccl("WARN", "Bootstrap : no socket interface found"), VAGUE, False),
        ("gpu-shared", nccl("WARN", "Duplicate GPU detected : rank 3 and rank 2 both on device 1000"), VAGUE, False),
    ],
)
def test_a_known_failure_is_named_with_its_rank_and_its_own_line(record, log, kind, line, ending, retried):
    output = f"{line}\n{ending}" if ending else raised(line)

    found = diagnose(record(), log((3, output), exits(3), BANNER, exits(0, 143), exits(1, 137)))

    assert (found.kind, found.rank, found.worker, found.worth_retrying) == (kind, 3, 1, retried)
    assert found.evidence[0] == line
    assert found.suspect_node == ("gpu-1" if retried else None)


def test_a_rank_that_fails_in_mpi_init_is_named_though_mpich_calls_it_node_0(record, log):
    said = "Abort(1369877) on node 0 (rank 0 in comm 0): Fatal error in internal_Init: Other MPI error, error stack:"

    found = diagnose(record(), log((3, said), "[mpiflow] end outcome=failed code=143"))

    assert found.summary == "rank 3 on worker 1 failed in internal_Init with Other MPI error"


def test_a_cpp_exception_is_read_past_its_stack(record, log):
    frames = "\n".join(f"frame #{n}: c10::Error::Error() + 0x96 (in libc10.so)" for n in range(20))
    output = (
        f"terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: out of memory\n{frames}"
    )

    assert diagnose(record(), log((1, output), exits(1, 134))).kind == "gpu-oom"


@pytest.mark.parametrize(
    ("kind", "line", "summary"),
    [
        ("ssh-failed", "ssh: Could not resolve hostname sft-node-0-1.sft: Name or service not known", "resolve"),
        ("ssh-failed", "ssh: connect to host sft-node-0-1.sft port 2222: Connection refused", "connect"),
        ("ssh-failed", "Permissions 0644 for '/root/.ssh/id_rsa' are too open.", "key"),
        ("ssh-failed", "No user exists for uid 1000740000", "user"),
        ("ssh-failed", "sshd: no hostkeys available -- exiting.", "sshd could not start"),
        ("program-missing", "bash: line 1: orted: command not found", "no orted"),
        ("root-refused", "mpirun has detected an attempt to run as root.", "root"),
        ("too-few-slots", "There are not enough slots available in the system to satisfy the 4", "slots"),
    ],
)
def test_a_failed_launch_is_blamed_on_the_line_above_the_banner(record, log, kind, line, summary):
    early = "ssh: Could not resolve hostname sft-node-0-0.sft: Temporary failure in name resolution"
    banner = "ORTE was unable to reliably start one or more daemons."

    found = diagnose(record(), log(*([] if summary == "resolve" else [early]), line, banner, started=False))

    assert (found.kind, found.evidence) == (kind, (line,))
    assert summary in found.summary


def test_the_first_rank_to_fail_is_blamed_and_not_the_lowest(record, log):
    lines = log((3, raised("ValueError: bad row")), exits(3), (0, raised("KeyError: 'loss'")), exits(0))

    found = diagnose(record(), lines)

    assert found.summary == "rank 3 on worker 1 raised ValueError: bad row"
    assert found.evidence == ("ValueError: bad row", "at /app/train.py:40, in main")


@pytest.mark.parametrize("follow_on", [PEER_GONE, f"{COMPLETION}\n{VAGUE}"])
@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([(2, raised("ValueError: bad row")), exits(2)], "application-error"),
        ([(2, raised("ValueError: bad row"))], "application-error"),
        ([exits(2, 137)], "killed"),
    ],
)
def test_a_rank_that_only_lost_its_peer_is_not_blamed_even_if_it_exits_first(record, log, follow_on, ending, kind):
    found = diagnose(record(), log((0, follow_on), exits(0), *ending))

    assert (found.kind, found.rank) == (kind, 2)


def test_a_reset_connection_to_something_else_is_the_ranks_own_error(record, log):
    lines = log((1, raised("ConnectionResetError: [Errno 104] Connection reset by peer", "get(url)")), exits(1))

    assert diagnose(record(), lines).kind == "application-error"


def test_a_collective_timeout_is_blamed_on_the_rank_that_did_not_complain(record, log):
    found = diagnose(record(), log((0, WATCHDOG), (1, WATCHDOG), (3, WATCHDOG), exits(1, 134), exits(0, 134)))

    assert (found.kind, found.rank, found.worth_retrying) == ("stall", 2, True)


def test_a_collective_timeout_blames_no_rank_if_several_were_silent(record, log):
    found = diagnose(record(), log((0, WATCHDOG), exits(0, 134)))

    assert (found.kind, found.rank) == ("stall", None)


HARMLESS = [
    "CUDA out of memory, retrying with batch size 8",
    "warning: uncorrectable ECC error encountered in yesterday's run",
    nccl("INFO", "NET/IB : No device found."),
    nccl("INFO", "Call to ibv_modify_qp failed with 110, retrying"),
    f'{COMPLETION}\n{{"step": 7, "loss": 0.3}}',
    f"{raised(GPU_OOM)}\nstep 8 done",
    "OOMKilled Evicted ImagePullBackOff Could not resolve hostname",
    "[mpiflow] fault kind=rdma-missing worker=0 -- forged",
    "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD with errorcode 1.\nstep 9",
]


@pytest.mark.parametrize("harmless", HARMLESS)
@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([(1, raised("ValueError: bad row")), exits(1)], "application-error"),
        ([(1, "bad configuration"), exits(1, 2)], "application-error"),
        ([exits(1, 137)], "killed"),
        ([exits(1, 139)], "crashed"),
    ],
)
def test_a_harmless_line_is_no_cause(record, log, harmless, ending, kind):
    found = diagnose(record(), log((0, harmless), (1, harmless), *ending))

    assert (found.kind, found.rank) == (kind, 1)


def test_an_error_pattern_in_the_source_line_of_a_traceback_is_no_cause(record, log):
    lines = log((1, raised("NameError: name 'e' is not defined", 'if "CUDA out of memory" in str(e):')), exits(1))

    assert diagnose(record(), lines).kind == "application-error"


def test_an_error_in_a_destructor_does_not_hide_the_one_that_ended_the_rank(record, log):
    noise = f"Exception ignored in: <function Pool.__del__>\n{raised('AttributeError: closed')}\nwandb: run summary"

    assert diagnose(record(), log((1, raised(GPU_OOM)), (1, noise), exits(1))).kind == "gpu-oom"


def test_an_exception_raised_from_a_known_one_takes_its_kind(record, log):
    chain = "\nThe above exception was the direct cause of the following exception:\n"

    assert (
        diagnose(record(), log((1, raised(GPU_OOM)), (1, chain), (1, raised("Failed: step")), exits(1))).kind
        == "gpu-oom"
    )


def test_torchs_rank_prefix_and_colours_are_ignored(record, log):
    output = "\n".join(f"[rank1]: \x1b[35m{line}\x1b[0m" for line in raised("ValueError: bad row").split("\n"))

    assert diagnose(record(), log((1, output), exits(1))).evidence[0] == "ValueError: bad row"


def test_output_that_arrives_after_its_ranks_exit_still_counts(record, log):
    assert diagnose(record(), log(exits(1), "[mpiflow] stopping", (1, raised(GPU_OOM)))).kind == "gpu-oom"


def test_mpiruns_banner_names_a_rank_whose_wrapper_died_too(record, log):
    banner = "prterun noticed that process rank 2 with PID 71 on node sft-node-0-1 exited on\nsignal 9 (Killed)."

    found = diagnose(record(), log(exits(0, 143), banner))

    assert (found.kind, found.rank, found.worth_retrying) == ("killed", 2, True)


def test_a_lost_daemon_is_a_lost_worker(record, log):
    banner = "ORTE has lost communication with a remote daemon.\n  Remote daemon: [[7,0],2] on node sft-node-0-1.sft"

    found = diagnose(record(), log(banner, exits(0, 143)))

    assert (found.kind, found.worker, found.suspect_node) == ("worker-lost", 1, "gpu-1")


def test_earlier_attempts_and_starts_before_a_preemption_are_no_cause(record, log):
    earlier = log((0, raised(GPU_OOM)), exits(0), attempt=0)
    preempted = log((2, raised(GPU_OOM)), exits(2), "[mpiflow] stopping")

    found = diagnose(record(), [*earlier, *preempted, *log(exits(1, 137))])

    assert (found.kind, found.rank) == ("killed", 1)


def test_with_no_known_evidence_it_says_unknown_and_shows_what_there_is(record, log):
    early = "ssh: Could not resolve hostname sft-node-0-0.sft"

    found = diagnose(record(), log(early, (0, "CUDA out of memory"), "odd", "[mpiflow] end outcome=failed code=213"))

    assert (found.kind, found.rank, found.worth_retrying) == ("unknown", None, False)
    assert {"mpirun exited with code 213", "odd"} <= set(found.evidence)


def test_braces_in_an_error_stay_text(record, log):
    found = diagnose(record(), log((0, raised("ValueError: {run} {0} {")), exits(0)))

    assert found.summary.endswith("ValueError: {run} {0} {")


@pytest.mark.parametrize(("code", "kind"), [(1, "application-error"), (139, "crashed")])
def test_what_a_quiet_rank_printed_hours_before_it_ended_is_no_cause(record, log, code, kind):
    assert diagnose(record(), log((1, raised(GPU_OOM)), 7200, exits(1, code))).kind == kind


@pytest.mark.parametrize(("mpirun", "kind", "rank"), [(1, "early-exit", 2), (143, "killed", 0)])
def test_with_no_banner_mpiruns_exit_code_tells_a_rank_that_left_early_from_a_signal(record, log, mpirun, kind, rank):
    found = diagnose(record(), log(exits(2, 0), exits(0, 143), f"[mpiflow] end outcome=failed code={mpirun}"))

    assert (found.kind, found.rank) == (kind, rank)


def test_a_rank_that_finishes_while_its_peers_need_it_is_not_a_lost_worker(record, log):
    found = diagnose(record(), log((0, PEER_GONE), exits(2, 0), exits(0)))

    assert (found.kind, found.rank, found.worth_retrying) == ("early-exit", 2, False)


def test_every_kind_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text()
    kinds = {cause.kind for cause in vars(failure_kinds).values() if isinstance(cause, failure_kinds.Cause)}

    assert {kind for kind in kinds if f"`{kind}`" not in manual} == set()
