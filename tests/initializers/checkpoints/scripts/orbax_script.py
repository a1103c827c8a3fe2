"""An Orbax manager that finds its newest step for itself."""

import json
import sys

import numpy
import orbax.checkpoint as orbax
from wait import at_step

out = sys.argv[1]
state = {"w": numpy.ones(100)}
with orbax.CheckpointManager(out, options=orbax.CheckpointManagerOptions(max_to_keep=2)) as manager:
    done = manager.latest_step() or 0
    if done:
        state = manager.restore(done, args=orbax.args.StandardRestore(state))
    for step in range(done, 8):
        at_step(step)
        state = {"w": state["w"] * 0.9 + step}
        if step % 2:
            manager.save(step + 1, args=orbax.args.StandardSave(state))
            manager.wait_until_finished()
with orbax.StandardCheckpointer() as checkpointer:
    checkpointer.save(f"{out}/final", state)
print(json.dumps({"loss": float(state["w"].mean())}))
