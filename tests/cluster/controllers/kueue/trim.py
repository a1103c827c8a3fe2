"""Makes a copy of Kueue's source that builds against the Trainer and JobSet under test.

Kueue 0.17 pins Trainer 2.2 and links every kind of job that it knows. The copy keeps Jobs, JobSets and TrainJobs, drops
the cluster autoscaler's admission check, and passes the one argument that Trainer 2.4 added. Its scheduler, quotas,
preemption and webhooks are untouched. It takes the go.mod beside this file, and so shares Trainer's compiled packages.
"""

import re
import shutil
from pathlib import Path

MODULE = "sigs.k8s.io/kueue@v0.17.8"

EDITS = [
    ("cmd/kueue/main.go", r"(?s)^\tif err := provisioning\..*?^\t}\n", ""),
    ("cmd/kueue/main.go", r"^.*(autoscaling|admissionchecks/provisioning).*\n", ""),
    ("pkg/controller/jobs/jobs.go", r'^\t_ ".*/jobs/(?!(job|jobset|trainjob)").*\n', ""),
    ("pkg/controller/jobframework/validation.go", r"^.*(kfmpi|kftraining|awv1beta2|rayv1).*\n", ""),
    ("pkg/controller/jobs/trainjob/trainjob_controller.go", r"(\w+)\.PodGroupPolicy(?=\))", r"\g<0>, \1.Scheduling"),
]


def trimmed_copy(source, copy):
    for folder in ("apis", "client-go", "cmd", "internal", "pkg"):
        shutil.copytree(source / folder, copy / folder, copy_function=shutil.copyfile)
    for name in ("go.mod", "go.sum"):
        shutil.copyfile(Path(__file__).with_name(name), copy / name)
    for name, pattern, replacement in EDITS:
        text, count = re.subn(pattern, replacement, (copy / name).read_text(), flags=re.MULTILINE)
        assert count, f"{name} of {MODULE} has nothing that matches {pattern}"
        (copy / name).write_text(text)
