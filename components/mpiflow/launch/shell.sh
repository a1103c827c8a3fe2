# Sourced by a job's shell command. The checks that fail_fast.py adds to it call these functions.
# Bash sets $_ to a command's last word, so a caller passes "$_" last.

# On SIGTERM, wait for the programs to save and exit, since the shell's exit counts as the rank's.
trap 'wait; exit 143' TERM

mpiflow_jobs=
mpiflow_failures=${MPIFLOW_SHELL%/*}/$$.failed

# mpiflow_note PIPELINE CODE: records a failure in a subshell, for the parent shell to act on.
# SIGPIPE (141) is not a failure: the reader, such as head, closed the pipe.
mpiflow_note() {
  case $2 in 0 | 141) return 0 ;; esac
  echo "$2" >"$mpiflow_failures.$1" || [ -e "$mpiflow_failures.$1" ] || kill $$
}

# mpiflow_status PIPELINE: returns the code that was recorded for it, else that of the last command.
mpiflow_status() {
  mpiflow_code=$?
  if [ -e "$mpiflow_failures.$1" ]; then
    read -r mpiflow_code <"$mpiflow_failures.$1" || mpiflow_code=1
    command -p rm -f "$mpiflow_failures.$1"
  fi
  return "$mpiflow_code"
}

# mpiflow_check PIPELINE LINE: the same, and a failure is logged.
mpiflow_check() {
  mpiflow_status "$1" && return
  echo "[mpiflow] failed rank=${RANK-} -- line $2 of the command ended with code $mpiflow_code, so the rest is not run." \
    'If that line may fail, end it with `|| true`.' >>"${MPIFLOW_SHELL%/*}/events"
  return "$mpiflow_code"
}

# mpiflow_wait PIPELINE HARMLESS [JOB...]: waits, and records any code but HARMLESS. A bare wait would return 0.
mpiflow_wait() {
  mpiflow_waiting=$1 mpiflow_harmless=$2
  shift 2
  if [ $# = 0 ]; then
    eval "set -- $mpiflow_jobs"
    mpiflow_jobs=
    for mpiflow_job; do mpiflow_wait "$mpiflow_waiting" "$mpiflow_harmless" "$mpiflow_job" || :; done
    wait
    return
  fi
  mpiflow_ended=0
  wait "$@" || mpiflow_ended=$?
  for mpiflow_done; do
    case "$mpiflow_jobs " in
      *" $mpiflow_done "*) mpiflow_jobs=$(echo "$mpiflow_jobs " | command -p sed "s/ $mpiflow_done / /") ;;
    esac
  done
  [ "$mpiflow_ended" = "$mpiflow_harmless" ] || mpiflow_note "$mpiflow_waiting" "$mpiflow_ended"
  return "$mpiflow_ended"
}

# mpiflow_meet: waits until all of this worker's ranks have come as far. The agent clears these files before each start.
mpiflow_meet() {
  mpiflow_meetings=$((${mpiflow_meetings:-0} + 1)) mpiflow_peer=0
  true >"${MPIFLOW_SHELL%/*}/$LOCAL_RANK.met.$mpiflow_meetings" || exit
  while [ "$mpiflow_peer" -lt "$LOCAL_WORLD_SIZE" ]; do
    if [ -e "${MPIFLOW_SHELL%/*}/$mpiflow_peer.met.$mpiflow_meetings" ]; then
      mpiflow_peer=$((mpiflow_peer + 1))
    else
      command -p sleep 0.2 2>/dev/null || command -p sleep 1
    fi
  done
}

# mpiflow_first: meets, and is true for a worker's first rank. A translated launch line's other steps run behind it.
mpiflow_first() {
  mpiflow_meet
  [ "$LOCAL_RANK" = 0 ]
}
