name: sample
image: localhost/mpiflow-openmpi4:test
command:
- sh
- -c
- |2

  [ $RANK = 0 ] || exit 0
  [ -n "$MPIFLOW_RESUME_FROM" ] || for step in 1 2; do
    cd $MPIFLOW_CHECKPOINTS && mkdir step-$step && echo "weights $step" > step-$step/weights && touch step-$step/_SUCCESS
    echo "{\"step\": $step, \"loss\": 0.$((4 - step))}"
  done
  [ -n "$MPIFLOW_RESUME_FROM" ] || exec sh -c 'kill -9 $$'
  cat $MPIFLOW_DATASET/words.txt $MPIFLOW_RESUME_FROM/weights | tee $MPIFLOW_OUTPUT/model.txt
  echo '{"accuracy": 0.75}' > $MPIFLOW_OUTPUT/metrics.json
workers: 2
resources:
  memory: 512Mi
env:
  EPOCHS: '2'
dataset:
  uri: s3://samples/data/
  include:
  - '*.txt'
  secret: store
checkpoints:
  to: s3://samples/store
  keep: 3
  secret: store
timeout: 1h
grace_period: 5s
