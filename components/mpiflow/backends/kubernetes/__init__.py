"""Runs as TrainJobs on Kubeflow Trainer v2, with all of their state in the cluster."""
