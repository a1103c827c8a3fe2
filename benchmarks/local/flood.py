"""Many ranks that each print 1,000 lines a second, under `mpiflow run` and under bare mpirun. Both print to a file."""

import re
import statistics
import subprocess
import time
from collections import defaultdict

import ways
from tables import row, table, verdict

RATE = 1000
PRINTING = f"""
import os, pathlib, sys, time
folder, seconds = pathlib.Path(sys.argv[1]), int(sys.argv[2])
rank, size = (int(os.environ["OMPI_COMM_WORLD_" + name]) for name in ("RANK", "SIZE"))
(result := folder / str(rank)).touch()
while len(os.listdir(folder)) < size:
    time.sleep(0.1)
began = time.monotonic()
for line in range(seconds * {RATE}):
    os.write(1, b"flood %4d %8d %s\\n" % (rank, line, b"x" * 59))
    if line % 10 == 9:
        time.sleep(0.01)
result.write_text(str(time.monotonic() - began))
"""
"""A step is 10 ms of waiting, as for a GPU, and ten lines of 80 bytes. Time that a line costs is never made up."""


def measure(options):
    results = {ways.mpiflow: [], ways.bare: []}
    for turn in range(options.repeat):
        for way in list(results)[:: -1 if turn % 2 else 1]:
            results[way].append(_once(way, options))
    (rank, whole, complete), (their_rank, their_whole, their_complete) = (
        zip(*each, strict=True) for each in results.values()
    )
    median = statistics.median
    caption = f"{options.ranks} ranks print {options.seconds * RATE:,} lines each, median of {options.repeat}:"
    table(caption, "Figure", "mpiflow", "Bare mpirun", "Target")
    target = verdict(median(rank) <= 1.03 * median(their_rank), "1.03 times")
    row("Seconds for the slowest rank", f"{median(rank):.2f}", f"{median(their_rank):.2f}", target)
    row("Seconds for the whole command", f"{median(whole):.2f}", f"{median(their_whole):.2f}", "")
    answers = ("Yes" if all(each) else "No" for each in (complete, their_complete))
    row("The saved log has every line, whole and in order", *answers, verdict(all(complete), "Yes"))


def _once(way, options):
    with ways.scratch() as folder:
        (times := folder / "times").mkdir()
        program = [str(ways.BIN / "python"), "-c", PRINTING, str(times), str(options.seconds)]
        command, env = way(folder, program, options.ranks)
        with (log := folder / "output").open("w") as output:
            began = time.perf_counter()
            subprocess.run(command, env=env, check=True, stdout=output, stderr=output)
            whole = time.perf_counter() - began
        if way is ways.mpiflow:
            [log] = folder.glob("workspace/runs/*/logs/attempt-1.log")
        saved = defaultdict(list)
        for rank, line in re.findall(rb"flood +(\d+) +(\d+) x{59}\n", log.read_bytes()):
            saved[int(rank)].append(int(line))
        complete = saved == {key: list(range(options.seconds * RATE)) for key in range(options.ranks)}
        return max(float(file.read_text()) for file in times.iterdir()), whole, complete
