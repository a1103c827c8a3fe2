# What each rank of `mpiflow doctor --probe` runs. $1 is a Python program that measures the link between two ranks,
# and $2, if given, one that runs a kernel on the GPU.
read -r host < /proc/sys/kernel/hostname || host=$(uname -n)
gpus=0 devices=
for gpu in /dev/nvidia[0-9]* /dev/dri/renderD*; do [ -e "$gpu" ] && gpus=$((gpus + 1)); done
# A privileged pod has every device file, so the driver's own count is better.
if listed=$(nvidia-smi -L 2> /dev/null); then gpus=$(printf '%s\n' "$listed" | grep -c '^GPU'); fi
for verbs in /dev/infiniband/uverbs*; do
  [ -e "$verbs" ] || continue
  { read -r name < "/sys/class/infiniband_verbs/${verbs##*/}/ibdev"; } 2> /dev/null || name=${verbs##*/}
  devices=${devices:+$devices,}$name
done
echo "probe host=$host gpus=$gpus rdma=$devices memlock=$(ulimit -l)"

for python in ${2:+python3 python}; do
  $python -c 'import importlib.util as u; exit(not u.find_spec("torch"))' 2> /dev/null || continue
  $python -c "$2" || echo "kernel Python ended with code $?"
  break
done

for python in python3 python; do
  if $python -c 'import mpi4py' 2> /dev/null; then exec $python -c "$1"; fi
done
