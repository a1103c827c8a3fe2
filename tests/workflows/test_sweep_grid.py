"""What a sweep decides without running anything: its trials' jobs, and the best of their results."""

from datetime import UTC, datetime

import pytest

from mpiflow import BadInput, Diagnosis, MPIJob, RunStatus
from mpiflow.workflows.sweeps import grid
from mpiflow.workflows.sweeps.ranking import Objective, rank


def jobs(over, command="python train.py", **fields):
    return grid.jobs(MPIJob.from_dict({"name": "job", "command": command, **fields}), grid.combinations(over))


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1e-4,3E-4, 0.10 ,007,no,null", ["1e-4", "3E-4", "0.10", "007", "no", "null"]),
        ('"64,64",\'128,128\',""', ["64,64", "128,128", ""]),
        ("[0.9,0.99],(0.8, 0.9),{a:[1,2],b:3}", ["[0.9,0.99]", "(0.8, 0.9)", "{a:[1,2],b:3}"]),
        ("it's,a=b,größe,x; rm y", ["it's", "a=b", "größe", "x; rm y"]),
    ],
)
def test_values_stay_as_they_were_typed(typed, values):
    assert [job.env["X"] for job in jobs([f"env.X={typed}"])] == values


@pytest.mark.parametrize(
    "over",
    [
        ["env.LR=1e-4,3e-4", "workers=1,2"],
        "\ufeffenv.LR=1e-4,3e-4\r\n\r\nworkers=1,2\r\n",
        "env.LR: [1e-4, 3e-4]\nworkers: [1, 2]",
        '{"env.LR": [1e-4, 3e-4], "workers": [1, 2]}',
        {"env.LR": "1e-4,3e-4", "workers": range(1, 3)},
    ],
)
def test_every_form_gives_the_same_grid_with_the_last_field_innermost(over):
    assert [(job.env["LR"], job.workers) for job in jobs(over)] == [("1e-4", 1), ("1e-4", 2), ("3e-4", 1), ("3e-4", 2)]


def test_lists_and_sections_can_be_swept():
    assert [job.mpirun_flags for job in jobs("mpirun_flags=[--mca,pml,ucx],[]")] == [("--mca", "pml", "ucx"), ()]
    assert [job.world_size for job in jobs("resources.gpus=2,4")] == [2, 4]
    assert [job.command for job in jobs({"command": [["a", "b,c"], "d e"]})] == [("a", "b,c"), ("d", "e")]


@pytest.mark.parametrize(
    ("command", "argument", "expected"),
    [
        ("train --lr 1 --lr-decay 2", "--lr", ("train", "--lr", "a b", "--lr-decay", "2")),
        ("train --lr=1 --min-lr=2", "--lr", ("train", "--lr=a b", "--min-lr=2")),
        ("train optim.lr=1 lr=2", "optim.lr", ("train", "optim.lr=a b", "lr=2")),
        ('# --lr 0\ntrain --lr "1 2";done', "--lr", ("sh", "-c", "# --lr 0\ntrain --lr 'a b';done")),
    ],
)
def test_an_argument_of_the_command_is_replaced(command, argument, expected):
    assert jobs([f"command.{argument}=a b"], command)[0].command == expected


def test_an_argument_of_a_launch_line_is_replaced_and_its_counts_are_kept():
    [job] = jobs("command.--lr=1e-4", "torchrun --nproc_per_node 8 train.py --lr 3", workers=2)

    assert (job.command[-2:], job.world_size) == (("--lr", "1e-4"), 16)
    assert job.translated_from.line.endswith("--lr 1e-4")


@pytest.mark.parametrize(
    ("over", "cause"),
    [
        ([], "nothing to sweep"),
        (["env.LR"], "names no field"),
        (["env.LR="], "has no values"),
        (["env.LR=1,,2"], "comma too many"),
        (["env.LR=1,"], "comma too many"),
        (["env.LR=[1,2"], "not closed"),
        (['env.LR="1,2'], "straight quotes"),
        (["env.LR=1", "env.LR=2"], "given twice"),
        (["workers=2,2.0"], "the same job"),
        (["name=a,b"], "the same for all"),
        (["register.name=a,b"], "the same for all"),
        (["workers=1,many"], "workers=many cannot run"),
        (["wrokers=1"], "workers"),
        (["command.--rate=1"], "no `--rate VALUE`"),
        (["command.--flag=1"], "no `--flag VALUE`"),
        (["command.--lr=1"], "2 times"),
        ([f"env.X{n}=0,1,2,3,4,5,6,7,8,9" for n in range(12)], "1,000,000,000,000 trials"),
    ],
)
def test_a_bad_grid_is_refused_with_its_cause(over, cause):
    with pytest.raises(BadInput, match=cause):
        jobs(over, "train --flag --lr 1 --lr 2")


@pytest.mark.parametrize("text", ["loss", "loss:low", ":min", ""])
def test_the_objective_needs_a_metric_and_a_direction(text):
    with pytest.raises(BadInput, match="loss:min"):
        Objective.parse(text)


def ranked(best, *outcomes):
    now, runs = datetime.now(UTC), []
    for index, (phase, metrics) in enumerate(outcomes):
        kind = {"Failed": "application-error", "Cancelled": "cancelled"}.get(phase)
        fields = {"phase": phase, "metrics": metrics, "diagnosis": kind and Diagnosis(kind=kind, summary="it ended")}
        runs.append(RunStatus(run=f"r{index}", name="r", since=now, created=now, attempt=1, **fields))
    return rank("r-x", Objective.parse(best), [{"env.X": f"<{n}|"} for n in range(len(runs))], runs)


def test_only_finite_scores_of_succeeded_trials_count_and_the_first_of_equals_wins():
    scores = [("Succeeded", {"val:loss": value}) for value in (None, 3, 0, 0)]
    outcomes = [("Failed", {"val:loss": -1}), ("Succeeded", {}), *scores]
    result = ranked("val:loss:min", *outcomes)

    assert (result.best, ranked("val:loss:max", *outcomes).best) == ("r4", "r3")
    assert "2 trials have that score" in result.reason
    assert "Only 3 of 6" in result.reason
    assert [row[-1] for row in result.rows()[2:]] == ["not reported", "not finite", "", "best", ""]
    assert r"| r4 | &lt;4\| | Succeeded | 0 | best |" in result.markdown()
    quoted = [trial.model_copy(update={"values": dict.fromkeys(trial.values, "`date`")}) for trial in result.trials]
    assert r"| r4 | \`date\` |" in result.model_copy(update={"trials": quoted}).markdown()


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([("Failed", {"loss": 1})], "no trial succeeded"),
        ([("Succeeded", {"loss": None})], "diverged"),
        ([("Succeeded", {"Loss": 1})], "only Loss"),
        ([("Succeeded", {})], "no trial reported a metric"),
        ([("Succeeded", {"loss": 1}), ("Running", {"loss": 2})], "1 of 2 trials have ended"),
    ],
)
def test_it_says_why_there_is_no_best(outcomes, cause):
    result = ranked("loss:min", *outcomes)

    assert result.best is None
    assert cause in result.reason
