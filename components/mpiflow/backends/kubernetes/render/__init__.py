"""From a record to Kubernetes objects. Pure: no client, clock or randomness."""
