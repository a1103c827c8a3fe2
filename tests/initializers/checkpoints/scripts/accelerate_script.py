"""Accelerate's automatic checkpoint names, below one project folder."""

import json
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed
from wait import at_step

out, resume = sys.argv[1:]
set_seed(0)
accelerator = Accelerator(cpu=True, project_config=ProjectConfiguration(out, automatic_checkpoint_naming=True))
model = torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.1))
done = 0
if resume:
    accelerator.load_state(resume)
    accelerator.project_configuration.iteration = int(resume.rpartition("_")[2]) + 1
    done = 2 * accelerator.project_configuration.iteration
for step in range(done, 8):
    at_step(step)
    loss = model(torch.full((2, 4), step / 8)).square().mean()
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    if step % 2:
        accelerator.wait_for_everyone()
        accelerator.save_state()
accelerator.wait_for_everyone()
accelerator.save_model(model, out)
accelerator.print(json.dumps({"loss": loss.item()}))
accelerator.end_training()
