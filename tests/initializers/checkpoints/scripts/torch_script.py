"""`torch.save` over one name, with a copy of the best and a side file for each epoch."""

import json
import shutil
import sys
from pathlib import Path

import torch
from wait import at_step

out, resume = Path(sys.argv[1]), sys.argv[2]
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer, done = torch.optim.Adam(model.parameters(), lr=0.1), 0
if resume:
    state = torch.load(resume)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["epoch"]
for step in range(done, 8):
    at_step(step)
    optimizer.zero_grad()
    (loss := model(torch.full((2, 4), step / 8)).square().mean()).backward()
    optimizer.step()
    if step % 2:
        state = {"epoch": step + 1, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, out / "checkpoint.pth.tar")
        (out / f"eval_step_{step + 1}.json").write_text(json.dumps({"loss": loss.item()}))
    if step == 1:
        shutil.copy(out / "checkpoint.pth.tar", out / "model_best.pth.tar")
torch.save(model.state_dict(), out / "model.pt")
(out / "metrics.json").write_text(json.dumps({"loss": loss.item()}))
