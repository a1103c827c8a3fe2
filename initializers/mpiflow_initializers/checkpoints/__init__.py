"""Checkpoints: know when one is complete, publish it, keep the right ones, and resume from the newest good one."""

from mpiflow_initializers.checkpoints.tasks import run_task

__all__ = ["run_task"]
