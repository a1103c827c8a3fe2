"""Staging and checkpoint handling that runs next to the data. Knows no Kubernetes and no orchestrator."""
