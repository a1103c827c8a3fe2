"""Frozen data that survives JSON: a run's record, its status, and the result of a check."""
