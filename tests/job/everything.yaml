# Sets every field of a job that is not a manifest.
name: llama-sft
image: registry.example/train:1.4
command: [python, train.py, --data, $(MPIFLOW_DATASET), --lr, 1e-5]
workers: 4
slots_per_worker: 2
resources: {cpu: 32, memory: 256Gi, gpus: 8, gpu_resource: amd.com/gpu, extended: {hugepages-2Mi: 5Gi}, claims: imex}
mpirun_flags: --mca pml ucx
pod_patch: {worker: {spec: {hostIPC: true, priority: 7, runtimeClassName: '1', enableServiceLinks: null}}}
launcher: {cpu: 500m, memory: 1Gi}
env:
  EPOCHS: 3
  NOTE: café au lait
secrets: [wandb]
workspace: pvc://training/llama
code: s3://team/llama-sft/
requirements: [peft, "trl>=0.20,<1"]
dataset:
  uri: s3://corpus/2026-12/
  include: ["*.parquet"]
  exclude: [raw/**]
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  secret: corpus-s3
model: hf://org/base-model@main
inputs:
  eval-set: s3://corpus/eval/
  model: {uri: hf://org/teacher, secret: hub}
secret: team
checkpoints:
  to: s3://models/llama-sft
  keep: 3
  secret: models-s3
  best: {metric: accuracy, mode: max}
resume_from: llama-sft-7f3a9c
scheduling:
  queue: research
  priority: high
  start_timeout: 10m
  queue_timeout: 2d
  topology: {required: example.com/rack}
  gang: kueue
  node_selector: {example.com/pool: h100}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
rdma:
  resource: rdma/ib
  count: 4
  networks: [ib-net, fabric/roce]
  env: {NCCL_IB_HCA: mlx5}
  ipc_lock: true
  allow_tcp: true
runtime: site-gpu
volumes:
  - {mount: /cache, pvc: hub-cache, sub_path: llama, read_only: true}
  - {mount: /etc/train, config_map: settings}
  - {mount: /etc/keys, secret: keys}
pull_secrets: [registry]
service_account: trainer
labels: {team: research}
run_as_user: 1234
max_restarts: 5
timeout: 24h
stall_timeout: 30m
hang_timeout: off
grace_period: 5m
tracking: {mlflow: "https://mlflow.corp.example", experiment: llama, secret: mlflow}
webhook: {secret: team-chat, format: slack}
register: {to: "https://registry.example", kind: kubeflow, name: llama-sft, secret: registry}
sagemaker:
  hyperparameters: {epochs: 3, optimizer.name: '"adam"'}
  script_mode: false
  channels: {eval-set: {name: eval.set, content_type: text/csv, sharded: true}}
  checkpoint_path: /state
  instance_type: ml.p5.48xlarge
  instance_group: trainers
