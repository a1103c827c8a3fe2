"""The manual's fenced samples, and where each can run."""

import re
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
DOCS = REPOSITORY / "docs"
PAGES = {"README": REPOSITORY / "README.md"} | {
    str(path.relative_to(DOCS).with_suffix("")): path for path in sorted(DOCS.rglob("*.md"))
}
TUTORIAL = "guides/tutorial"
"""It has tests of its own; see tutorial.py."""
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

NOT_RUN = {
    "pip install": "tests/release installs the package.",
    "sh load.sh": "tests/images loads a bundle.",
    "tests/cluster/cluster": "It would start a cluster within the tests.",
    "helm template": "It needs helm and a chart. tests/convert reads a manifest from stdin.",
    "aws sagemaker": "It needs an AWS account. tests/convert reads a reply from stdin.",
    "overlays/namespaced": "It would limit the controller that all tests share. tests/cluster applies it on its own.",
    "delete clusterrolebinding": "It would take that controller's rights away.",
    "mpiflow-ui": "It needs an OAuth server.",
    "runtimes/dashboard": "The same. tests/cluster/test_dashboard.py checks its pods.",
    "create_recurring_run": "It needs a KFP server.",
}
_ON_A_CLUSTER = re.compile(r"kubectl | -n ml\b|Client\.kubernetes")


def blocks(page, language):
    return [text for kind, text in FENCED.findall(PAGES[page].read_text()) if kind == language]


def place(sample):
    if any(words in sample for words in NOT_RUN):
        return None
    if sample.startswith("make "):
        return "make"
    if "from transformers" in sample:
        return "transformers"
    if "mpiflow.airflow" in sample:
        return "airflow"
    return "cluster" if _ON_A_CLUSTER.search(sample) else "here"


def commands(page, where):
    return [line for text in blocks(page, "sh") for line in text.splitlines() if place(line) == where]


def program(page, where):
    """A page's Python samples build on each other."""
    return "\n".join(text for text in blocks(page, "python") if place(text) == where)


def pages_with_samples(where):
    return [page for page in PAGES if page != TUTORIAL and (commands(page, where) or program(page, where))]


def newest_run(client):
    """What RUN stands for, once there is one."""
    return {"RUN": runs[0].run} if (runs := client.list()) else {}


def run(command, folder, env, words=None, timeout=420):
    """Run a shell line, with `words` replaced, and return its output. It must succeed unless it ends in `# fails`."""
    for word, real in (words or {}).items():
        command = re.sub(rf"(?<![\w.-]){re.escape(word)}(?![\w.-])", str(real), command)
    env = env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=env, text=True, capture_output=True, timeout=timeout)
    assert done.returncode == int(command.endswith("# fails")), f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout
