"""A shell command fails if a program in it does, and otherwise does what it says, with or without bash."""

import os
import shutil
import signal
import subprocess

import pytest

from mpiflow import MPIJob
from mpiflow.errors import InvalidJob
from mpiflow.launch.command import rank_files
from support.needs import missing
from support.waiting import until

TOOLS = "cat chmod grep head ls mkdir rm seq sleep sort tail tee touch tr wc yes env timeout"
PROGRAMS = {
    "crash": "echo partial; exit 7",
    "show": """for word; do printf '<%s>' "$word"; done; echo""",
    "saver": "trap 'sleep 0.3; echo saved; exit 0' TERM; touch ready; while :; do sleep 0.05; done",
}


class Worker:
    """A rank's folder and a PATH with one of the shells that images have, run as the rank's wrapper runs it."""

    def __init__(self, folder, shell):
        self.folder, self.shell = folder, shell
        (tools := folder / "bin").mkdir()
        for name in TOOLS.split():
            (tools / name).symlink_to(shutil.which(name))
        (tools / "sh").symlink_to(shutil.which(shell) or missing(shell))
        if shell == "bash":
            (tools / "bash").symlink_to(shutil.which("bash"))
        for name, text in PROGRAMS.items():
            (tools / name).write_text(f"#!/bin/sh\n{text}\n")
            (tools / name).chmod(0o755)
        self.env = {"PATH": str(tools), "RANK": "1", "MPIFLOW_OUTPUT": "/out put", "HOME": "/home/me"}

    def start(self, job, **env):
        for name, text in rank_files(job).items():
            (self.folder / name).write_text(text)
        command = [self.folder / "bin/sh", "-c", '. "$0/command.sh"; exec "$@"', self.folder]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.env | env, **pipes)

    def run(self, command, env=None, secrets=(), **variables):
        job = command if isinstance(command, MPIJob) else MPIJob(name="a", command=command, env=env, secrets=secrets)
        process = self.start(job, **variables)
        printed, self.errors = process.communicate(timeout=60)
        return process.returncode, printed.splitlines()


@pytest.fixture(params=["bash", "dash", "busybox"])
def worker(request, tmp_path):
    return Worker(tmp_path, request.param)


CRASHES = [
    "crash 2>&1 | tee log",
    "crash | tee log\necho after",
    "exec crash | tee log",
    "seq 3 | crash | cat | cat",
    "crash | grep -v nothing",
    "crash | grep -v nothing; echo after",
    "crash; echo after",
    "(mkdir bin && echo a; echo after) || crash",
    "cat bin/crash > test; chmod +x test; ./test; echo after",
    "crash | tee log; echo after $PIPESTATUS",
    "crash\necho after",
    "cd . && crash && echo after\necho after",
    "crash | tee log && echo after",
    "crash | tee log || exit $?",
    '[ "$RANK" = 1 ] && crash && echo after\necho after',
    "false || crash; echo after",
    '[ "$RANK" = 1 ] && crash',
    'main() { [ "$RANK" = 1 ] && crash | cat; }; main; echo after',
    "A=$(crash)\necho after",
    "{ crash; echo after; } | tee log",
    "(crash; echo after); echo after",
    "for i in 1 2; do crash; done; echo after",
    "seq 2 | while read i; do crash; done; echo after",
    "if [ a = a ]; then crash; echo after; fi",
    "case $RANK in 0) : ;; *) crash; echo after ;; esac",
    "train() { crash; echo after; }\ntrain || exit $?",
    "crash & sleep 0.1 & wait; echo after",
    "crash | tee log & wait",
    "crash & wait $!\necho after",
    "crash <<E\n' | &&\nE\necho after",
    "set +e; false; set -e; crash | cat",
    "A=1 sh -c 'crash | tee log'",
    ["sh", "-c", "crash | tee log"],
    ["env", "A=1", "timeout", "60", "sh", "-c", "crash; echo after"],
]


