# The launcher's first process; its arguments are mpirun's. It connects to each worker, runs mpirun, joins every
# worker's lines into its own log, and decides the outcome. Every event reaches it as a line in one FIFO.
. /run/mpiflow/common.sh
HOSTFILE=/etc/mpi/hostfile
RANKS=$((WORKERS * SLOTS))
# How long mpirun gets to end the other ranks after one has failed. Hydra may never do so.
TEARDOWN_SECONDS=15

open_lock
mkfifo $D/notes
exec 8<> $D/notes
if [ -n "$LOG_FILE" ]; then exec 7>> "$LOG_FILE"; else exec 7> /dev/null; fi

ready=0 closed=0 exited=0 succeeded=0
mpirun= code= launched= deadline= failed= terminated= terminated_worker= finishing= first_failure=
trap 'echo term >&8' TERM INT

note() {
  printf '%s\n' "$*" >&8
}

fault() {
  say "[mpiflow] fault kind=$1"
  failed=yes
}

end() {
  say "[mpiflow] end outcome=$1 code=${code:-1}"
  exec 7>&-
  write_outcome "$1"
  [ "$1" = succeeded ]
  exit
}

first_line() {
  { read -r value < "$1"; } 2> /dev/null
  printf %s "${value-}"
}

order_all() {
  for pipe in $D/orders.*; do tell "$pipe" "$1"; done
}

announce_stop() {
  if first_time stopping; then say "[mpiflow] stopping"; fi
}

read_relay() {
  state=unreached
  while IFS= read -r line; do
    case $line in
      "[mpiflow] exit "*) say "$line" && note exit "${line##*code=}" ;;
      "[mpiflow] fault "*) say "$line" && note refused ;;
      ready) state=lost && note ready ;;
      finished) state=finished ;;
      terminated) announce_stop && note terminated "$1" ;;
      *) say "$line" ;;
    esac
  done
  echo $state > $D/state.$1
}

# A worker's name resolves some seconds after it starts, and under some schedulers it starts after the launcher.
connect() {
  limit=$(($(now) + CONNECT_TIMEOUT))
  while :; do
    ssh "$2" "exec /bin/sh $D/relay.sh $1 $(quoted "$checkpoint")" <> $D/orders.$1 2> $D/errors.$1 | read_relay "$1"
    [ "$(first_line $D/state.$1)" = unreached ] && [ "$(now)" -lt $limit ] || break
    grep -q 'Permission denied' $D/errors.$1 && break
    sleep 1
  done
  note closed "$1"
}

say_lines() {
  while IFS= read -r line || [ -n "$line" ]; do say "$line"; done
}

launch() {
  say "[mpiflow] launch"
  sed -n '2,$s/^/[mpiflow] skipped -- /p' "$RESUME_FILE" 2> /dev/null | say_lines
  say "[mpiflow] resume checkpoint=$checkpoint"
  launched=$(now)
  mkfifo $D/mpirun.out
  say_lines < $D/mpirun.out &
  mpirun_reader=$!
  {
    /bin/sh $D/mpirun.sh mpirun $HOSTFILE "$@" < /dev/null > $D/mpirun.out 2>&1 &
    echo $! > $D/mpirun.pid
    wait $!
    note mpirun $?
  } 2> /dev/null &
  mpirun=running
}

# Gives the ranks their grace period. mpirun is not signalled, since it would kill them within seconds.
stop() {
  [ -z "$deadline" ] || return 0
  announce_stop
  deadline=$(($(now) + GRACE_PERIOD))
  order_all stop
}

finish() {
  [ -z "$finishing" ] || return 0
  finishing=$(now)
  if [ "$mpirun" = running ]; then kill -KILL "$(first_line $D/mpirun.pid)" 2> /dev/null; fi
  order_all finish
}

relay_closed() {
  closed=$((closed + 1))
  case $(first_line $D/state.$1) in
    finished) return ;;
    unreached) problem="ssh-failed worker=$1 -- the launcher could not connect to the worker" ;;
    *) problem="worker-lost worker=$1 -- the connection to the worker ended" ;;
  esac
  [ -z "$terminated" ] || return 0
  say_lines < $D/errors.$1
  fault "$problem"
  stop
}

