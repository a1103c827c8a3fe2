"""Airflow DAGs for the tests. Each takes its job from the run's conf."""

from datetime import timedelta
from pathlib import Path

from mpiflow import MPIJob
from mpiflow.airflow import (
    CollectCheckpointsOperator,
    DatasetInitializerOperator,
    ModelInitializerOperator,
    MPIFlowHook,
    MPIJobOperator,
    MPIJobSensor,
    PlanRetrainingOperator,
    RegisterModelOperator,
    SweepOperator,
    training_steps,
)
from mpiflow.airflow.compat import DAG, Asset, AssetAlias, task

LOCAL = {"schedule": None, "default_args": {"backend": "local", "retry_delay": timedelta(seconds=1)}}


def one_task(dag_id, dagrun_timeout=None, **arguments):
    with DAG(dag_id, **LOCAL, dagrun_timeout=dagrun_timeout):
        MPIJobOperator(task_id="train", job="{{ dag_run.conf.job }}", **arguments)


for mode, deferrable in (("blocking", False), ("deferred", True)):
    one_task(mode, deferrable=deferrable, retries=1, dagrun_timeout=timedelta(days=1))
    one_task(f"{mode}_timeout", deferrable=deferrable, execution_timeout=timedelta(seconds=25))

one_task("no_retries")
one_task("deferred_no_retries", deferrable=True)
one_task("short_lease", deferrable=True, abandon_after=timedelta(seconds=2))

# On a busy machine, Airflow can take the exit of one poke for that of the next, and fail the try.
RESCHEDULE = {"mode": "reschedule", "retries": 5}
for mode, arguments in (("deferred", {"deferrable": True}), ("reschedule", RESCHEDULE), ("poke", {})):
    with DAG(f"sensor_{mode}", **LOCAL):
        MPIJobSensor(task_id="train", job_name="gated", key="{{ dag_run.conf.key }}", poke_interval=1, **arguments)

with DAG("alone", **LOCAL):
    dataset = DatasetInitializerOperator(
        task_id="dataset",
        source={"uri": "{{ dag_run.conf.dataset }}", "exclude": ["*.tmp"]},
        aws_conn_id="store",
        outlets=[Asset("test://dataset"), AssetAlias("staged")],
    )
    model = ModelInitializerOperator(task_id="model", source="{{ dag_run.conf.model }}")
    script = '(cat "$MPIFLOW_DATASET"/* "$MPIFLOW_MODEL"/*; echo "$1 $DAY") > "$MPIFLOW_OUTPUT/out"'
    train = MPIJobOperator(
        task_id="train",
        job=MPIJob(name="alone", command=["sh", "-c", script, "sh", "{{ task.task_id }}"], env={"DAY": "{{ 3 + 4 }}"}),
        overrides={"workers": "{{ 1 }}"},
        dataset=dataset.output,
        model=model.output,
        deferrable=True,
        outlets=[Asset("test://trained")],
    )
    CollectCheckpointsOperator(
        task_id="collect",
        run=train.output["run"],
        to="{{ dag_run.conf.to }}",
        aws_conn_id="store",
        outlets=[Asset("test://model")],
    )

with DAG("wired", **LOCAL):
    training_steps("{{ dag_run.conf.job }}", retries=1)

with DAG("collector_last", **LOCAL):
    train = MPIJobOperator(task_id="train", job="{{ dag_run.conf.job }}")
    CollectCheckpointsOperator(task_id="collect", run=train.output["run"])

with DAG("own_steps", **LOCAL):

    @task
    def before(dag_run=None):
        return dag_run.conf["rows"]

    @task
    def after(model, dag_run=None):
        folder = MPIFlowHook("local").get_conn().stage(model, workspace=dag_run.conf["scratch"]).uri
        return Path(folder, "seen").read_text()

    training = training_steps("{{ dag_run.conf.job }}", dataset=before())
    after(training.train.output["model"])

with DAG("named_inputs", **LOCAL):

    @task
    def find_rows(dag_run=None):
        return dag_run.conf["rows"]

    staged = DatasetInitializerOperator(task_id="stage", source="{{ dag_run.conf.rows }}", aws_conn_id="store")
    job = {"name": "teacher", "command": "echo taught > $MPIFLOW_OUTPUT/w", "checkpoints": "{{ dag_run.conf.to }}"}
    teacher = MPIJobOperator(task_id="teacher", job=job)
    inputs = {"eval-set": find_rows(), "staged": staged.output, "teacher": teacher.output}
    training_steps("{{ dag_run.conf.job }}", inputs=inputs, aws_conn_id="store")

with DAG("named_input_changes", **LOCAL):
    PlanRetrainingOperator(
        task_id="plan",
        job="{{ dag_run.conf.job }}",
        inputs={"eval-set": task(lambda dag_run=None: dag_run.conf["rows"], task_id="find_rows")()},
        pointer="{{ dag_run.conf.pointer }}",
        score_command="true",
        metric="accuracy",
    )

with DAG("own_code", **LOCAL):
    job = {"name": "own-code", "code": "./src", "command": "sh train.sh"}
    MPIJobOperator(task_id="train", job=job, inputs={"rows": "src/train.sh"})

with DAG("sweep", **LOCAL):

    @task
    def rates():
        return [{"env": {"RATE": rate}} for rate in ("0.1", "0.1", "0.3")]

    job = MPIJob(name="sweep", command=["sh", "-c", """echo '{"rate": '$RATE'}' > $MPIFLOW_OUTPUT/metrics.json"""])
    MPIJobOperator.partial(task_id="train", job=job).expand(overrides=rates())

for mode, deferrable in (("blocking", False), ("deferred", True)):
    with DAG(f"sweep_{mode}_timeout", **LOCAL):
        SweepOperator(
            task_id="sweep",
            job={"name": mode, "command": "sleep 600", "grace_period": "1s"},
            over={"env.X": [1, 2]},
            best="loss:min",
            deferrable=deferrable,
            execution_timeout=timedelta(seconds=15),
        )

with DAG("registered", **LOCAL):
    trained = MPIJobOperator(task_id="train", job="{{ dag_run.conf.job }}")
    RegisterModelOperator(task_id="register", run=trained.output, name="{{ dag_run.conf.name }}")
