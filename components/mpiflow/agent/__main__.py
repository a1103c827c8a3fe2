"""In a pod: `agent launcher`, `agent worker`, or `agent stacks`, which asks the running launcher."""

import asyncio
import json
import os
import sys

from mpiflow.agent import control, processes
from mpiflow.agent.pod import launcher, layout
from mpiflow.agent.pod.worker import PodWorker
from mpiflow.agent.settings import Settings


async def main(role: str) -> None:
    settings = Settings.read(layout.FOLDER)
    processes.adopt_orphans()
    if role == "launcher":
        processes.allow_files(settings.workers)
    code = await (launcher.run(settings) if role == "launcher" else PodWorker(settings).run())
    os._exit(code)  # A thread may be stuck on a volume.


if __name__ == "__main__":
    if sys.argv[1] == "stacks":
        print(json.dumps(control.ask(layout.FOLDER, "stacks")))
    else:
        asyncio.run(main(sys.argv[1]))