seconds_run() {
  echo $((earlier_seconds + $(now) - ${launched:-$(now)}))
}

check_limits() {
  [ -z "$deadline$finishing" ] || return 0
  if [ -n "$TIMEOUT" ] && [ "$(seconds_run)" -ge "$TIMEOUT" ]; then
    fault "timeout -- the job's timeout ran out"
    stop
  fi
}

ranks_are_over() {
  [ "$mpirun" != ended ] || return 0
  [ -n "$deadline" ] || { [ -n "$first_failure" ] && [ "$(now)" -gt $((first_failure + TEARDOWN_SECONDS)) ]; return; }
  [ -z "$mpirun" ] || [ $exited -ge $RANKS ] || [ "$(now)" -gt "$deadline" ]
}

# In a preemption a worker may get SIGTERM just before the launcher does. Failing then would fail the whole TrainJob.
all_is_over() {
  [ -n "$finishing" ] || return 1
  waited=$(($(now) - finishing))
  if [ -n "$terminated_worker" ] && [ -z "$terminated" ]; then
    [ $waited -ge 15 ]
  elif [ -z "$mpirun" ]; then
    [ $closed -ge $ready ] || [ $waited -ge 5 ]
  else
    [ $closed -ge "$WORKERS" ] || [ $waited -ge 60 ]
  fi
}

# The attempt was preempted just as it ended.
if [ -e "$OUTCOME_FILE" ]; then code=0 && end "$(first_line "$OUTCOME_FILE")"; fi

for program in mpirun ssh; do
  command -v $program > /dev/null || fault "program-missing -- the image has no $program on its PATH"
done
hosts=$(sed 's/ .*//' $HOSTFILE)
listed=$(grep -c " slots=$SLOTS\$" $HOSTFILE)
[ "$listed" = "$WORKERS" ] || fault "wrong-world-size -- the hostfile lists $listed of $WORKERS workers with $SLOTS slots"
[ -z "$failed" ] || end failed

checkpoint=$(first_line "$RESUME_FILE")
earlier_seconds=$(first_line "$SECONDS_FILE")
index=0
for host in $hosts; do
  mkfifo $D/orders.$index
  connect $index "$host" &
  index=$((index + 1))
done
while sleep 1; do note tick; done &

until all_is_over; do
  read -r what value <&8 || continue
  case $what in
    tick) check_limits ;;
    ready) ready=$((ready + 1)) ;;
    refused) failed=yes && stop ;;
    closed) relay_closed "$value" ;;
    mpirun) mpirun=ended code=$value ;;
    exit)
      exited=$((exited + 1))
      if [ "$value" = 0 ]; then succeeded=$((succeeded + 1)); else first_failure=${first_failure:-$(now)}; fi
      ;;
    term) [ -n "$finishing" ] && [ -z "$terminated_worker" ] || { terminated=yes && stop; } ;;
    terminated) [ -n "$finishing" ] || { terminated_worker=${terminated_worker:-$value} && stop; } ;;
  esac
  if [ $ready = "$WORKERS" ] && [ -z "$mpirun$deadline" ]; then launch "$@"; fi
  if ranks_are_over; then finish; fi
done

if [ -n "$terminated" ] && [ -z "$failed" ]; then
  seconds_run > "$SECONDS_FILE"
  exit 143
fi
if [ -n "$terminated_worker" ]; then fault "worker-lost worker=$terminated_worker -- the worker's pod was told to stop"; fi

# Wait briefly for the rest of mpirun's output. An ssh that it left behind may hold the pipe open.
for _ in 1 2 3 4 5 6 7 8 9 10; do
  [ -n "$mpirun" ] && kill -0 "$mpirun_reader" 2> /dev/null && sleep 0.2
done
if [ -z "$failed$deadline" ] && [ "$code" = 0 ]; then
  [ $succeeded != $RANKS ] || end succeeded
  [ $exited = $RANKS ] || fault "wrong-world-size -- mpirun exited 0, but only $exited of $RANKS ranks ran to their end"
fi
end failed
