"""Checks of the cluster before a job starts. They serve both submit and `mpiflow doctor`."""
