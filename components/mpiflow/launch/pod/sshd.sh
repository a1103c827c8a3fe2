# Starts a worker's sshd. SSH sessions do not inherit the container's environment, so each loads it from a file.
if [ "${HOME-}" = /run/mpiflow/home ]; then read -r HOME < /run/mpiflow/image-home; fi
[ -w "${HOME-}" ] || export HOME=/tmp
(umask 077 && unset PWD OLDPWD && export -p > /run/mpiflow/env)

ulimit -l "$(ulimit -H -l)"
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
sshd=$(command -v sshd) || {
  echo "[mpiflow] fault kind=program-missing -- the image has no sshd; install OpenSSH's server in it"
  exit 127
}
exec "$sshd" -D -e -f /run/mpiflow/sshd_config
