"""The Kubeflow SDK's own waiter, in an environment of its own: sdk_waiter.py KUBECONFIG NAMESPACE TRAINJOB"""

import sys

from kubeflow.trainer import KubernetesBackendConfig, TrainerClient

kubeconfig, namespace, name = sys.argv[1:]
TrainerClient(KubernetesBackendConfig(config_file=kubeconfig, namespace=namespace)).wait_for_job_status(name)
