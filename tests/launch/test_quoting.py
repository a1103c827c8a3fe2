"""A job's text reaches its rank byte for byte, through the kubelet's expansion and a real shell."""

import re
import shlex
import shutil
import subprocess
from importlib.resources import files

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from backends.kubernetes.render.test_render import SITE, Rendered, main
from mpiflow import MPIJob
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow_initializers.__main__ import parse_task
from mpiflow_initializers.tasks.spec import Task
from support.strategies import seeded, text_of

SHELLS = sorted({"sh", *filter(shutil.which, ["bash"])})
AWKWARD = (
    "$",
    "$$",
    "$(",
    ")",
    "`",
    "'",
    '"',
    "\\",
    "\n",
    " ",
    "*",
    "~",
    "#",
    ";",
    "&",
    "-n",
    "%s",
    "{",
    "}",
    "!",
    "\r",
)
notes = text_of(*AWKWARD, "$(id)", "${word}", "$word").filter(lambda text: not re.search(r"\$[({]?[A-Z_]|\$\$\(", text))
texts = text_of(*AWKWARD, "$(NOTE)", "$(RANK)", "$(OTHER)", "${NOTE}", "$word").filter(
    lambda text: not re.search(r"\$[A-Z_]|\$\$[({]|\\ ", text)
)
"""`$$` before a reference, and a backslash before a space, have meanings of their own."""


def expanded(text, variables):
    """The kubelet's rule: `$$` is `$`, and `$(NAME)` is that variable if there is one."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


def as_started(container):
    """The words and the variables that a container's first process gets."""
    variables = {"NOTE": "from the pod"}
    for item in container.get("env", ()):
        variables[item["name"]] = expanded(item.get("value", ""), variables)
    return [expanded(word, variables) for word in (*container["command"], *container.get("args", ()))], variables


def what_a_rank_gets(worker, shell, **secrets):
    """Its arguments, and then $NOTE."""
    words, _ = as_started(worker["spec"]["initContainers"][0])
    script = words[words.index("command.sh") + 1] + '''printf '%s\\0' "$@" "$NOTE"'''
    variables = as_started(main(worker))[1] | {"RANK": "3"} | secrets
    printed = subprocess.run([shutil.which(shell), "-c", script], env=variables, capture_output=True, check=True)
    return printed.stdout.decode().split("\0")[:-1]


def with_values(word, **values):
    return re.sub(rf"\$\(({'|'.join(values)})\)", lambda match: values[match[1]], word)


@pytest.mark.parametrize("shell", SHELLS)
@seeded
@given(arguments=st.lists(texts, max_size=4), note=notes, secret=st.none() | texts)
def test_arguments_variables_and_secrets_arrive_as_they_were_given(shell, arguments, note, secret):
    rendered = Rendered(command=["train", *arguments], env={"NOTE": note}, secrets=[] if secret is None else ["keys"])
    values = {"NOTE": note, "RANK": "3"} | ({"OTHER": secret} if secret else {})

    arrived = what_a_rank_gets(rendered.worker, shell, **({"MPIFLOW_SECRET_OTHER": secret} if secret else {}))

    assert arrived == [
        "train",
        *(with_values(word.replace("${NOTE}", "$(NOTE)"), **values) for word in arguments),
        note,
    ]
    if secret is None:
        assert as_started(main(rendered.worker))[1]["NOTE"] == note


@seeded
@given(arguments=st.lists(texts, max_size=4), note=notes, start=st.sampled_from(["", "true && "]))
@example(arguments=["a\\\nb"], note="", start="")
def test_a_quoted_line_gives_the_same_words_whether_or_not_it_needs_a_shell(arguments, note, start):
    """Except that a shell line takes any `$(NAME)` for a variable, whether or not the job has it."""
    assume(not re.search(r"\$\((?!NOTE\)|RANK\))[A-Z_]\w*\)|\$\{NOTE", " ".join(arguments)))
    line = start + shlex.join(["printf", r"%s\0", "first", *arguments])
    *command, _ = what_a_rank_gets(Rendered(command=line, env={"NOTE": note}).worker, "sh")
    variables = {"NOTE": note, "RANK": "3", "MPIFLOW_SHELL": str(files("mpiflow.launch") / "shell.sh")}

    printed = subprocess.run(command, env=variables, capture_output=True, check=True).stdout

    meant = [with_values(word, NOTE=note, RANK="3") for word in arguments]
    assert printed.decode().split("\0")[1:-1] == meant


@seeded
@given(key=texts, globs=st.lists(texts, max_size=2), command=texts)
def test_a_task_arrives_as_it_was_sent(key, globs, command):
    job = MPIJob(name="a", command=["train", command]).to_dict()
    task = Task("stage", uri=f"s3://data/{key}", include=tuple(globs), provenance={"job": job})
    rendered = render_task("stage", task, "pvc://shared", SITE, None, namespace="ml")

    words, _ = as_started(main(rendered["spec"]["template"]))

    arrived = parse_task(words[words.index("task", 4) + 1])
    assert (arrived.uri, arrived.include) == (task.uri, task.include)
    assert arrived.provenance == task.provenance
