"""Writes checkpoints with the real libraries into the folder given. Runs under torchrun on two ranks."""

import os
import sys
from pathlib import Path

import deepspeed
import lightning
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

out = Path(sys.argv[1])
rank = int(os.environ["RANK"])


def hugging_face(name, **options):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=1))
    data = [{"input_ids": [n % 64] * 8, "labels": [n % 64] * 8} for n in range(40)]
    arguments = TrainingArguments(
        out / name,
        max_steps=10,
        save_steps=3,
        eval_strategy="steps",
        eval_steps=3,
        per_device_train_batch_size=2,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
        **options,
    )
    Trainer(model, arguments, train_dataset=data, eval_dataset=data[:4]).train()
    return model


def distributed_checkpoints():
    for step in (9, 10):
        state = {f"rank{rank}.w{n}": torch.randn(500) for n in range(150)} | {"step": step}
        dcp.save(state, checkpoint_id=out / "dcp" / f"step-{step}")
    dcp.save(state, storage_writer=dcp.FileSystemWriter(out / "dcp-threads" / "step-10", thread_count=3))
    dcp.async_save(state, checkpoint_id=out / "dcp-async" / "step-10").result()


def deepspeed_tags(stage):
    model = torch.nn.Linear(8, 8)
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": stage}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters()), config=config)
    for _ in range(2):
        engine.backward(engine(torch.randn(1, 8)).sum())
        engine.step()
        engine.save_checkpoint(out / f"zero-{stage}")


def orbax_steps():
    import orbax.checkpoint as orbax

    options = orbax.CheckpointManagerOptions(best_fn=lambda metrics: metrics["eval_loss"])
    with orbax.CheckpointManager(out / "orbax", options=options) as manager:
        for step in (3, 9, 10):
            weights = orbax.args.StandardSave({"w": torch.randn(100).numpy()})
            manager.save(step, args=weights, metrics={"eval_loss": 1 / step})


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch).square().mean())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def lightning_files():
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "TORCHELASTIC_RUN_ID"):
        os.environ.pop(name, None)
    callbacks = [
        ModelCheckpoint(out / "lightning", save_top_k=-1),
        ModelCheckpoint(out / "lightning-last", "{epoch}-{loss:.2f}", every_n_epochs=2, save_last=True, save_top_k=-1),
    ]
    trainer = lightning.Trainer(max_epochs=4, accelerator="cpu", logger=False, callbacks=callbacks)
    trainer.fit(Line(), torch.utils.data.DataLoader(torch.randn(3, 4)))


hugging_face("hf")
model = hugging_face("hf-model-only", save_only_model=True)
distributed_checkpoints()
for stage in (0, 2, 3):
    deepspeed_tags(stage)
dist.destroy_process_group()
if rank == 0:
    model.save_pretrained(out / "hf-shards", max_shard_size="8KB")
    lightning_files()
    orbax_steps()
