"""The one lifecycle of a run, on every backend."""
