x-stored:
  version: 1
  run: digits-6uiqoqu3
  notes:
  - 'dataset: It is at /srv/data, and not in the store. Elsewhere, give a copy with --set dataset.uri=URI.'
  submitted_by: trainer
name: digits
command:
- sh
- train.sh
slots_per_worker: 1
code:
  uri: s3://models/digits/digits-6uiqoqu3/job/code-6078643d1f74
  digest: sha256:6078643d1f74117e87c4a57a83a02381d55f51696fc1b31b062fb8e45bf3ed68
dataset:
  uri: /srv/data
  digest: sha256:6078643d1f74117e87c4a57a83a02381d55f51696fc1b31b062fb8e45bf3ed68
checkpoints:
  to: s3://models/digits