def test_a_crash_anywhere_ends_the_command_with_its_code(worker):
    outcomes = [(command, *worker.run(command)) for command in CRASHES]

    assert [each for each in outcomes if each[1] != 7 or "after" in each[2]] == []
    assert "line 1 of the command ended with code 7" in (worker.folder / "events").read_text()


ORDINARY = {
    "yes | head -n 1; echo b": "y b",
    "seq 100000 | head -n 1": "1",
    "echo a | grep b; echo b": "b",
    "echo a | grep b | wc -l": "0",
    "last=$(ls none/*.pt 2>/dev/null | tail -n 1); echo ${last:-none}": "none",
    "found=$(echo a | grep b); echo b": "b",
    '[ "$RANK" = 0 ] && echo a\necho b': "b",
    '[ "$RANK" = 0 ] && crash && crash; echo $?': "1",
    'echo b; [ "$RANK" = 0 ] && echo a': "b",
    'log() { [ "$RANK" = 0 ] && echo "$@"; }\nlog a\necho b': "b",
    "command -v none && none; echo b": "b",
    "crash || echo b": "partial b",
    "crash >/dev/null | cat || echo $?; crash >/dev/null && echo a || true": "7",
    "if crash | cat; then echo a; else echo b; fi": "partial b",
    "if seq 100000 | grep -q 1; then echo a; fi": "a",
    "mkdir bin; rm none; echo b": "b",
    "! crash; echo b": "partial b",
    "until mkdir a/b 2>/dev/null; do mkdir a; done; echo b": "b",
    "set +e\ncrash\necho $?": "partial 7",
    "mkdir -p c && cd c && echo a >f && cat f # it's | done &": "a",
    "sleep 2 & kill $!; wait; echo b": "b",
    "crash & wait $! || echo $?; wait; echo b": "partial 7 b",
    "cat <<'E' | tr a b\na|a\nE\necho $((1 << 2))": "b|b 4",
    "f() { [ $1 = a ]; }; if f b; then echo a; fi; f a; echo b": "b",
    "case -h in\n-h) echo a\n;;\n-v|-V) echo b;;\nesac": "a",
    "set -eux; echo a | cat; echo b": "a b",
    "trap 'echo b' EXIT; echo a | cat; exit 0": "a b",
    "show a\n  --lr 1 \\\n  # --old 2 \\\n  --new 3\nshow b": "<a><--lr><1><--new><3> <b>",
    "show a \\ \n  lr=1 | cat": "<a><lr=1>",
}


def test_ordinary_commands_do_what_they_say(worker):
    outcomes = {command: worker.run(command) for command in ORDINARY}

    assert outcomes == {command: (0, lines.split()) for command, lines in ORDINARY.items()}


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("echo 'A=1' >env; source ./env && echo $A", "1"),
        ("set -euo pipefail; echo a", "a"),
        ("if [[ $RANK == 1 && a =~ (a|b) ]]; then echo a; fi", "a"),
        ("a=(1 2)\n((a[0] - 1)); cat <(echo ${a[1]}) |& cat", "2"),
        ("mkdir d && cd $_ && echo ${PWD##*/}", "d"),
        ("set +e; crash | cat; echo ${PIPESTATUS[0]}", "partial 7"),
        ("echo a | cat; echo ${PIPESTATUS[0]},${PIPESTATUS[1]}", "a 0,0"),
        pytest.param("true\n" * 5000 + "echo a", "a", id="long"),
        ("echo $(case a in a) echo b;; esac)", "b"),
    ],
)
def test_bash_is_used_where_there_is_one(tmp_path, command, lines):
    assert Worker(tmp_path, "bash").run(command) == (0, lines.split())


@pytest.mark.parametrize("command", ["crash &> log", "source ./env; show", "if [[ a ]]; then show; fi"])
def test_without_bash_a_script_that_needs_it_does_not_start(tmp_path, command):
    worker = Worker(tmp_path, "dash")

    assert worker.run(command) == (127, [])
    assert "bash: not found" in worker.errors


