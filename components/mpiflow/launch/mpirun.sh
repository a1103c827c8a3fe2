# mpirun.sh MPIRUN HOSTFILE ARGUMENT...: becomes mpirun, with the flags that its MPI needs. HOSTFILE is empty on one host.
# Ranks are not pinned unless the arguments ask for it: each would get one core, and its data loaders with it.
mpiflow_mpirun=$1 mpiflow_hosts=$2
shift 2

case $("$mpiflow_mpirun" --version 2>&1) in
  *"Intel(R) MPI"*) export I_MPI_PIN="${I_MPI_PIN-off}" && set -- -genv I_MPI_PIN "$I_MPI_PIN" "$@" ;;
  *HYDRA*) ;;
  *)
    case " $* " in *"-bind-to"[\ =]* | *:[Pp][Ee]=*) ;; *) set -- --bind-to none "$@" ;; esac
    exec "$mpiflow_mpirun" ${mpiflow_hosts:+--hostfile "$mpiflow_hosts"} "$@"
    ;;
esac

# Intel MPI and MPICH start ranks through Hydra, and Trainer writes its hostfile for Open MPI.
if [ -n "$mpiflow_hosts" ]; then
  sed 's/ slots=/:/' "$mpiflow_hosts" > /run/mpiflow/machines
  # Hydra's proxies call back to the launcher, whose name they cannot resolve. They would also hand the launcher's
  # environment to the ranks, which have their worker's.
  read -r mpiflow_name < /proc/sys/kernel/hostname
  mpiflow_address=$(sed -n "/[[:space:]]$mpiflow_name\([.[:space:]]\|\$\)/{s/[[:space:]].*//p;q;}" /etc/hosts)
  set -- -machinefile /run/mpiflow/machines -localhost "${mpiflow_address:-$mpiflow_name}" -genvnone "$@"
fi
exec "$mpiflow_mpirun" "$@"
