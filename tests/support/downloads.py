"""A script that leaves two checkpoints and a model, and a way to compare folders."""

from mpiflow_initializers import manifest

TRAIN = """
cd "$MPIFLOW_CHECKPOINTS"
for step in 1 2; do mkdir step-$step; echo step $step > step-$step/state.bin; touch step-$step/_SUCCESS; done
cd "$MPIFLOW_OUTPUT"; mkdir bin; echo true > bin/serve; chmod +x bin/serve; touch "empty é"
head -c "${SIZE:-600000}" /dev/urandom > weights.bin
echo '{"step": 2, "loss": 0.5}'
"""


def content(folder):
    return {path: (folder / path).read_bytes() for path in manifest.paths_in(folder)}
