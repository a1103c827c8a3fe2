"""Follows runs in one event loop, as Airflow's triggerer does, and prints what it saw as JSON lines.

It is a process of its own, so that its memory is the client's alone: one_loop.py KUBECONFIG NAMESPACE RUN...
Its last line, once the runs have ended or on SIGTERM, is about itself.
"""

import asyncio
import json
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from mpiflow import Client

TICK = 0.01


def say(**facts):
    print(json.dumps(facts), flush=True)


async def follow(client, name):
    run, shown = await asyncio.to_thread(client.get, name), None
    async for update in run.follow_async():
        if shown != (shown := (update.status.phase, update.status.detail)):
            say(run=name, phase=shown[0], detail=shown[1], time=time.time())


async def main(kubeconfig, namespace, *names):
    client, longest = Client.kubernetes(namespace, kubeconfig=kubeconfig), 0
    following = asyncio.gather(*(follow(client, name) for name in names))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, following.cancel)
    while not following.done():
        began = time.perf_counter()
        await asyncio.sleep(TICK)
        longest = max(longest, time.perf_counter() - began - TICK)
    with suppress(asyncio.CancelledError):
        await following
    # getrusage would count the parent's memory from before the exec.
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    say(longest_block=longest, peak_mib=int(peak) / 1024)


asyncio.run(main(*sys.argv[1:]))
