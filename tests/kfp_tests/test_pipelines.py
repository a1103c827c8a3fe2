"""The shipped pipelines, in their compiled form, run by kfp.local."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mpiflow import MPIJob, Source
from support.kfp_runs import REPOSITORY, compiled_pipeline


def test_the_demo_can_be_run_twice_and_ends_with_its_accuracy_and_where_things_are(tmp_path):
    runs = set()
    for _ in range(2):
        demo = subprocess.run(
            [sys.executable, REPOSITORY / "pipelines/demo.py"], cwd=tmp_path, text=True, capture_output=True
        )

        assert (demo.returncode, demo.stderr) == (0, ""), demo.stdout
        assert len(demo.stdout.splitlines()) < 50
        ending = dict(re.split(r":\s+", line, maxsplit=1) for line in demo.stdout.split("\n\n")[-1].splitlines())
        assert float(ending["Held-out accuracy"]) >= 0.95
        assert all((tmp_path / ending[place]).exists() for place in ("Model", "Checkpoint", "Logs", "Report", "Job"))
        runs.add(ending["Model"])

    assert len(runs) == 2
    assert [path.name for path in tmp_path.iterdir()] == [".demo"]


def test_finetune_takes_a_whole_job_from_its_form_and_goes_from_s3_to_s3(client, demo_job, minio, bucket, s3_env):
    folder = demo_job.parent
    for file in [*folder.glob("dataset/*"), *folder.glob("model/*")]:
        minio.client.upload_file(str(file), bucket, str(file.relative_to(folder)))

    outputs = compiled_pipeline("finetune")(
        command="python train.py",
        env="{EPOCHS: 4}",
        code=str(folder / "code"),
        dataset=f"s3://{bucket}/dataset/",
        model=f"s3://{bucket}/model/",
        checkpoints=f"s3://{bucket}/out",
        overrides="checkpoints: {keep: 1}",
        backend="local",
    ).outputs

    record = client.get(outputs["run"]).record()
    assert (record.job.world_size, record.job.env) == (2, {"EPOCHS": "4"})
    assert record.inputs["dataset"].source.startswith(f"s3://{bucket}/dataset")
    assert outputs["model_uri"] == outputs["trained_model"].metadata["uri"] == f"s3://{bucket}/out/{record.id}/model"
    assert f"out/{record.id}/model/model.npz" in minio.keys(bucket)
    assert len({key.split("/")[3] for key in minio.keys(bucket, f"out/{record.id}/checkpoints/step")}) == 1
    assert outputs["metrics"].metadata["accuracy"] == record.metrics["accuracy"]
    assert record.id in Path(outputs["report"].path).read_text()


def test_a_bad_form_fails_before_anything_is_staged(client, demo_job, tmp_path, capsys):
    with pytest.raises(RuntimeError, match="prepare-job"):
        compiled_pipeline("finetune")(job=str(demo_job), workers=-1, timeout="soon")

    log = capsys.readouterr().out
    assert "parameter workers" in log
    assert "parameter timeout" in log
    assert [path.name for path in tmp_path.glob("kfp/*/*")] == ["prepare-job"]


def test_retraining_promotes_then_skips_then_starts_from_the_current_model(client, tmp_path, capsys):
    """The model is a number. Training adds the data's number to it, and its score is itself."""
    for name in ("dataset", "model"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "n").write_text("2")
    job = MPIJob.from_dict(
        {
            "name": "sum",
            "command": [
                "sh",
                "-c",
                'cat "$MPIFLOW_MODEL/n" | expr `cat` + `cat "$MPIFLOW_DATASET/n"` >"$MPIFLOW_OUTPUT/n"',
            ],
            **{name: str(tmp_path / name) for name in ("dataset", "model", "checkpoints")},
        }
    )
    score = json.dumps(["sh", "-c", 'echo {\\"n\\": `cat "$MPIFLOW_MODEL/n"`} > "$MPIFLOW_OUTPUT/metrics.json"'])
    pointer = str(tmp_path / "current")

    def night():
        compiled_pipeline("retrain")(job=job.to_yaml(), pointer=pointer, score_command=score, metric="n", margin=1.5)
        trained = [status for status in client.list() if status.name == "sum"]
        return len(trained), (Path(client.stage(pointer).uri) / "n").read_text().strip()

    assert night() == (1, "4")
    assert night() == (1, "4")
    assert "Skipping" in capsys.readouterr().out

    (tmp_path / "dataset" / "n").write_text("1")
    assert night() == (2, "4")
    assert "Not promoted" in capsys.readouterr().out
    assert client.list()[1].metrics == {"n": 5}


def test_a_seeded_mirror_serves_a_source_that_is_gone(client, tmp_path, minio, bucket, s3_env, monkeypatch):
    keys = {"corpus/part-0.txt": b"kept", "corpus/notes.md": b"left out"}
    for key, body in keys.items():
        minio.client.put_object(Bucket=bucket, Key=key, Body=body)
    source = f"s3://{bucket}/corpus/"

    mirror = compiled_pipeline("seed_mirror")(sources=source, to=str(tmp_path / "mirror"), exclude="*.md").output

    for key in keys:
        minio.client.delete_object(Bucket=bucket, Key=key)
    (tmp_path / "mirrors.yaml").write_text(f"offline: true\n{mirror.metadata['mirrors_file']}")
    monkeypatch.setenv("MPIFLOW_MIRRORS", str(tmp_path / "mirrors.yaml"))
    staged = client.stage(Source(uri=source, exclude=("*.md",)))
    assert (staged.files, (Path(staged.uri) / "part-0.txt").read_text()) == (1, "kept")
