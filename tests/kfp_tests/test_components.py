"""The components, in pipelines that kfp.local runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from kfp import components, dsl

from mpiflow.kfp import (
    collect_checkpoints,
    download_model,
    initialize_dataset,
    initialize_model,
    run_mpi_job,
    training_steps,
)
from mpiflow.kfp.artifacts import build_job
from support.kfp_runs import REPOSITORY

AWKWARD = f"python3 {sys.executable} \"double\" 'single' \\n $HOME `id` é\nsecond line"


def printed(client, run):
    return [line.text for line in client.get(run).logs() if line.rank is not None]


def folder_with(path, text):
    path.mkdir(exist_ok=True)
    (path / "file").write_text(text)
    return str(path)


def test_each_of_the_four_steps_works_alone_and_artifacts_only_point_at_data(client, tmp_path):
    script = (
        'cat "$MPIFLOW_DATASET"/* "$MPIFLOW_MODEL"/* > "$MPIFLOW_OUTPUT/weights";'
        'echo \'{"loss": 0.5, "gone": NaN}\' > "$MPIFLOW_OUTPUT/metrics.json"'
    )
    data = folder_with(tmp_path / "data", "d" * 100_000)
    (tmp_path / "data" / "notes.md").write_text("left out")

    @dsl.pipeline
    def by_hand() -> dsl.Model:
        dataset = initialize_dataset(source={"uri": data, "exclude": ["*.md"]})
        model = initialize_model(source=folder_with(tmp_path / "model", "m"))
        train = run_mpi_job(
            name="by-hand", command=["sh", "-c", script], dataset=dataset.outputs["dataset"], model=model.outputs["uri"]
        )
        return collect_checkpoints(run=train.outputs["run"], to=str(tmp_path / "store")).outputs["trained_model"]

    model = by_hand().output

    stored = Path(model.metadata["uri"])
    assert stored.is_relative_to(tmp_path / "store")
    assert (stored / "weights").read_text() == "d" * 100_000 + "m"
    assert json.loads(Path(model.path).read_text())["digest"] == model.metadata["digest"]
    pointers = [*tmp_path.glob("kfp/*/*/dataset"), *tmp_path.glob("kfp/*/*/*model")]
    assert [path.stat().st_size < 1000 for path in pointers] == [True] * 4
    [result] = tmp_path.glob("kfp/*/run-mpi-job/executor_output.json")
    assert json.loads(result.read_text())["artifacts"]["metrics"]["artifacts"][0]["metadata"] == {"loss": 0.5}


def test_own_steps_before_and_after_connect_by_artifacts_and_the_jobs_globs_and_secret_hold(
    client, tmp_path, minio, bucket
):
    (secret := tmp_path / "home/secrets/store").mkdir(parents=True)
    for name, value in minio.env.items():
        (secret / name).write_text(value)
    for name in ("train.csv", "test.csv"):
        minio.client.put_object(Bucket=bucket, Key=f"v2/artifacts/rows/{name}", Body=b"rows")
    job = {
        "name": "own",
        "command": 'echo $(ls "$MPIFLOW_DATASET") $(ls "$MPIFLOW_MODEL") > "$MPIFLOW_OUTPUT/seen"\n'
        'cmp "$MPIFLOW_INPUT_EVAL_SET/test.csv" "$MPIFLOW_INPUT_TEXT/test.csv"\n'
        'test ! -e "$MPIFLOW_INPUT_EVAL_SET/train.csv"; test -s "$MPIFLOW_INPUT_MODEL/model"',
        "dataset": {"exclude": ["test.csv"], "secret": "store"},
        "inputs": {"eval-set": {"include": ["test.csv"]}},
        "checkpoints": f"s3://{bucket}/out",
        "secret": "store",
    }

    @dsl.component(base_image="python", install_kfp_package=False)
    def before(model: dsl.Output[dsl.Model]):
        model.metadata["uri"] = "https://where.invalid/it/came/from"
        with open(model.path, "w") as file:
            file.write("weights")

    @dsl.component(base_image="python", install_kfp_package=False)
    def after(copied: dsl.Input[dsl.Model], trained: dsl.Input[dsl.Model]) -> str:
        from pathlib import Path

        from mpiflow.kfp import download

        return Path(copied.path, "seen").read_text() + (download(trained, f"{copied.path}-2") / "seen").read_text()

    @dsl.pipeline
    def own() -> str:
        rows = dsl.importer(f"minio://{bucket}/v2/artifacts/rows", dsl.Dataset).output
        model = before().output
        inputs = {"eval-set": rows, "model": model, "text": f"s3://{bucket}/v2/artifacts/rows/"}
        trained = training_steps(job, dataset=rows, model=model, inputs=inputs).outputs["trained_model"]
        return after(copied=download_model(trained_model=trained).output, trained=trained).output

    assert own().output == "train.csv model\n" * 2
    [artifact] = tmp_path.glob("kfp/*/run-mpi-job/trained_model")
    subprocess.run([sys.executable, "-m", "mpiflow", "stage", artifact, tmp_path / "copy"], check=True)
    assert (tmp_path / "copy/seen").read_text() == "train.csv model\n"


def test_the_jobs_globs_hold_for_data_that_was_staged_without_them_and_a_missing_model_is_no_input(
    client, tmp_path, capsys
):
    data = folder_with(tmp_path / "data", "train")
    (tmp_path / "data/test.csv").write_text("test")
    job = {"name": "globs", "command": 'ls "$MPIFLOW_DATASET"', "dataset": {"uri": "/other", "exclude": ["test.csv"]}}

    @dsl.pipeline
    def two_stages():
        first = run_mpi_job(job=job, dataset=initialize_dataset(source=data).outputs["dataset"])
        run_mpi_job(name="second", command="true", model=first.outputs["trained_model"]).set_retry(0)

    with pytest.raises(RuntimeError, match="run-mpi-job-2"):
        two_stages()

    [status] = client.list()
    assert printed(client, status.run) == ["file"]
    assert f"{status.run} left no model" in capsys.readouterr().out


@pytest.mark.parametrize(("dataset", "secret"), [("", "mpiflow-kfp-store"), ("{secret: own}", "own")])
def test_on_a_server_an_artifact_in_kfps_store_is_never_looked_for_at_aws(monkeypatch, dataset, secret):
    monkeypatch.setenv("KFP_POD_NAME", "a-step")
    rows = dsl.Dataset(uri="minio://mlpipeline/v2/rows?region=minio")

    job = build_job({"name": "a", "command": "true", "dataset": dataset}, dataset=rows)

    assert (job.dataset.uri, job.dataset.secret) == ("s3://mlpipeline/v2/rows", secret)


def test_values_from_the_form_and_from_other_tasks_reach_the_ranks_unchanged(client):
    @dsl.component(base_image="python", install_kfp_package=False)
    def count() -> int:
        return 2

    @dsl.pipeline
    def values(note: str, epochs: int) -> str:
        two = count().output
        show = "import json, os, sys; print(json.dumps([sys.argv[1:], *map(os.getenv, ['NOTE', 'EPOCHS', 'RUN'])]))"
        return run_mpi_job(
            name="values",
            command=["python3", "-c", show, note, f"--epochs={epochs}", two],
            env={"NOTE": note, "EPOCHS": epochs, "RUN": f"kfp-{dsl.PIPELINE_JOB_ID_PLACEHOLDER}"},
            workers=two,
        ).outputs["run"]

    run = values(note=AWKWARD, epochs=3).output

    first, second = map(json.loads, printed(client, run))
    assert first == second
    assert first[:3] == [[AWKWARD, "--epochs=3", "2"], AWKWARD, "3"]
    assert first[3].removeprefix("kfp-").isdigit()
    assert client.get(run).record().job.command[0] == "python3"


def test_loop_iterations_get_a_job_each_even_when_they_are_alike(client):
    @dsl.pipeline
    def sweep():
        with dsl.ParallelFor([{"seed": 1, "rate": 0.5}, {"seed": 1, "rate": 0.5}, {"seed": 2, "rate": 0.25}]) as trial:
            run_mpi_job(name="sweep", command=f"echo {trial.seed} $(RATE)", env={"RATE": trial.rate})

    sweep()

    assert sorted(printed(client, status.run) for status in client.list()) == [["1 0.5"], ["1 0.5"], ["2 0.25"]]


def test_a_whole_loop_item_may_stand_inside_a_dict_or_a_list(client):
    @dsl.pipeline
    def sweep():
        with dsl.ParallelFor(["1e-5", "3e-5"]) as rate:
            run_mpi_job(name="sweep", command=["echo", rate, "$(RATE)"], env={"RATE": rate})

    sweep()

    assert sorted(printed(client, status.run) for status in client.list()) == [["1e-5 1e-5"], ["3e-5 3e-5"]]


def test_compiled_components_see_changed_data_although_caching_is_on(client, tmp_path):
    stage, train = (
        components.load_component_from_file(str(REPOSITORY / "components" / "compiled" / f"{name}.yaml"))
        for name in ("initialize_dataset", "run_mpi_job")
    )

    @dsl.pipeline
    def nightly(data: str) -> str:
        dataset = stage(source=data).outputs["uri"]
        return train(name="nightly", command="cat $(MPIFLOW_DATASET)/file", dataset=dataset).outputs["run"]

    runs = [nightly(data=folder_with(tmp_path / "data", day)).output for day in ("monday", "tuesday", "tuesday")]

    assert len(set(runs)) == 3
    assert [printed(client, run) for run in runs] == [["monday"], ["tuesday"], ["tuesday"]]


def test_a_failed_job_prints_its_diagnosis_is_not_repeated_and_is_still_collected(client, tmp_path, capsys):
    script = 'cd "$MPIFLOW_CHECKPOINTS"; mkdir step-7; touch step-7/weights step-7/_SUCCESS; echo "no labels"; exit 3'

    @dsl.pipeline
    def failing():
        training_steps(name="failing", command=["sh", "-c", script], checkpoints=tmp_path / "store")

    with pytest.raises(RuntimeError, match="run-mpi-job"):
        failing()

    [status] = client.list()
    log = capsys.readouterr().out
    assert (status.phase, status.attempt) == ("Failed", 1)
    assert status.diagnosis.summary in log
    assert "Traceback" not in log
    assert (tmp_path / "store" / status.run / "checkpoints" / "step-7" / "weights").exists()
    [collected] = tmp_path.glob("kfp/*/collect-checkpoints")
    assert json.loads((collected / "trained_model").read_text())["checkpoint"].endswith("step-7")
    assert "no labels" in (collected / "report").read_text()
    assert 'href="#' not in (collected / "report").read_text()  # In KFP's frame, such a link leaves the report.
    assert "no labels" in (collected / "summary").read_text()


def test_a_source_that_is_missing_starts_no_job(client, tmp_path, capsys):
    @dsl.pipeline
    def no_data():
        training_steps(name="no-data", command="true", dataset=tmp_path / "nowhere")

    with pytest.raises(RuntimeError, match="initialize-dataset") as failure:
        no_data()

    log = capsys.readouterr().out
    assert "collect-checkpoints" not in str(failure.value)
    assert "Nothing to collect" in log
    assert "Traceback" not in log
    assert client.list() == []


@pytest.mark.parametrize(
    ("component", "inputs", "message"),
    [
        (run_mpi_job, {"name": "a", "command": "true", "memory": "16"}, "parameter memory"),
        (run_mpi_job, {"name": "a", "command": "true", "backend": "cloud"}, "kubernetes, local or auto"),
        (run_mpi_job, {"name": "a", "command": "true", "lease": "soon"}, "lease: "),
        (initialize_model, {}, "Give it a source"),
        (collect_checkpoints, {"run": "mistyped-abcdefgh"}, "mistyped-abcdefgh"),
    ],
)
def test_bad_input_is_explained_without_a_traceback(client, start, component, inputs, message):
    code, log = start(component, **inputs).end()

    assert code == 2
    assert message in log
    assert "Traceback" not in log
    assert client.list() == []


def test_the_local_backend_is_refused_on_a_server(client, start, monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "a-step")

    code, log = start(run_mpi_job, name="a", command="true", backend="local").end()

    assert code == 2
    assert "pod of its own" in log
