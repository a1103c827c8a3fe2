#!/bin/sh
# Installs the training libraries for the CPU (about 3 GB, outside the checkout) and prints their Python's path.
# Needs micromamba.
set -eu
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/mpiflow-torch
if [ ! -x "$prefix/bin/python" ]; then
    micromamba create -y -q -p "$prefix" -c conda-forge python=3.12 pip pytorch-cpu transformers accelerate lightning >&2
fi
"$prefix/bin/python" -m pip install -q deepspeed ninja orbax-checkpoint >&2
echo "$prefix/bin/python"
