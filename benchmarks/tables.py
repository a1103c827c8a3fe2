"""What the benchmarks print: Markdown tables, under a line about the machine."""

import math
import os
import platform


def machine():
    cores = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{cores}, load {os.getloadavg()[0]:.1f} at the start")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def table(caption, *columns):
    print(f"\n{caption}\n")
    row(*columns)
    print(f"|{'---|' * len(columns)}")


def percentile(values, share):
    return sorted(values)[math.ceil(len(values) * share) - 1]


def verdict(met, target):
    return target if met else f"{target}, **missed**"
