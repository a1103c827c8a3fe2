"""What a KFP server would be given. Each rule here follows from how its source treats a pipeline."""

import os
import re
import runpy
import subprocess
import sys

import pytest
import yaml
from kfp import compiler, components, dsl, kubernetes

from mpiflow import MPIJob
from mpiflow.kfp import STEP_IMAGE, prepare_job, run_mpi_job, training_steps
from support.kfp_runs import REPOSITORY

COMPONENTS = REPOSITORY / "components" / "compiled"
PIPELINES = ["finetune", "retrain", "seed_mirror", "sweep"]
FILES = [*sorted(COMPONENTS.glob("*.yaml")), *(REPOSITORY / f"pipelines/compiled/{name}.yaml" for name in PIPELINES)]


def read(path):
    return next(yaml.safe_load_all(path.read_text()))


def compiled(pipeline, tmp_path):
    compiler.Compiler().compile(pipeline, str(tmp_path / "pipeline.yaml"))
    return read(tmp_path / "pipeline.yaml")


def graphs(spec):
    return [each["dag"]["tasks"] for each in (spec["root"], *spec["components"].values()) if "dag" in each]


def steps(spec):
    tasks = [task for graph in graphs(spec) for task in graph.values()]
    return [task for task in tasks if "executorLabel" in spec["components"][task["componentRef"]["name"]]]


def test_compiled_components_match_their_source_and_take_another_registry(tmp_path):
    image = "registry.example/ml/mpiflow-kfp:1"
    subprocess.run(
        [sys.executable, "-m", "mpiflow.kfp", tmp_path], env=os.environ | {"MPIFLOW_KFP_IMAGE": image}, check=True
    )

    fresh = {path.name: read(path) for path in tmp_path.iterdir()}
    shipped = {path.name: yaml.safe_load(path.read_text().replace(STEP_IMAGE, image)) for path in COMPONENTS.iterdir()}
    assert fresh == shipped, "Run `make compiled`."
    assert {"initialize_dataset.yaml", "initialize_model.yaml", "run_mpi_job.yaml", "collect_checkpoints.yaml"} < {
        *fresh
    }


@pytest.mark.parametrize("name", PIPELINES)
def test_compiled_pipelines_match_their_source(name, tmp_path):
    pipeline = runpy.run_path(str(REPOSITORY / "pipelines" / f"{name}.py"))[name]

    assert compiled(pipeline, tmp_path) == read(REPOSITORY / f"pipelines/compiled/{name}.yaml"), "Run `make compiled`."


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_a_compiled_file_loads_describes_its_form_installs_nothing_and_is_never_cached(path):
    loaded = components.load_component_from_file(str(path))
    spec = read(path)

    inputs = spec["root"]["inputDefinitions"].values()
    described = {name for kind in inputs for name, each in kind.items() if "description" in each}
    assert described == set(loaded.component_spec.inputs)
    assert not re.search(r"\bpip\b", path.read_text())
    assert {bool(task["cachingOptions"].get("enableCache")) for task in steps(spec)} == {False}
    runs = [task["inputs"]["parameters"]["pipeline_run"]["runtimeValue"]["constant"] for task in steps(spec)]
    assert set(runs) == {dsl.PIPELINE_JOB_ID_PLACEHOLDER}  # In the cache key, should a client turn caching on.
    assert {"base_image" in task["inputs"]["parameters"] for task in steps(spec)} == {True}


@pytest.mark.parametrize("name", ["finetune", "retrain"])
def test_collecting_is_an_exit_hook_of_training_alone(name):
    [(graph, hook)] = [
        (graph, task_name)
        for graph in graphs(read(REPOSITORY / f"pipelines/compiled/{name}.yaml"))
        for task_name, task in graph.items()
        if task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"
    ]

    assert graph[hook]["dependentTasks"] == ["run-mpi-job"]
    assert not any(hook in task.get("dependentTasks", ()) for task in graph.values())
    assert graph["initialize-dataset"].get("dependentTasks") is graph["initialize-model"].get("dependentTasks") is None


