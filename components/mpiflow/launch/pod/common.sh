# Functions shared by the launcher, the workers and the relays. settings.sh holds the attempt's values, in capitals.
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
D=/run/mpiflow
. $D/settings.sh
umask 002

# Opens descriptor 9 as the lock that `say` takes: a pipe that holds one token.
open_lock() {
  mkfifo $D/lock && exec 9<> $D/lock && echo >&9
}

# Prints a line of any length without another process's line in the middle of it, and copies it to descriptor 7.
say() {
  until read -r _ <&9; do :; done
  printf '%s\n' "$1" 2> /dev/null
  printf '%s\n' "$1" 2> /dev/null >&7
  echo >&9
}

# Writes a line to a FIFO without waiting for a reader.
tell() {
  printf '%s\n' "$2" 1<> "$1"
}

quoted() {
  printf "'%s'" "$(printf '%s\n' "$1" | sed "s/'/'\\\\''/g")"
}

now() {
  date +%s
}

# Tells the uploader that the attempt is over. An existing outcome is not overwritten.
write_outcome() {
  draft=$OUTCOME_FILE.${JOB_COMPLETION_INDEX-}.$1
  [ -e "$OUTCOME_FILE" ] || { echo "$1" > "$draft" && mv "$draft" "$OUTCOME_FILE"; }
}

# Creates a file atomically, and succeeds only in the process that created it.
first_time() {
  (set -C && : > "$D/$1") 2> /dev/null
}

# Ranks get SIGTERM once, whether the pod or the launcher is the first to ask.
stop_ranks() {
  first_time stopping || return 0
  for pid_file in $D/[0-9]*.pid; do
    read -r pid < "$pid_file" || continue
    # A shell does not forward signals to its children, so signal the script's process group.
    if [ -e $D/shell.sh ] && read -r stat < "/proc/$pid/stat"; then
      pid=-$(set -- ${stat##*") "} && echo "$3")
    fi
    kill -TERM "$pid"
  done 2> /dev/null
}
