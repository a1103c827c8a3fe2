x-stored:
  version: 1
  run: sample-kbet5dp3
  notes:
  - 'image: It is not pinned, because no pod reported a registry''s digest for it.'
  submitted_by: system:serviceaccount:mpiflow-test-bb8d25:mpiflow
  image_digest: sha256:0319b2c2791bfd2ecd007f0554abe008f7ab75f4396364e345f8f5cdb99b66be
name: sample
image: localhost/mpiflow-openmpi4:test
command:
- sh
- -c
- "\n[ $RANK = 0 ] || exit 0\n[ -n \"$MPIFLOW_RESUME_FROM\" ] || for step in 1 2; do\n  cd $MPIFLOW_CHECKPOINTS && mkdir step-$step\
  \ && echo \"weights $step\" > step-$step/weights && touch step-$step/_SUCCESS\n  echo \"{\\\"step\\\": $step, \\\"loss\\\
  \": 0.$((4 - step))}\"\ndone\n[ -n \"$MPIFLOW_RESUME_FROM\" ] || exec sh -c 'kill -9 $$'\ncat $MPIFLOW_DATASET/words.txt\
  \ $MPIFLOW_RESUME_FROM/weights | tee $MPIFLOW_OUTPUT/model.txt\necho '{\"accuracy\": 0.75}' > $MPIFLOW_OUTPUT/metrics.json\n"
workers: 2
resources:
  memory: 512Mi
slots_per_worker: 1
env:
  EPOCHS: '2'
workspace: pvc://training/work
dataset:
  uri: s3://samples/data
  include:
  - '*.txt'
  digest: sha256:06aada96fe7272fd5a8ec7c780d554cae6252646ed4c80c25143e89fa3b4c78c
  secret: store
checkpoints:
  to: s3://samples/store
  keep: 3
  secret: store
scheduling:
  queue: training
timeout: 1h
grace_period: 5s
