#!/bin/sh
# The soak's training. Each start saves three checkpoints, and it ends once the file `finish` exists.
# The ranks note what they do in the file `ledger`, which mpiflow knows nothing of.
set -e
cd "$MPIFLOW_CHECKPOINTS/.."
step=${MPIFLOW_RESUME_FROM##*step-}
step=${step:-0}
weights() { cat "$MPIFLOW_DATASET/shard" && echo "$1"; }

[ "$step" = 0 ] || [ "$(weights "$step" | cksum)" = "$(cksum <"$MPIFLOW_RESUME_FROM/weights")" ]
echo "start-$RANK $step" >>ledger
if [ "$RANK" = 0 ]; then
  for step in $(seq $((step + 1)) $((step + 3))); do
    save=$MPIFLOW_CHECKPOINTS/step-$step
    # Until one save has a marker, nothing shows that another lacks it. So the first appears whole.
    if [ "$step" = 1 ]; then rm -rf first && folder=first; else folder=$save; fi
    mkdir "$folder"
    weights "$step" >"$folder/weights"
    sleep 0.7
    echo "finishing $step" >>ledger
    : >"$folder/_SUCCESS"
    [ "$folder" = "$save" ] || mv "$folder" "$save"
    echo "finished $step" >>ledger
    sleep 0.3
  done
fi
until [ -e finish ]; do sleep 1; done
[ "$RANK" != 0 ] || weights model >"$MPIFLOW_OUTPUT/weights"
