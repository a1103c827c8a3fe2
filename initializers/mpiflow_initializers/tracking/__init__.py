"""Keeps a run's MLflow run up to date, from the files that the run leaves in its workspace."""
