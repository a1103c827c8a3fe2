# Run it again with: mpiflow run job.yaml --local
name: digits
command: [python, train.py]    # what one rank runs; mpiflow adds mpirun
workers: 2
env: {EPOCHS: 30}
code: code                     # paths are relative to this file; s3:// and hf:// work too
dataset: dataset
model: model
checkpoints: {to: store, keep: 3}
timeout: 30m

# For a cluster, put the inputs and the store on S3, and add:
# image: registry.example/train:1.0
# workspace: pvc://training/digits
# Name the store's Secret with each, as in: dataset: {uri: s3://team/digits/, secret: team-s3}
