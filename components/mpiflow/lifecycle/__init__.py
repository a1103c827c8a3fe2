"""A run's lifecycle, the same on every backend: `submission` stores its record, and `reconcile` takes it to its end."""
