"""Local jobs under mpiflow, beside bare mpirun. Prints Markdown. See docs/benchmarks.md."""

import argparse
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "tests")]

import flood  # noqa: E402
import overhead  # noqa: E402
import restart  # noqa: E402
import startup  # noqa: E402
from tables import machine  # noqa: E402

CASES = {"overhead": overhead, "restart": restart, "flood": flood, "startup": startup}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--repeat", type=int, default=3, help="turns; the median is shown")
    parser.add_argument("--steps", type=int, default=160, help="of 250 MiB hashed, for overhead; a multiple of 4")
    parser.add_argument("--ranks", type=int, default=64, help="for flood")
    parser.add_argument("--seconds", type=int, default=10, help="of printing, for flood")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}; choose from {', '.join(CASES)}")
    machine()
    for name in options.cases or CASES:
        CASES[name].measure(options)


main()
