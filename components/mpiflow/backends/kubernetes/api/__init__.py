"""The Kubernetes API: the connection, REST calls, informers and object kinds."""
