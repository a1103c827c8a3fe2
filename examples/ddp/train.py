"""An ordinary DDP script, as torchrun would start it: train.py CHECKPOINTS OUTPUT RESUME STEPS PAUSE."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn

checkpoints, output, resume, steps, pause = sys.argv[1:]
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
parts, done = {"model": model, "optimizer": optimizer, "schedule": schedule}, 0
if resume:
    state = torch.load(resume)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    done = state["step"]
parallel = nn.parallel.DistributedDataParallel(model)

for step in range(done + 1, int(steps) + 1):
    torch.manual_seed(step * dist.get_world_size() + rank)
    batch = torch.randn(64, 32)
    loss = nn.functional.mse_loss(parallel(batch), batch.sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    time.sleep(float(pause))
    if rank == 0 and step % 25 == 0:
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save(state | {"step": step}, f"{checkpoints}/step-{step}.pt")
    if rank == 0:
        print(f"step {step} loss {loss.item():.4f}")

if rank == 0:
    torch.save(model.state_dict(), f"{output}/model.pt")
dist.destroy_process_group()
