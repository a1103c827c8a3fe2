# What each rank of the acceptance suite's first run does. It takes three starts: the last rank is killed in the first
# and stopped in the second, each time after a save. The third makes the last save the model.
set -e
resumed=0
if [ -n "$MPIFLOW_RESUME_FROM" ]; then
  resumed=${MPIFLOW_RESUME_FROM##*-}
  if [ "$(cksum < "$MPIFLOW_RESUME_FROM/weights.bin")" != "$(cat "$MPIFLOW_RESUME_FROM/cksum.txt")" ]; then
    echo "Error: this worker reads other bytes from $MPIFLOW_RESUME_FROM than were written"
    exit 1
  fi
fi
echo "up resumed=$resumed"

if [ "$resumed" = 2 ]; then
  if [ "$RANK" = 0 ]; then cp "$MPIFLOW_RESUME_FROM/weights.bin" "$MPIFLOW_OUTPUT/"; fi
  exit 0
fi

save=$MPIFLOW_CHECKPOINTS/step-$((resumed + 1))
if [ "$RANK" = 0 ]; then
  mkdir -p "$save"
  head -c 1048576 /dev/urandom > "$save/weights.bin"
  cksum < "$save/weights.bin" > "$save/cksum.txt"
  touch "$save/_SUCCESS"
fi

# NFS may take a minute to show another node's file. Printing keeps this wait from counting as a hang.
waited=0
while [ ! -e "$save/_SUCCESS" ]; do
  waited=$((waited + 1))
  if [ "$waited" = 90 ]; then
    echo "Error: this worker does not see what rank 0 saved. The job needs a workspace that all nodes share"
    exit 1
  fi
  echo "waiting for the save"
  sleep 1
done

if [ "$RANK" = $((WORLD_SIZE - 1)) ]; then
  sleep 2
  echo "fault resumed=$resumed"
  if [ "$resumed" = 0 ]; then kill -KILL $$; else kill -STOP $$; fi
fi
sleep 600
