# mpirun.sh MPIRUN HOSTFILE ARGUMENT...: becomes mpirun, with the flags that its MPI needs. HOSTFILE is empty on one host.
# Ranks are not pinned unless the arguments ask for it: each would get one core, and its data loaders with it.
mpiflow_mpirun=$1 mpiflow_hosts=$2
shift 2

case $("$mpiflow_mpirun" --version 2>&1) in
  *"Intel(R) MPI"*)
    export I_MPI_PIN="${I_MPI_PIN-off}"
    set -- -genv I_MPI_PIN "$I_MPI_PIN" "$@"
    # Hydra's proxies call back to the launcher, whose name they cannot resolve. This gives them its address.
    if [ -n "$mpiflow_hosts" ]; then export I_MPI_HYDRA_IFACE="${I_MPI_HYDRA_IFACE-eth0}"; fi
    ;;
  *HYDRA*)
    # As above. A pod's ranks may not read each other's memory, and UCX would try to share memory between two pods on
    # one machine. MPICH has shared memory of its own.
    if [ -n "$mpiflow_hosts" ]; then
      set -- -iface eth0 -genv MPIR_CVAR_CH4_CMA_ENABLE 0 -genv UCX_TLS ^sm "$@"
    fi
    ;;
  *)
    case " $* " in *"-bind-to"[\ =]* | *:[Pp][Ee]=*) ;; *) set -- --bind-to none "$@" ;; esac
    exec "$mpiflow_mpirun" ${mpiflow_hosts:+--hostfile "$mpiflow_hosts"} "$@"
    ;;
esac

# Intel MPI and MPICH start ranks through Hydra, and Trainer writes its hostfile for Open MPI.
if [ -n "$mpiflow_hosts" ]; then
  sed 's/ slots=/:/' "$mpiflow_hosts" > /run/mpiflow/machines
  # Hydra would hand the launcher's environment to the ranks, which have their worker's.
  set -- -machinefile /run/mpiflow/machines -genvnone "$@"
fi
exec "$mpiflow_mpirun" "$@"
