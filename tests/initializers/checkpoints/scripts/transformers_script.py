"""Trainer with one output folder. Its held-out loss is best early on, so the best model is not the last."""

import sys

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed
from wait import at_step

out, resume = sys.argv[1:]
set_seed(0)


class Pace(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        at_step(state.global_step)


def rows(words):
    return [{"input_ids": [word] * 8, "labels": [word] * 8} for word in words]


trainer = Trainer(
    GPT2LMHeadModel(
        GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=1, tie_word_embeddings=False)
    ),
    TrainingArguments(
        out,
        max_steps=8,
        learning_rate=0.05,
        save_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        load_best_model_at_end=True,
        per_device_train_batch_size=2,
        use_cpu=True,
        report_to="none",
    ),
    train_dataset=rows([1, 2] * 16),
    eval_dataset=rows([50, 51, 52, 53]),
    callbacks=[Pace()],
)
trainer.train(resume_from_checkpoint=resume or None)
trainer.save_model()
trainer.save_metrics("eval", trainer.evaluate())
