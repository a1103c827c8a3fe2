"""Finding out whether quiet ranks work or hang, and where.

On a worker, sampling.py looks at each rank through counters.py, stacks.py and calls.py. In the launcher, watch.py asks
for samples, verdict.py judges them, and report.py puts them into words.
"""
