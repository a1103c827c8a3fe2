"""From Kubernetes objects to an observation of an attempt or a task."""
