"""Translates a launcher's line, such as `torchrun --nproc_per_node 8 train.py`, into a job's fields.

translate.py is the entry point. To add a launcher, name its programs in programs.py, write a `read(line)` in a file of
its own, list that in translate.py, and add it to docs/launchers.md.
"""
