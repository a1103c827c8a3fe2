# Starts a worker's sshd.
. /run/mpiflow/env.sh
sshd=$(command -v sshd) || {
  echo "[mpiflow] fault kind=program-missing -- the image has no sshd; install OpenSSH's server in it"
  exit 127
}
exec "$sshd" -D -e -f /run/mpiflow/sshd_config
