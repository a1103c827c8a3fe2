"""Fine-tune a causal language model on text files with Hugging Face Trainer. Nothing here knows about mpiflow."""

import argparse
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

BLOCK = 32


def blocks(folder, tokenizer):
    text = "\n".join(path.read_text() for path in sorted(Path(folder).glob("*.txt")))
    ids = tokenizer(" ".join(text.split()), verbose=False)["input_ids"]
    starts = range(0, len(ids) - BLOCK + 1, BLOCK)
    return [{"input_ids": ids[start : start + BLOCK], "labels": ids[start : start + BLOCK]} for start in starts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--output"):
        parser.add_argument(name, required=True)
    parser.add_argument("--resume-from", default="")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    data = blocks(options.data, tokenizer)
    held_out = max(1, len(data) // 10)
    trainer = Trainer(
        model=AutoModelForCausalLM.from_pretrained(options.model),
        processing_class=tokenizer,
        train_dataset=data[:-held_out],
        eval_dataset=data[-held_out:],
        args=TrainingArguments(
            output_dir=options.output,
            max_steps=options.steps,
            per_device_train_batch_size=2,
            learning_rate=1e-4,
            logging_steps=1,
            eval_strategy="steps",
            eval_steps=4,
            save_steps=4,
            save_total_limit=2,
            use_cpu=options.cpu,
            ddp_find_unused_parameters=False,
            disable_tqdm=True,
            report_to="none",
        ),
    )
    trainer.train(resume_from_checkpoint=options.resume_from or None)
    trainer.save_model()


if __name__ == "__main__":
    main()
