# The init container of every training pod: it lets SSH work for any UID, and writes the files given as NAME TEXT pairs.
# A long file comes as several pairs in a row.
set -eu
PATH=$PATH:/usr/bin:/bin
mkdir -p /run/mpiflow/home/.ssh
cd /run/mpiflow
last=
while [ $# -gt 0 ]; do
  [ "$1" = "$last" ] || : > "$1"
  printf %s "$2" >> "$1"
  last=$1
  shift 2
done

# This is mounted over /etc/passwd. SSH finds its settings through it, and needs a real shell there.
echo "mpiflow:x:$(id -u):$(id -g)::/run/mpiflow/home:/bin/sh" | cat - /etc/passwd > passwd
printf %s "${HOME-}" > image-home

cat > sshd_config <<END
Port 2222
HostKey /run/mpiflow-ssh/id_rsa
AuthorizedKeysFile /run/mpiflow-ssh/authorized_keys
AuthenticationMethods publickey
StrictModes no
UsePAM no
DisableForwarding yes
ClientAliveInterval 15
ClientAliveCountMax 8
LogLevel INFO
PidFile /run/mpiflow/sshd.pid
ForceCommand . /run/mpiflow/env; eval "\$SSH_ORIGINAL_COMMAND"
END

# Open MPI 5 cuts the domain off the names in the hostfile, and the short names do not resolve.
domain=$(sed -n 's/^[^#]*[[:space:]][^.[:space:]]*\.\([^[:space:]]*\.svc\.[^[:space:]]*\).*/\1/p' /etc/hosts | sed 1q)
cat > home/.ssh/config <<END
Port 2222
IdentityFile /run/mpiflow-ssh/id_rsa
BatchMode yes
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
ConnectTimeout 30
ServerAliveInterval 15
ServerAliveCountMax 8
LogLevel ERROR
Host * !*.*
  HostName %h${domain:+.$domain}
END
chmod 600 home/.ssh/config
