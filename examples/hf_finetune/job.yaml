name: hf-finetune
command:
  - python
  - train.py
  - --model=$(MPIFLOW_MODEL)
  - --data=$(MPIFLOW_DATASET)
  - --output=$(MPIFLOW_CHECKPOINTS)
  - --resume-from=$(MPIFLOW_RESUME_FROM)
  - --cpu
workers: 2
env:
  OMP_NUM_THREADS: 1
  ACCELERATE_TORCH_DEVICE: cpu  # Remove it with --cpu. Trainer otherwise resumes onto `cpu:0`, which torch.load refuses.
code: ./code
dataset: ./data
model:
  uri: hf://distilbert/distilgpt2
  include: [model.safetensors, config.json, generation_config.json, "tokenizer*", vocab.json, merges.txt]
checkpoints:
  to: ./store
  keep: 2
  best: {metric: eval_loss, mode: min}
