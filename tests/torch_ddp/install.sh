#!/bin/sh
# Installs PyTorch for the CPU, with no MPI, outside the checkout, and prints its Python's path. Needs micromamba.
set -eu
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/mpiflow-ddp
if [ ! -x "$prefix/bin/python" ]; then
    micromamba create -y -q -p "$prefix" -c conda-forge python=3.12 pip 'pytorch=*=cpu_generic*' nomkl >&2
fi
echo "$prefix/bin/python"
