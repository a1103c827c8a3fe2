"""Jobs whose ranks report what they see, and ways to look at a run with no client."""

import json
import textwrap

from mpiflow import MPIJob
from mpiflow.backends.kubernetes.api.actions import RUNTIME_NOT_CACHED
from support.waiting import until

_PRELUDE = """import json, os, socket, sys
def report(**facts):
    print("report", json.dumps(facts))
"""


def python_job(image, program, *arguments, **fields):
    command = ["python", "-c", _PRELUDE + textwrap.dedent(program), *arguments]
    return MPIJob.from_dict({"name": "pods", "image": image, "command": command, "max_restarts": 0} | fields)


def reports(run):
    """What the ranks gave to `report`, in the order of their ranks."""
    lines = sorted((line.rank, line.text) for line in run.logs() if line.text.startswith("report "))
    return [json.loads(text.removeprefix("report ")) for _, text in lines]


def start(space, job):
    """Submits the job, and waits until its TrainJob exists."""
    run = space.client().submit(job)
    until(lambda: space.get("trainjobs", selector=f"mpiflow.dev/run={run.id}"), "the TrainJob")
    return run


def launcher_log(space, run):
    try:
        return space.kubectl("logs", f"job/{run.id}-1-launcher-0", "--container=node")
    except RuntimeError:
        return ""


def wait_for_line(space, run, text):
    """Reads the launcher's log on the volume, which costs the cluster nothing."""
    log = space.volume / "runs" / run.id / "logs/attempt-1.log"
    until(lambda: log.exists() and text in log.read_text(), f"{text!r} in the log", timeout=300)


def wait_for_trainjob(space, name):
    def ending():
        conditions = space.get("trainjob", name).get("status", {}).get("conditions", ())
        return [item for item in conditions if item["type"] in ("Complete", "Failed") and item["status"] == "True"]

    [condition] = until(ending, f"the end of {name}", timeout=300)
    assert condition["type"] == "Complete", space.kubectl(
        "logs", f"-ljobset.sigs.k8s.io/jobset-name={name}", "--prefix"
    )


def once_trainer_sees_the_runtime(send):
    def answers():
        try:
            return [send()]
        except RuntimeError as error:
            if not RUNTIME_NOT_CACHED.search(str(error)):
                raise
            return []

    return until(answers, "Trainer to see the runtime")[0]
