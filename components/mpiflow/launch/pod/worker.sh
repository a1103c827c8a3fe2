# A worker's first process. Ranks start through sshd; this forwards SIGTERM to them, and exits if the launcher is lost.
# It never exits 0: Kubernetes would not start a completed worker again after a preemption.
/bin/sh /run/mpiflow/sshd.sh &
sshd=$!
. /run/mpiflow/common.sh

terminated=
trap 'terminated=yes' TERM INT

give_up() {
  echo "[mpiflow] fault kind=launcher-lost worker=${JOB_COMPLETION_INDEX-} -- $1"
  exit 1
}

pause() {
  sleep "$1" &
  wait $!
}

# Fencing: once the attempt has ended or a newer one exists, as after a network partition, these ranks must not write.
superseded() {
  [ -e "$OUTCOME_FILE" ] && return 0
  for folder in "$ATTEMPTS_FOLDER"/[0-9]*; do
    [ -d "$folder" ] && [ "${folder##*/}" -gt "$ATTEMPT" ] && return 0
  done
  return 1
}

ranks_alive() {
  for pid_file in $D/[0-9]*.pid; do
    read -r pid < "$pid_file" && kill -0 "$pid" && return 0
  done 2> /dev/null
  return 1
}

# Waits for the launcher to connect or for the pod to be deleted, for at most LAUNCHER_TIMEOUT.
idle_until() {
  limit=$(($(now) + LAUNCHER_TIMEOUT))
  until "$@"; do
    [ -z "$terminated" ] || exit 143
    kill -0 $sshd 2> /dev/null || { wait $sshd; exit $(($? ? $? : 1)); }
    if [ "$(now)" -ge $limit ]; then
      write_outcome failed
      give_up "no launcher came within $LAUNCHER_TIMEOUT seconds"
    fi
    pause 1
  done
}

idle_until test -e $D/connected

# Exiting early would make mpirun kill the ranks that are still saving on other workers, so wait for `finish`.
until [ -e $D/finished ] || [ -e $D/disconnected ]; do
  if [ "$terminated" = yes ]; then
    terminated=announced
    tell $D/events terminated
    stop_ranks
  fi
  if superseded && [ ! -e $D/finished ]; then give_up "the run has gone on without this worker"; fi
  pause 1
done

if [ ! -e $D/finished ]; then
  stop_ranks
  limit=$(($(now) + GRACE_PERIOD))
  while ranks_alive && ! superseded && [ "$(now)" -lt $limit ]; do pause 1; done
  [ -z "$terminated" ] || exit 143
  give_up "the connection to the launcher was lost"
fi
idle_until false
