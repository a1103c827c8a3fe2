#!/bin/sh
# The soak's training. Each start saves three checkpoints, or none while the file `barren` exists, and it ends once
# `finish` exists. The ranks note what they do in the files `ledger` and `writers`, which mpiflow knows nothing of.
set -e
cd "$MPIFLOW_CHECKPOINTS/.."
step=${MPIFLOW_RESUME_FROM##*step-}
step=${step:-0}
weights() { cat "$MPIFLOW_DATASET/shard" && echo "$1"; }

# Each rank has a child that is hard to end: it leaves the session, loses its parent and ignores signals.
start=$(($(grep -sc "^start-$RANK " ledger || true) + 1))
echo "$start rank-$RANK" >>writers
setsid -f sh -c 'trap "" TERM HUP INT; while :; do echo "$0" >>writers; sleep 0.5; done' "$start child-$RANK" >/dev/null 2>&1

# Ranks that print are never taken to hang. With `stuck-N` they wait in silence, as for a rank that has stopped.
work() {
  echo "$start rank-$RANK" >>writers
  [ -e "stuck-$start" ] || echo working
  sleep "$1"
}

[ "$step" = 0 ] || [ "$(weights "$step" | cksum)" = "$(cksum <"$MPIFLOW_RESUME_FROM/weights")" ]
if [ "$RANK" = 0 ] && [ ! -e barren ]; then saves=3; else saves=0; fi
echo "start-$RANK $step" >>ledger
for step in $(seq $((step + 1)) $((step + saves))); do
  save=$MPIFLOW_CHECKPOINTS/step-$step
  # Until one save has a marker, nothing shows that another lacks it. So the first appears whole.
  if [ "$step" = 1 ]; then rm -rf first && folder=first; else folder=$save; fi
  mkdir "$folder"
  weights "$step" >"$folder/weights"
  work 0.7
  echo "finishing $step" >>ledger
  : >"$folder/_SUCCESS"
  [ "$folder" = "$save" ] || mv "$folder" "$save"
  echo "finished $step" >>ledger
  sleep 0.3
done
until [ -e finish ]; do work 0.7; done
[ "$RANK" != 0 ] || weights model >"$MPIFLOW_OUTPUT/weights"
