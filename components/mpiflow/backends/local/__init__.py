"""Runs on this machine: records in folders, and ranks under a real mpirun."""
