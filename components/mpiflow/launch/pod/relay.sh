# relay.sh WORKER CHECKPOINT: runs on a worker, for as long as the launcher's SSH connection to it lasts.
# It checks the worker, sends its ranks' lines and events to the launcher, and handles `stop` and `finish`.
# Lines with no [tag] are for the launcher itself.
. /run/mpiflow/common.sh
worker=$1
first_rank=$((worker * SLOTS))
# The prefix of the lines that the relay itself writes to a rank's pipe.
mark="mpiflow-$$-$(now):"

trap '' PIPE HUP
open_lock || exit
exec 7> /dev/null

each_rank() {
  rank=$first_rank
  while [ $rank -lt $((first_rank + SLOTS)) ]; do
    "$@" $rank
    rank=$((rank + 1))
  done
}

may_lock_memory() {
  limit=$(ulimit -l)
  capabilities=$(sed -n 's/^CapEff:[[:space:]]*/0x/p' /proc/self/status)
  [ "$limit" = unlimited ] || [ "$limit" -ge $LEAST_LOCKED_KIB ] || [ $((capabilities >> 14 & 1)) = 1 ]
}

# NCCL, UCX and libfabric all load it when they start. A conda environment has it beside mpirun.
has_verbs_library() {
  ldconfig -p 2> /dev/null | grep -q 'libibverbs\.so' && return 0
  mpirun=$(command -v mpirun)
  for folder in $(echo "${LD_LIBRARY_PATH-}" | tr : ' ') "${mpirun%/*}/../lib" /usr/lib /usr/lib64 /usr/lib/*-linux-gnu; do
    [ ! -e "$folder/libibverbs.so.1" ] || return 0
  done
  return 1
}

rdma_problem() {
  if [ "$RDMA" = required ]; then
    say "[mpiflow] fault kind=$1 worker=$worker -- $2"
  else
    say "mpiflow: worker $worker may fall back to TCP, as rdma.allow_tcp permits: $2"
  fi
}

check_rdma() {
  set -- /dev/infiniband/uverbs*
  if [ ! -e "$1" ]; then
    rdma_problem rdma-missing "no device in /dev/infiniband"
  elif ! has_verbs_library; then
    rdma_problem rdma-missing "the image has no libibverbs"
  elif ! may_lock_memory; then
    rdma_problem locked-memory "ulimit -l is $(ulimit -l) KiB, and RDMA needs at least $LEAST_LOCKED_KIB"
  fi
}

# A progress bar redraws itself with carriage returns, and would otherwise stay silent until it is full.
split_redraws() {
  if command -v stdbuf > /dev/null; then exec stdbuf -oL tr '\r' '\n'; else exec cat; fi
}

tag_lines() {
  while IFS= read -r line; do
    case $line in
      *"$mark"*)
        [ -z "${line%%"$mark"*}" ] || say "[rank $1] ${line%%"$mark"*}"
        [ "${line#*"$mark"}" != finish ] || return 0
        say "${line#*"$mark"}"
        ;;
      *) say "[rank $1] $line" ;;
    esac
  done
}

read_rank() {
  mkfifo $D/$1.out $D/$1.lines
  split_redraws <> $D/$1.out > $D/$1.lines 2> /dev/null &
  tag_lines $1 < $D/$1.lines &
  readers="$readers $!"
}

# The kernel may kill only the rank, and Kubernetes does not report that while the container keeps running.
memory_ran_out() {
  grep -qs '^oom_kill [1-9]' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control
}

# A rank's exit goes through that rank's pipe, so that it follows its last line.
read_events() {
  while IFS= read -r event && [ "$event" != finish ]; do
    case $event in
      "[mpiflow] exit rank="*)
        rank=${event#*rank=} && rank=${rank%% *}
        if [ "${event##*code=}" = 137 ] && memory_ran_out; then
          say "[mpiflow] fault kind=host-oom rank=$rank -- the kernel killed a process of worker $worker for lack of memory"
        fi
        tell "$D/$rank.out" "$mark$event"
        ;;
      *) say "$event" ;;
    esac
  done
}

finish_rank() {
  tell $D/$1.out "${mark}finish"
}

[ "$RDMA" = none ] || check_rdma
echo "export MPIFLOW_RESUME_FROM=$(quoted "${2:+$CHECKPOINTS_FOLDER/$2}")" >> $D/env
if [ -z "${OMP_NUM_THREADS-}" ]; then # Each rank would start a thread for every core of the node.
  threads=$((${CORES:-$(nproc || echo 1)} / SLOTS))
  echo "export OMP_NUM_THREADS=$((threads ? threads : 1))" >> $D/env
fi
readers=
each_rank read_rank
mkfifo $D/events
exec 8<> $D/events
read_events <&8 &
events_reader=$!
: > $D/connected
say ready

while read -r order && [ "$order" = stop ]; do stop_ranks; done
if [ "$order" != finish ]; then
  : > $D/disconnected
  exit 1
fi

tell $D/events finish
wait $events_reader
each_rank finish_rank
wait $readers
: > $D/finished
say finished
