"""Prints the numbers in a model's folder, as its own library loads them."""

import sys
from pathlib import Path

folder = Path(sys.argv[1])
if (folder / "_CHECKPOINT_METADATA").exists():
    import orbax.checkpoint as orbax

    weights = orbax.StandardCheckpointer().restore(folder)
else:
    import torch
    from safetensors.torch import load_file

    [file] = (path for path in folder.iterdir() if path.stem in ("model", "final"))
    weights = load_file(file) if file.suffix == ".safetensors" else torch.load(file, weights_only=False)
print({name: value.tolist() for name, value in sorted(weights.get("state_dict", weights).items())})
