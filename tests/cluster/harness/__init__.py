"""A one-node Kubernetes cluster with the real controllers, in namespaces of its own. See docs/testing.md."""
