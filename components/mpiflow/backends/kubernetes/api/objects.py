"""The kinds of Kubernetes object that mpiflow handles, and accessors for their common fields."""

from datetime import datetime
from typing import NamedTuple

from mpiflow.job.patches import Object as Object
from mpiflow.job.patches import dig as dig


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def type_meta(self) -> Object:
        return {"apiVersion": self.api_version, "kind": self.name}

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"


RUN_LABEL = "mpiflow.dev/run"

CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVENT = Kind("v1", "Event", "events")
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges")
NAMESPACE = Kind("v1", "Namespace", "namespaces", False)
NODE = Kind("v1", "Node", "nodes", False)
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
POD = Kind("v1", "Pod", "pods")
JOB = Kind("batch/v1", "Job", "jobs")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False)
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
TRAINING_RUN = Kind("mpiflow.dev/v1alpha1", "TrainingRun", "trainingruns")
RUN_LOG = Kind("mpiflow.dev/v1alpha1", "TrainingRunLog", "trainingrunlogs")
TRAINING_USAGE = Kind("mpiflow.dev/v1alpha1", "TrainingUsage", "trainingusages")
CODE_UPLOAD = Kind("mpiflow.dev/v1alpha1", "CodeUpload", "codeuploads")
TRAIN_JOB = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")
RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes")
CLUSTER_RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", False)
MPI_JOB = Kind("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
WORKLOAD = Kind("kueue.x-k8s.io/v1beta2", "Workload", "workloads")
WORKLOAD_V1BETA1 = Kind("kueue.x-k8s.io/v1beta1", "Workload", "workloads")
"""Kueue 0.14, which Trainer 2.0 needs and Red Hat build of Kueue 1.2 ships, serves no later version."""
VOLCANO_QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", "queues", False)
NETWORK = Kind("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions")
CLAIM_TEMPLATE = Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
RULES_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews", False)
SELF_REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def uid_of(item: Object) -> str:
    return str(item["metadata"]["uid"])


def version_of(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])


def label(item: Object, key: str) -> str | None:
    value: str | None = dig(item, "metadata", "labels", key)
    return value


def is_terminating(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_owned_by(item: Object, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in item["metadata"].get("ownerReferences", ()))


def has_ended(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def condition(item: Object | None, *types: str, status: str = "True") -> Object | None:
    """The first of these conditions that has the status."""
    conditions: list[Object] = dig(item, "status", "conditions") or []
    return next((c for wanted in types for c in conditions if c["type"] == wanted and c["status"] == status), None)


def containers(pod: Object) -> list[Object]:
    """The statuses of a pod's containers, in the order in which they start."""
    return [*(dig(pod, "status", "initContainerStatuses") or ()), *(dig(pod, "status", "containerStatuses") or ())]


def matches_requirement(requirement: Object, value: str | None) -> bool:
    """Whether a label's value (None if absent) meets one requirement of a label selector or a node selector."""
    operator, values = requirement["operator"], requirement.get("values", ())
    if operator in ("Gt", "Lt"):
        sign = 1 if operator == "Gt" else -1
        return value is not None and value.isdecimal() and sign * (int(value) - int(values[0])) > 0
    outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return outcomes.get(operator, value is None)


def transition_time(condition: Object | None) -> datetime | None:
    return parse_time(dig(condition, "lastTransitionTime"))


def deletion_deadline(item: Object) -> datetime | None:
    """When the grace period of a terminating object ends."""
    return parse_time(item["metadata"].get("deletionTimestamp"))


def parse_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def created(item: Object) -> datetime:
    return datetime.fromisoformat(item["metadata"]["creationTimestamp"])
