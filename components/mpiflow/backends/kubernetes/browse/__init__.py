"""What the dashboard shows of a cluster beyond one run: namespaces, queues, and all of their jobs."""
