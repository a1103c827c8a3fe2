"""The Transformers guide's script and job, on a tiny model. It needs PyTorch, so `make test-frameworks` runs it."""

import json
import os
from pathlib import Path

from manual.samples import blocks, program
from mpiflow import MPIJob
from support.folders import write

PAGE = "guides/transformers"
MODEL_AND_DATA = """\
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=1, tie_word_embeddings=False))
train = holdout = [{"input_ids": [word] * 8, "labels": [word] * 8} for word in range(32)]
"""


def test_the_guides_job_delivers_its_model_and_metrics_and_can_be_continued(client, tmp_path):
    [text] = blocks(PAGE, "yaml")
    python = os.environ["MPIFLOW_TEST_TORCH_PYTHON"]
    script = MODEL_AND_DATA + program(PAGE, "transformers")
    text = text.replace("python train.py", f"{python} train.py --use_cpu --num_train_epochs=$(EPOCHS)")
    write(tmp_path, {"job.yaml": text.encode(), "code/train.py": script.encode(), "data/rows.txt": b"unused"})
    env = {"ACCELERATE_TORCH_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo", "EPOCHS": 2}
    job = MPIJob.from_file(tmp_path / "job.yaml").merged({"model": None, "env": env})

    first = client.submit(job).wait()
    second = client.submit(job.merged({"resume_from": first.run, "env.EPOCHS": 3}))
    status = second.wait()

    assert Path(status.model, "model.safetensors").exists()
    assert status.metrics["eval_loss"] == json.loads(Path(status.model, "eval_results.json").read_text())["eval_loss"]
    assert status.metrics["eval_loss"] < first.metrics["eval_loss"]
    assert sum("eval_loss" in line.text for line in second.logs(rank=0)) == 2  # After epoch 3, and at the end.
    assert (first.warnings, status.warnings) == ((), ())
