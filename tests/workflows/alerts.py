"""The shipped rules under promtool, with the cases in idle_alerts.yaml. `make test-alerts` runs this."""

import json
import shutil
import subprocess
from pathlib import Path

import yaml

from support.checkout import REPOSITORY


def test_the_alerts_about_idle_gpus(tmp_path):
    promtool = shutil.which("promtool")
    assert promtool, "Put promtool on PATH. Debian's package prometheus has it."
    rules = yaml.safe_load((REPOSITORY / "runtimes/metrics/prometheus/rules.yaml").read_text())["spec"]
    cases = yaml.safe_load(Path(__file__).with_name("idle_alerts.yaml").read_text())
    for name, document in {"rules.yaml": rules, "cases.yaml": cases}.items():
        (tmp_path / name).write_text(json.dumps(document))

    done = subprocess.run([promtool, "test", "rules", "cases.yaml"], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, "SUCCESS" in done.stdout) == (0, True), done.stdout + done.stderr
