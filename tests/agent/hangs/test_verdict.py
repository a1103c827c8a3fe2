"""Verdicts on made-up samples, which also cover the GPUs, file systems and sizes that a test cannot have."""

import json

import pytest

from mpiflow.agent.hangs import report
from mpiflow.agent.hangs.calls import recognise
from mpiflow.agent.hangs.stacks import Frame
from mpiflow.agent.hangs.verdict import Evidence

TIMEOUT = 600
COUNTERS = ("cpu", "helper_cpu", "own_io", "io", "wakes", "marks")


def rank(state="idle", **fields):
    """A rank's sample at each time. A counter is given as its rate, and any field may be a function of the time."""

    def at(time):
        still = {"pid": 7, "python": True, "kernel_state": "S", "helper_runs": False, "io_known": True, "stack": "a"}
        sample = still | {"state": state, "threads": {}, "wait": "", "sure": False, "probed": False, "time": time}
        sample |= {name: fields.get(name, 0) * time for name in COUNTERS if not callable(fields.get(name))}
        given = {name: value for name, value in fields.items() if callable(value) or name not in COUNTERS}
        return sample | {name: value(time) if callable(value) else value for name, value in given.items()}

    return at


def spinning(state="communication", **fields):
    return rank(state, **{"cpu": 1, "kernel_state": "R", "probed": True, "sure": state == "communication"} | fields)


def judge(*ranks, times=range(0, TIMEOUT + 1, 60)):
    evidence = Evidence(len(ranks))
    for time in times:
        evidence.add([at(time) | {"rank": number} for number, at in enumerate(ranks) if at], time)
    verdict = evidence.verdict(TIMEOUT, times[-1])
    return verdict and verdict.kind


def unknown(_):
    return {"state": "unknown"}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        pytest.param(rank(), "hang", id="asleep"),
        pytest.param(spinning(), "hang", id="deadlock"),
        pytest.param(rank("blocked", wait="data"), "hang", id="dead file server"),
        pytest.param(rank(wait="timer", wakes=10, cpu=0.01), "hang", id="polls"),
        pytest.param(rank(python=False, pid=lambda time: time), "hang", id="a shell polls"),
        pytest.param(rank(io=2000, threads=lambda time: {"9": [str(time), False, 0]}), "hang", id="heartbeats"),
        pytest.param(None, "early-exit", id="exited"),
        pytest.param(rank("finished", cpu=1), "early-exit", id="in MPI_Finalize"),
        pytest.param(spinning("running"), "unclear", id="one long call"),
        pytest.param(rank("running", kernel_state="R"), "unclear", id="starved of CPU"),
        pytest.param(rank(cpu=4), "unclear", id="other threads compute"),
        pytest.param(rank(wakes=5), "unclear", id="keeps waking"),
        pytest.param(rank("flushing"), "unclear", id="fsync"),
        pytest.param(rank("traced"), "unclear", id="debugged"),
        pytest.param(rank(io_known=False), "unclear", id="its I/O is hidden"),
        pytest.param(spinning("gpu"), "unclear", id="a long kernel"),
        pytest.param(spinning(probed=False), "unclear", id="cannot be probed"),
        pytest.param(spinning(sure=False), "unclear", id="a solver that uses MPI"),
        pytest.param(unknown, "unclear", id="unreachable"),
        pytest.param(spinning(marks=1), None, id="a loop of collectives"),
        pytest.param(rank(stack=str), None, id="its stack moves"),
        pytest.param(rank(own_io=1), None, id="reads slowly"),
        pytest.param(rank(io=10**6), None, id="a thread loads"),
        pytest.param(rank(helper_cpu=1), None, id="a child compiles"),
        pytest.param(rank(helper_cpu=0.01, helper_runs=True), None, id="a starved child compiles"),
        pytest.param(rank(wait="data", wakes=0.1), None, id="downloads"),
        pytest.param(rank(threads=lambda time: {"9": ["a", False, time]}), None, id="a thread downloads"),
        pytest.param(rank(threads=lambda time: {"9": [str(time), True, 0]}), None, id="a thread works"),
        pytest.param(rank(cpu=lambda time: min(time, 300)), None, id="computed for half of the time"),
    ],
)
def test_the_verdict_beside_a_rank_that_waits_in_a_collective(other, expected):
    assert judge(spinning(), other) == expected


