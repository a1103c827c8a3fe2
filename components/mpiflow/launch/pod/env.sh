# Saves the container's environment for the ranks, which SSH sessions do not inherit.
if [ "${HOME-}" = /run/mpiflow/home ]; then read -r HOME < /run/mpiflow/image-home; fi
[ -w "${HOME-}" ] || export HOME=/tmp
[ -e /run/mpiflow/env ] || (umask 077 && unset PWD OLDPWD && export -p > /run/mpiflow/env)

ulimit -l "$(ulimit -H -l)"
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
