#!/bin/sh
# rank.sh [RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE]: what mpirun starts as each rank, or the agent, with arguments.
# It runs the job's command, and reports its start and end in the file `events`.
# Variables here start with mpiflow_, so that none overwrites one from the rank's environment.
mpiflow_folder=${0%/*}

# The worker's environment overrides the launcher's, except for settings that come from mpirun's flags.
if [ -f "$mpiflow_folder/env" ]; then
  mpiflow_settings=$(command -p env | command -p sed -nE 's/^(OMPI_MCA_[A-Za-z0-9_]*|UCX_TLS)=.*/\1/p')
  for mpiflow_name in $mpiflow_settings; do eval "mpiflow_given_$mpiflow_name=\${$mpiflow_name-}"; done
  . "$mpiflow_folder/env"
  # ^sm is mpirun.sh's default for MPICH. It is added to the worker's exclusions, and a list of transports replaces it.
  case ${mpiflow_given_UCX_TLS-}:${UCX_TLS-} in
    "^sm:^sm") ;;
    "^sm:^"*) mpiflow_given_UCX_TLS=$UCX_TLS,sm ;;
    "^sm:"*) mpiflow_given_UCX_TLS=$UCX_TLS ;;
  esac
  for mpiflow_name in $mpiflow_settings; do eval "export $mpiflow_name=\"\$mpiflow_given_$mpiflow_name\""; done
fi
if [ -f "$mpiflow_folder/start.env" ]; then . "$mpiflow_folder/start.env"; fi

export RANK="${1:-${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}}"
export WORLD_SIZE="${2:-${OMPI_COMM_WORLD_SIZE:-${PMI_SIZE:-1}}}"
export LOCAL_RANK="${3:-${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-0}}}"
export LOCAL_WORLD_SIZE="${4:-${OMPI_COMM_WORLD_LOCAL_SIZE:-${MPI_LOCALNRANKS:-1}}}"
export MPIFLOW_PLACE="$RANK $WORLD_SIZE $LOCAL_RANK" # A script or a launcher may change the others.

mpiflow_event() { printf '[mpiflow] %s\n' "$1" >>"$mpiflow_folder/events"; }

if [ -r /proc/sys/kernel/hostname ]; then
  read -r mpiflow_host </proc/sys/kernel/hostname
else
  mpiflow_host=$(command -p uname -n)
fi
if [ ! -p "$mpiflow_folder/$RANK.out" ]; then
  mpiflow_event "fault kind=wrong-world-size rank=$RANK -- rank $RANK of $WORLD_SIZE was started on $mpiflow_host, which does not expect it"
  exit 1
fi
mpiflow_event "start rank=$RANK size=$WORLD_SIZE host=$mpiflow_host"
exec </dev/null >"$mpiflow_folder/$RANK.out" 2>&1

# The command runs in the foreground, since sh makes a background command ignore SIGINT. The trap lets this script
# outlive a SIGTERM to the process group.
trap : TERM
mpiflow_start='
  echo $$ >"$0/$RANK.pid"
  if [ -e "$0/stopping" ]; then exit 143; fi
  if [ -n "${MPIFLOW_CODE:-}" ]; then cd "$MPIFLOW_CODE" || exit; fi
  . "$0/command.sh"
  if ! command -v -- "$1" >/dev/null; then
    printf "[mpiflow] fault kind=program-missing rank=%s -- %s: command not found\n" "$RANK" "$1" >>"$0/events"
    exit 127
  fi
  export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}" PYTHONFAULTHANDLER="${PYTHONFAULTHANDLER-1}"
  export PYTHONPATH="$0${PYTHONPATH+:$PYTHONPATH}"
  exec "$@"
'
/bin/sh -c "$mpiflow_start" "$mpiflow_folder" # Bash quotes this line when a signal kills it.
mpiflow_code=$?
mpiflow_event "exit rank=$RANK code=$mpiflow_code"
exec 2>/dev/null # From here on, sh's messages about killed processes are not about the command.

# mpirun kills every rank as soon as one fails, so wait until the others have had time to save.
while [ -e "$mpiflow_folder/stopping" ]; do command -p sleep 1; done
exit "$mpiflow_code"
