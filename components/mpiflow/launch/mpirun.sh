# mpirun.sh MPIRUN HOSTFILE ARGUMENT...: execs mpirun with the flags that its MPI needs. HOSTFILE is empty on one host.
# Ranks are not pinned unless the arguments ask for it: each would get one core, and its data loaders with it.
mpiflow_mpirun=$1 mpiflow_hosts=$2
shift 2

# The interface that has the pod's address: the one with the narrowest route to it. The kernel lists them in reversed hex.
mpiflow_interface() {
  IFS=. read -r a b c d <<END
$MPIFLOW_POD_IP
END
  best=-1
  { read -r _ && while read -r name destination _ _ _ _ _ mask _; do
    if [ $(((d << 24 | c << 16 | b << 8 | a) & 0x$mask)) = $((0x$destination)) ] && [ $((0x$mask)) -gt $best ]; then
      best=$((0x$mask)) found=$name
    fi
  done; } < /proc/net/route
  echo "$found"
}

case $("$mpiflow_mpirun" --version 2>&1) in
  *"Intel(R) MPI"*)
    export I_MPI_PIN="${I_MPI_PIN-off}"
    set -- -genv I_MPI_PIN "$I_MPI_PIN" "$@"
    ;;
  *HYDRA*)
    # A pod's ranks may not read each other's memory, and UCX would try to share memory between two pods on
    # one machine. MPICH has shared memory of its own.
    if [ -n "$mpiflow_hosts" ]; then
      set -- -genv MPIR_CVAR_CH4_CMA_ENABLE 0 -genv UCX_TLS ^sm "$@"
    fi
    ;;
  *)
    case " $* " in *"-bind-to"[\ =]* | *:[Pp][Ee]=*) ;; *) set -- --bind-to none "$@" ;; esac
    # Open MPI 5 names its session folders by PID, and does not start where a killed daemon has left one.
    if [ -n "$mpiflow_hosts" ] && read -r mpiflow_start < /proc/sys/kernel/random/uuid; then
      export PRTE_MCA_prte_tmpdir_base="${PRTE_MCA_prte_tmpdir_base:-${TMPDIR:-/tmp}/mpi-$mpiflow_start}"
    fi
    exec "$mpiflow_mpirun" ${mpiflow_hosts:+--hostfile "$mpiflow_hosts"} "$@"
    ;;
esac

# Intel MPI and MPICH start ranks through Hydra, and Trainer writes its hostfile for Open MPI.
if [ -n "$mpiflow_hosts" ]; then
  sed 's/ slots=/:/' "$mpiflow_hosts" > /run/mpiflow/machines
  # Hydra would hand the launcher's environment to the ranks, which have their worker's.
  set -- -machinefile /run/mpiflow/machines -genvnone "$@"
  # Its proxies call back to the launcher, whose name they cannot resolve. This gives them its address.
  case " $* ${HYDRA_IFACE:+-iface }${I_MPI_HYDRA_IFACE:+-iface }" in
    *"-iface "*) ;;
    *) set -- -iface "$(mpiflow_interface)" "$@" ;;
  esac
fi
exec "$mpiflow_mpirun" "$@"