@pytest.mark.parametrize("retries", [None, 5])
def test_a_step_used_alone_is_not_cached_and_its_retries_outlast_a_long_job(tmp_path, retries):
    @dsl.pipeline
    def alone():
        task = run_mpi_job(name="a", command="true")
        if retries:
            task.set_retry(retries)

    spec = compiled(alone, tmp_path)
    [task], [executor] = steps(spec), spec["deploymentSpec"]["executors"].values()

    assert not task["cachingOptions"].get("enableCache")
    assert task["retryPolicy"]["maxRetryCount"] == (retries or 2)
    assert executor["container"]["env"] == [{"name": "MPIFLOW_KFP_RETRIES", "value": str(retries or 2)}]
    assert int(task["retryPolicy"]["backoffMaxDuration"].removesuffix("s")) > 90 * 24 * 3600


def test_shipped_files_have_only_the_retry_fields_that_a_server_of_2_17_accepts():
    fields = {field for path in FILES for task in steps(read(path)) for field in task.get("retryPolicy", ())}

    assert fields == {"maxRetryCount", "backoffDuration", "backoffFactor", "backoffMaxDuration"}


def test_a_retry_policy_can_be_compiled_in_for_a_newer_server(tmp_path):
    env = os.environ | {"MPIFLOW_KFP_RETRY_POLICY": "Always"}
    subprocess.run([sys.executable, REPOSITORY / "pipelines/compile.py", tmp_path], env=env, check=True)

    [retried] = [task for task in steps(read(tmp_path / "finetune.yaml")) if "retryPolicy" in task]
    assert retried["retryPolicy"]["policy"] == "POLICY_ALWAYS"


def test_no_placeholder_is_left_inside_a_longer_value(tmp_path):
    @dsl.pipeline
    def nested(note: str):
        run_mpi_job(name="a", command=["echo", note], key=f"exp-{dsl.PIPELINE_JOB_ID_PLACEHOLDER}")

    [task] = steps(compiled(nested, tmp_path))

    constants = [str(each.get("runtimeValue", {}).get("constant")) for each in task["inputs"]["parameters"].values()]
    assert {text for text in constants if "{{" in text} == {dsl.PIPELINE_JOB_ID_PLACEHOLDER}


def test_doubled_dollar_signs_outlast_the_pods_of_two_steps(tmp_path, start):
    def through_a_pod(text):
        return text.replace("$$", "$")  # As the kubelet does in a container's command.

    job = MPIJob(name="a", command="mkdir /tmp/work.$$", env={"LITERAL": "$$HOME $$$$ $$$"})

    @dsl.pipeline
    def dollars():
        prepare_job(job={"name": "a", "env": job.env}, command="mkdir /tmp/work.$$")

    [task] = steps(compiled(dollars, tmp_path))
    sent = {name: task["inputs"]["parameters"][name]["runtimeValue"]["constant"] for name in ("job", "command")}
    prepare = start(prepare_job, **{name: through_a_pod(text) for name, text in sent.items()})

    assert prepare.end()[0] == 0
    assert MPIJob.from_text(through_a_pod(prepare.result()["job"])) == job


def test_a_job_file_is_read_when_the_pipeline_is_built_and_every_step_can_be_configured(tmp_path):
    (tmp_path / "job.yaml").write_text("name: filed\ncommand: [echo, 1e-5]\nworkers: 3")

    @dsl.pipeline
    def configured():
        training_steps(tmp_path / "job.yaml", configure=lambda task: kubernetes.set_image_pull_secrets(task, ["pull"]))

    spec = compiled(configured, tmp_path)

    job = spec["root"]["dag"]["tasks"]["prepare-job"]["inputs"]["parameters"]["job"]["runtimeValue"]["constant"]
    assert MPIJob.from_text(job) == MPIJob.from_file(tmp_path / "job.yaml")
    _, platform = yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text())
    assert len(platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]) == len(steps(spec)) == 5
