"""Storing what a run leaves behind: its model, metrics, checkpoints and logs."""