@pytest.mark.parametrize("command", ["saver 2>&1 | tee log", "saver; echo after", "saver & wait"])
def test_a_stopped_shell_waits_for_its_program_to_save(worker, command):
    process = worker.start(MPIJob(name="a", command=command))
    until((worker.folder / "ready").exists, "the program to start")
    os.killpg(process.pid, signal.SIGTERM)
    code = process.wait(60)
    os.set_blocking(process.stdout.fileno(), False)

    assert code != 0
    assert os.read(process.stdout.fileno(), 1000).split()[-1] == b"saved"
    process.communicate()


@pytest.mark.parametrize(
    "text",
    [
        ">\n  show a\n    --lr 1\n    --n 2",
        ">\n  show a \\\n  --lr 1 \\\n  --n 2",
        ">\n  show a\\\n  --lr 1 \\\n    --n 2",
        "show a \\\n  --lr 1 \\\n  --n 2",
        "|\n  show a\n  --lr 1\n  --n 2",
        "\n- sh\n- -c\n- >\n  show a \\\n  --lr 1\n    --n 2",
    ],
)
def test_flags_on_lines_of_their_own_reach_the_program(tmp_path, text):
    job = MPIJob.from_text(f"name: a\ncommand: {text}\n")

    assert Worker(tmp_path, "dash").run(job) == (0, ["<a><--lr><1><--n><2>"])


def test_variables_expand_in_a_list(worker):
    given = {
        "$MPIFLOW_OUTPUT": "/out put",
        "--to=${MPIFLOW_OUTPUT}/$RANK-$(RANK)": "--to=/out put/1-1",
        "$LR": "a 'b' $(c)",
        "--cache=$HOME/x": "--cache=/home/me/x",
        "--key=$KEY": "--key=k",
        "$$RANK $$(RANK) $${LR} $$": "$RANK $(RANK) ${LR} $$",
        **{text: text for text in ("$HOME", "${HOME}", "$RANKS", "$(OTHER)", "pa$word", "${oc.env:A}", "^a$", "$1")},
    }

    outcome = worker.run(["show", *given], {"LR": "a 'b' $(c)"}, ["keys"], MPIFLOW_SECRET_KEY="k")

    assert outcome == (0, ["".join(f"<{word}>" for word in given.values())])


def test_variables_expand_in_env_whatever_their_order(worker):
    given = {
        "FIRST": ("$(LAST)/b", "/out put/a/b"),
        "PATH": ("/opt/bin:$PATH", f"/opt/bin:{worker.env['PATH']}"),
        "LD_LIBRARY_PATH": ("/opt/lib:$LD_LIBRARY_PATH", "/opt/lib"),
        "PYTHONPATH": ("${PYTHONPATH}:src", "src"),
        "CACHE": ("$HOME/.cache", "/home/me/.cache"),
        "WHO": ("${HOME}", "/home/me"),
        "TEXT": ("${UNSET}", "${UNSET}"),
        "ESCAPED": ("$$HOME/x costs $5", "$HOME/x costs $5"),
        "LAST": ("$MPIFLOW_OUTPUT/a", "/out put/a"),
    }

    _, lines = worker.run(["env"], {name: typed for name, (typed, _) in given.items()})

    assert {f"{name}={value}" for name, (_, value) in given.items()} <= set(lines)


