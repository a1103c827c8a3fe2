#!/bin/sh
# Fetches the tutorial's model, and its packages for the Python that is given, outside the checkout. Prints their folder.
set -eu
folder=${XDG_CACHE_HOME:-$HOME/.cache}/mpiflow-tutorial
bin=$(dirname "$0")/../../.venvs/kfp/bin
if [ ! -e "$folder/ready" ]; then
    "$bin/mpiflow" stage hf://distilbert/distilgpt2 "$folder/model" --include '/*.safetensors' --include '/*.json' \
        --include /merges.txt >&2
    # Only what that Python lacks, since the index's own torch is several GB.
    "$1" -m pip install --quiet --dry-run --report - transformers accelerate \
        | "$bin/python" -c 'import json, sys
for each in json.load(sys.stdin)["install"]: print("{name}=={version}".format_map(each["metadata"]))' \
        | "$1" -m pip download --quiet --no-deps --dest "$folder/wheels" --requirement /dev/stdin >&2
    touch "$folder/ready"
fi
echo "$folder"
