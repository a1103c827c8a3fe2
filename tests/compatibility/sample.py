"""Has this release write a sample of each stored format, into samples/VERSION. A release's samples never change.

tests/cluster/cluster up
tests/cluster/cluster run env PYTHONPATH=tests .venvs/kfp/bin/python -m compatibility.sample
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from cluster.harness.host import REPOSITORY, run
from cluster.harness.spaces import Cluster
from mpiflow import Client, MPIJob
from mpiflow.backends.kubernetes.training_runs.status import is_settled
from mpiflow_initializers.models.pointer import Pointer
from mpiflow_initializers.models.promotion import Candidate
from support.cluster_runs import watch_until
from support.folders import write
from support.waiting import until

SCRATCH = Path("/run/sample")
"""The test cluster has a /run of its own."""
TRAINING = """
[ $RANK = 0 ] || exit 0
[ -n "$MPIFLOW_RESUME_FROM" ] || for step in 1 2; do
  cd $MPIFLOW_CHECKPOINTS && mkdir step-$step && echo "weights $step" > step-$step/weights && touch step-$step/_SUCCESS
  echo "{\\"step\\": $step, \\"loss\\": 0.$((4 - step))}"
done
[ -n "$MPIFLOW_RESUME_FROM" ] || exec sh -c 'kill -9 $$'
cat $MPIFLOW_DATASET/words.txt $MPIFLOW_RESUME_FROM/weights | tee $MPIFLOW_OUTPUT/model.txt
echo '{"accuracy": 0.75}' > $MPIFLOW_OUTPUT/metrics.json
"""


def save(path, document):
    write(path.parent, {path.name: f"{json.dumps(document, indent=1)}\n".encode()})


def on_the_cluster(space, job, into):
    """A run that was killed once, and went on from its checkpoint."""
    training, tasks = space.client().submit(job, key="sample"), {}

    def over(status):
        for item in space.get("jobs", selector="mpiflow.dev/task"):
            task = json.loads(item["spec"]["template"]["spec"]["containers"][0]["args"][1].replace("$$", "$"))
            tasks[task["kind"]] = task
        return status.phase.final

    watch_until(training, over, "the end")
    until(lambda: is_settled(space.get("trainingrun", training.id)), "the controller to be done with it")
    for kind in ("trainingruns", "trainingrunlogs"):
        for item in space.get(kind):
            save(into / kind / f"{item['metadata']['name']}.json", item)
    for kind, task in tasks.items():
        save(into / "tasks" / f"{kind}.json", task)
    shutil.copytree(space.volume, into / "workspace", ignore=shutil.ignore_patterns("*.lock", ".staging"))
    keys = [item["Key"] for item in space.s3.list_objects_v2(Bucket="samples", Prefix="store/")["Contents"]]
    write(into, {key: space.s3.get_object(Bucket="samples", Key=key)["Body"].read() for key in keys})
    return training.record()


def on_this_machine(job, into):
    Client.local(SCRATCH / "home").submit(job.merged({"checkpoints.to": "s3://samples/local"}), key="sample").wait()
    for name in ("record.json", "attempts/*/log*"):
        for file in (SCRATCH / "home").glob(f"runs/*/{name}"):
            text = file.read_text().replace(str(REPOSITORY), "/opt/mpiflow")
            write(into, {file.relative_to(SCRATCH): text.encode()})


def a_pointer(record, into):
    pointer, model = Pointer(str(into / "pointer")), record.collection
    for name, score, against in ((record.id, 0.75, None), ("worse", 0.5, 1)):
        rival = {"against": against, "against_score": 0.75}
        pointer.promote(Candidate(name, model.model, model.model_digest, "accuracy", score, **rival))


def by_the_orchestrators(into):
    for environment, demo in (("kfp", "pipelines/demo.py"), ("airflow", "dags/demo.py")):
        programs = REPOSITORY / ".venvs" / environment / "bin"
        run(programs / "python", REPOSITORY / demo, env=os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"})
    shutil.copy(next(SCRATCH.glob(".demo/kfp/*/*collect*/trained_model")), into / "kfp-artifact.json")
    with closing(sqlite3.connect(SCRATCH / ".demo/airflow/airflow.db")) as database:
        [[value]] = database.execute("SELECT value FROM task_state_store WHERE task_id = 'training.train'")
    save(into / "airflow-task-state.json", json.loads(value))


def main():
    (into := Path(__file__).parent.resolve() / "samples" / version("mpiflow")).mkdir(parents=True)
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    cluster = Cluster(os.environ["MPIFLOW_TEST_KUBECONFIG"])
    cluster.install()
    space = cluster.new_space()
    os.environ.update(space.s3_env)
    space.s3.create_bucket(Bucket="samples")
    space.s3.put_object(Bucket="samples", Key="data/words.txt", Body=b"some words\n")
    fields = {
        "name": "sample",
        "image": space.image,
        "command": ["sh", "-c", TRAINING],
        "workers": 2,
        "resources": {"memory": "512Mi"},
        "env": {"EPOCHS": 2},
        "dataset": {"uri": "s3://samples/data/", "include": ["*.txt"], "secret": space.secret},
        "checkpoints": {"to": "s3://samples/store", "keep": 3, "secret": space.secret},
        "timeout": "1h",
        "grace_period": "5s",
    }
    job = MPIJob.from_dict(fields)
    (into / "job.yaml").write_text(job.to_yaml())
    a_pointer(on_the_cluster(space, job, into), into)
    on_this_machine(job, into)
    by_the_orchestrators(into)
    cluster.close()


if __name__ == "__main__":
    main()
