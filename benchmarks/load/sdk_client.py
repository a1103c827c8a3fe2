"""Waits for a job with the Kubeflow SDK, in its own environment: sdk_client.py KUBECONFIG NAMESPACE TRAINJOB"""

import sys

from kubeflow.trainer import KubernetesBackendConfig, TrainerClient

kubeconfig, namespace, name = sys.argv[1:]
TrainerClient(KubernetesBackendConfig(config_file=kubeconfig, namespace=namespace)).wait_for_job_status(name)
