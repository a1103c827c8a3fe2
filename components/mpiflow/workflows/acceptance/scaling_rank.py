"""What each rank of a scaling run does: DDP steps of a transformer on random data, and a bare all-reduce.

It runs in the job's image, on whichever Python 3 that has.
"""

import os
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist

on_gpu = torch.cuda.is_available()
if on_gpu:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
else:
    torch.set_num_threads(1)  # Or one worker would get the cores that several have to share.
device = "cuda" if on_gpu else "cpu"
width, depth, batch, length, reduced_bytes = (1024, 12, 16, 512, 256 << 20) if on_gpu else (128, 2, 8, 64, 16 << 20)
dist.init_process_group("nccl" if on_gpu else "gloo")
ranks = dist.get_world_size()


def median_seconds(work: Any) -> float:
    times = []
    for _ in range(25):
        began = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[5:])


layers = (torch.nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True) for _ in range(depth))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randn(batch, length, width, device=device)
zeros = torch.zeros(reduced_bytes // 4, device=device)


def step() -> None:
    with torch.autocast(device, enabled=on_gpu):
        loss = model(tokens).float().square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


tokens_per_s = ranks * batch * length / median_seconds(step)
bus_mb_s = reduced_bytes * 2 * (ranks - 1) / ranks / median_seconds(lambda: dist.all_reduce(zeros)) / 1e6
print(f"scaling device={device} ranks={ranks} tokens_per_s={tokens_per_s} bus_mb_s={bus_mb_s}")
dist.destroy_process_group()
