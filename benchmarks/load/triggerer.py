"""Runs a real `MPIJobTrigger` for each run, as Airflow's triggerer does: triggerer.py NAMESPACE RUN...

It needs Airflow's environment. It prints a line once every trigger has logged, and on SIGTERM its figures as JSON.
"""

import asyncio
import gc
import json
import logging
import re
import signal
import sys
import time
from importlib import import_module
from pathlib import Path

import airflow.jobs.triggerer_job_runner  # noqa: F401  What a triggerer has loaded decides how long a collection takes.

TICK = 0.01
logged = set()


class Noting(logging.Handler):
    def emit(self, record):
        logged.add(record.getMessage().partition(":")[0])


async def longest_block(done):
    longest = 0
    while not done():
        began = time.perf_counter()
        await asyncio.sleep(TICK)
        longest = max(longest, time.perf_counter() - began - TICK)
    return longest


async def fire(namespace, name):
    kind = import_module("mpiflow.airflow.trigger").MPIJobTrigger  # Airflow imports it on the loop too.
    trigger = kind(connection={"namespace": namespace}, mpi_run=name, waiter="benchmark", lease=600)
    trigger._log = logging.Logger("trigger")
    trigger.log.addHandler(Noting())
    await anext(trigger.run())


async def start(namespace, names, triggers):
    for name in names:
        triggers.append(asyncio.create_task(fire(namespace, name)))
        await asyncio.sleep(0)


async def main(namespace, *names):
    figures, triggers, stop = {}, [], asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    began = time.perf_counter()
    gc.collect()
    figures["collection"] = time.perf_counter() - began
    quiet_until = time.monotonic() + 5
    figures["idle"] = await longest_block(lambda: time.monotonic() > quiet_until)
    figures["start"], _ = await asyncio.gather(
        longest_block(lambda: logged.issuperset(names) or any(task.done() for task in triggers)),
        start(namespace, names, triggers),
    )
    print("following", flush=True)
    figures["follow"] = await longest_block(stop.is_set)
    figures["fired"] = len([task.result() for task in triggers if task.done()])
    figures["peak_mib"] = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    print(json.dumps(figures), flush=True)


asyncio.run(main(*sys.argv[1:]))
