"""Restoring saves to the volume, and choosing the one to resume from."""
