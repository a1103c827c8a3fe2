"""Runs a job once for each combination of some values, a few at a time, and names the best run."""
