# Runs a user's command, or a shell, beside the ranks. $0 is the ranks' folder, and the arguments are the command.
# exec_command.py puts the worker's values before this.
if [ -f "$0/env" ]; then . "$0/env"; fi
if [ -f "$0/start.env" ]; then . "$0/start.env"; fi
if [ -n "${MPIFLOW_CODE:-}" ]; then cd "$MPIFLOW_CODE" || exit; fi

# In a function, so that the job's command does not replace the arguments.
mpiflow_job_env() { . "$0/command.sh"; }
if [ -f "$0/command.sh" ]; then mpiflow_job_env; fi
unset MPIFLOW_SHELL MPIFLOW_ATTEMPT

if [ $# = 0 ]; then set -- "$(command -v bash || echo /bin/sh)"; fi
if ! command -v -- "$1" >/dev/null; then
  case $1 in
    *" "*) mpiflow_advice="Give each word by itself, or a script after \`sh -c\`." ;;
    *) mpiflow_advice="The ranks' PATH is $PATH" ;;
  esac
  printf 'mpiflow: %s: command not found. %s\n' "$1" "$mpiflow_advice" >&2
  exit 127
fi
exec "$@"