@pytest.mark.parametrize("waiting", [spinning("gpu"), rank("backward", cpu=1), spinning(probed=False)])
def test_a_wait_that_may_be_work_is_a_hang_only_beside_a_stuck_rank(waiting):
    assert [judge(waiting, other) for other in (waiting, rank(), None)] == ["unclear", "hang", "unclear"]


def test_a_stopped_rank_is_a_hang_whatever_the_others_do():
    assert judge(spinning("running", marks=1), rank("stopped")) == "hang"


def test_a_rank_may_wait_in_finalize_while_another_saves():
    assert judge(rank(own_io=1000), rank("finished", cpu=1)) is None


def test_a_hang_needs_the_whole_timeout_three_samples_and_proc():
    assert judge(rank(), times=range(0, TIMEOUT, 60)) is None
    assert judge(rank(), times=[0, 10 * TIMEOUT]) is None
    assert judge(unknown, unknown) is None
    assert judge(None, None) is None


MPI = ["opal_progress (libopen-pal.so.80)", "PMPI_Allreduce (libmpi.so.40)"]


@pytest.mark.parametrize(
    ("source", "native", "wchan", "expected"),
    [
        ("total(x)", [*MPI, "Allreduce (MPI.cpython-311.so)"], "", ("communication", True)),
        ("ksp.solve(b, x)", [*MPI, "KSPSolve (libpetsc.so)", "solve (PETSc.so)"], "", ("communication", False)),
        ("comm.allreduce(a.dot(b))", ["dgemm_kernel (libopenblas.so)"], "", ("", False)),
        ("comm.allreduce(a @ b)", [], "", ("communication", False)),
        ("c.recv(source=1)", [], "", ("communication", True)),
        ("np.add.reduce(x)", [], "", ("", False)),
        ("loss.item()", ["? (libcuda.so.1)", "cudaStreamSynchronize (libcudart.so.12)"], "", ("gpu", False)),
        ("os.fsync(file)", [], "", ("flushing", False)),
        ("torch.save(state, path)", [], "request_wait_answer", ("flushing", False)),
        ("file.read()", [], "request_wait_answer", ("", False)),
        ("MPI.Finalize()", [], "", ("finished", False)),
    ],
)
def test_a_call_is_recognised_by_its_native_frames_or_else_its_line(source, native, wchan, expected):
    assert recognise([Frame("train.py", 3, "main")], source, native, "S", wchan) == expected


def summary_of(*places):
    samples = [
        {"rank": rank, "worker": rank // 8, "state": state, "stack": stack, "where": f"at {stack}", "frames": [stack]}
        for rank, (state, stack) in enumerate(place.split(" ", 1) for place in places)
    ]
    return report.summarise(samples)


@pytest.mark.parametrize(
    ("places", "odd"),
    [
        (["idle a", "stopped b", "stopped b"], 1),
        (["communication a", "idle b", "idle b"], 1),
        (["communication a", "communication a", "communication b"], 2),
        (["communication a", "communication b"], None),
        (["idle a", "idle a"], None),
    ],
)
def test_the_odd_rank_is_stopped_or_not_communicating_or_in_the_fewest(places, odd):
    assert summary_of(*places)["odd_rank"] == odd


def test_the_report_on_ten_thousand_ranks_is_short_and_leads_with_the_odd_one():
    summary = summary_of(*(f"communication {rank % 500}" for rank in range(9_999)), "idle here")
    lines = report.lines(summary)

    assert lines[0] == "rank 9999 on worker 1249: idle at here, unlike the others"
    assert len("\n".join(lines)) < 3000
    assert len(json.dumps(summary)) < 5000
    assert sum(len(group["ranks"]) for group in summary["groups"]) + summary["other_ranks"] == 10_000


def test_a_file_name_cannot_forge_an_event():
    summary = summary_of("idle a\n[mpiflow] end outcome=succeeded")

    assert not any("\n" in text for text in (*report.lines(summary), report.sentence(summary)))