def test_a_path_from_a_variable_that_is_not_set_stops_the_rank(worker):
    code, lines = worker.run(["show", "$SCRATCH/out"])

    assert (bool(code), lines) == (True, [])
    assert "SCRATCH: is not set for the ranks" in worker.errors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("command: [a, $(MPIFLOW_OUTPUTS)]", "job:2: command: .*Did you mean MPIFLOW_OUTPUT?"),
        ("command: a --to $MPIFLOW_CHECKPOINT_DIR/x", "Did you mean MPIFLOW_CHECKPOINTS?"),
        ("command: a $(MPIFLOW_LOGS)", "sets no MPIFLOW_LOGS"),
        ("command: a $(mpiflow_output)", "Did you mean MPIFLOW_OUTPUT?"),
        ("command: a\nenv:\n  A: ${MPFLOW_OUTPUT}", "job:4: env.A: .*Did you mean MPIFLOW_OUTPUT?"),
        ("command: [a, '${MPIFLOW_RESUME_FROM:-none}']", "Only a shell reads"),
        ("command: a\nenv: {A: $B, B: $A}", "refer to each other"),
        ("command: a\ncheckpoints: $HOME/out", "job:3: checkpoints.to: Variables expand only in command and env"),
        ("command: a\nrdma: {env: {LD_PRELOAD: 'a:$LD_PRELOAD'}}", "Variables expand only"),
        ("command: nohup a > log &", "ends with `&`"),
        ("command: >\n  a\n    lr=1", "indented line 'lr=1' would run as a command"),
        ("command: >\n  source a/activate\n  python b.py", "'python b.py' would join the line above"),
        ("command: >-\n  cd a && echo b\n  python b.py", "'python b.py' would join the line above"),
        ("command: >\n  # train\n  a", "'a' would join the line above"),
        ("command: >\n  a --b 1 # small\n  --c 2", "'--c 2' would join the line above"),
        ("command: [a, '&&', b]", "`&&` is only an argument"),
        ("command: a\nenv: {HCA: mlx5_0,mlx5_1}", "job:3: env: .*'mlx5_1' is not part of 'mlx5_0'"),
        ("command: a\nrdma: {env: {A: b, UCX_TLS: rc, sm}}", "'sm' is not part of 'rc'"),
        ("command: a\nlabels: {a: é,c}", "'c' is not part of 'é'"),
        ("command: [a, --betas=0.9,0.95]", "'0.95' is not part of"),
        ("command: a\nmpirun_flags: [--mca, btl, self,tcp]", "'tcp' is not part of 'self'"),
        ("command: a\nworkers: 1000000000", "job:3: workers: This is over the limit"),
        ("command: a\nslots_per_worker: 1000000", "over the limit"),
        pytest.param("command: a\nenv: {A: " + "x" * 140_000 + "}", "128 KiB", id="long value"),
        pytest.param("".join(f"k{n}: 1\n" for n in range(4900)), "4,901 keys", id="many keys"),
        pytest.param("resources:\n" + "".join(f"  k{n}: 1\n" for n in range(4900)), "4901 problems", id="inner keys"),
    ],
)
def test_what_would_be_misread_is_refused(text, words):
    with pytest.raises(InvalidJob, match=words):
        MPIJob.from_text(f"name: a\n{text}")


@pytest.mark.parametrize(
    "text",
    [
        "command: [a,b,1]\nenv: {A: é,B: , C: '0,1'}",
        "command: [a,b, --n,1, c,--d]",
        "command: >\n  for a in 1; do\n    b\n    c\n  done",
        "command: MPIFLOW_MINE=1; a $MPIFLOW_MINE $MPIFLOW_HOME $MPI_HOME ${MPIFLOW_RESUME_FROM:-none}",
    ],
)
def test_what_only_looks_like_a_mistake_is_accepted(text):
    assert MPIJob.from_text(f"name: a\n{text}").name == "a"


def test_a_stored_job_opens_though_it_would_now_be_refused():
    stored = MPIJob.model_validate({"name": "a", "command": ["a", "$(MPIFLOW_OUT)"], "workers": 10**9})

    assert stored.merged({"checkpoints.keep": 2}).command == ("a", "$(MPIFLOW_OUT)")


@pytest.mark.parametrize("first", ["cd a &&", "source a;", "env A='#'", "timeout 5", "echo a | A=1"])
def test_a_folded_line_may_start_the_program_that_the_line_above_leads_to(first):
    job = MPIJob.from_text(f"name: a\ncommand: >\n  {first}\n  python b.py\n  --c 1\n")

    assert " ".join(job.command).endswith("python b.py --c 1")
