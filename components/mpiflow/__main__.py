"""`python -m mpiflow` is the command line."""

from mpiflow.cli import main

main()
