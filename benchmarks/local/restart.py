"""From SIGKILL of a rank until 8 ranks run again. The peer starts mpirun again at once, and chooses no checkpoint."""

import signal
import statistics
import subprocess
import time

import ways
from ranks import Ranks
from tables import row, table, verdict

RANKS = 8
IN_A_LOOP = "trap 'kill $!; wait; exit' INT; while :; do \"$@\" & wait $!; done"


def measure(options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Children of a background job would ignore it.
    ours, theirs = (_seconds(way, options.repeat) for way in (_with_mpiflow, _in_a_loop))
    caption = f"Seconds from SIGKILL of a rank until all {RANKS} run again, median of {options.repeat}:"
    table(caption, "mpiflow", "Bare mpirun in a shell's loop", "Target")
    row(f"{ours:.2f}", f"{theirs:.2f}", verdict(ours < 2, "Under 2"))


def _with_mpiflow(folder, command):
    return ways.mpiflow(folder, command, RANKS, max_restarts=100)


def _in_a_loop(folder, command):
    mpirun, env = ways.bare(folder, command, RANKS)
    return ["sh", "-c", IN_A_LOOP, "sh", *mpirun], env


def _seconds(way, repeat):
    ranks, times = Ranks(RANKS), []
    with ways.scratch() as folder:
        command, env = way(folder, ["sh", "-c", ranks.script])
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                ranks.wait()
                for _ in range(repeat):
                    time.sleep(3)
                    times.append(ranks.seconds_after_a_kill())
            finally:
                process.send_signal(signal.SIGINT)
    return statistics.median(times)
