"""What the cluster has and allows, asked before anything starts."""

import getpass
import time
from functools import cached_property

from mpiflow.backends.base import Prepared
from mpiflow.backends.kubernetes.api import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.objects import (
    ACCESS_REVIEW,
    CLAIM,
    CLUSTER_RUNTIME,
    CONFIG_MAP,
    JOB,
    NETWORK_POLICY,
    POD,
    PRIORITY_CLASS,
    RUNTIME,
    SELF_REVIEW,
    TRAIN_JOB,
    WORKLOAD,
    Kind,
    Object,
    dig,
)
from mpiflow.backends.kubernetes.render import base_runtime_name
from mpiflow.backends.kubernetes.site import CONFIG_MAP as SITE_CONFIG
from mpiflow.backends.kubernetes.site import Site, uses_kueue
from mpiflow.errors import BadInput, InvalidJob, Unavailable
from mpiflow.job import MPIJob

SITE_SECONDS = 10
_NEEDED = (
    ("create", TRAIN_JOB),
    ("delete", TRAIN_JOB),
    ("list", TRAIN_JOB),
    ("create", RUNTIME),
    ("create", NETWORK_POLICY),
    ("update", CONFIG_MAP),
    ("list", JOB),
    ("list", POD),
)
"""Without one of these a run would stall halfway, perhaps holding GPUs."""


class Preflight:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._site: tuple[float, Site] | None = None

    def site(self) -> Site:
        if self._site is None or time.monotonic() - self._site[0] > SITE_SECONDS:
            data = dig(self._api.get(CONFIG_MAP, SITE_CONFIG), "data") or {}
            self._site = (time.monotonic(), Site.from_config(data))
        return self._site[1]

    @cached_property
    def openshift(self) -> bool:
        return self._api.serves("/apis/security.openshift.io")

    def prepare(self, job: MPIJob) -> Prepared:
        if not self._api.serves(TRAIN_JOB.root):
            raise BadInput(
                "Kubeflow Trainer v2 is not installed on this cluster: it serves no TrainJobs. Ask an admin to install "
                "it, or run on this machine with --local."
            )
        self._site = None
        job = self.site().apply(job)
        self._check_access()
        self._check_queue(job)
        warnings = [*self._check_claims(job), *self.base(job)[1]]
        context = {"backend": "kubernetes", "namespace": self._api.namespace}
        return Prepared(job, context, self._user, tuple(warnings))

    def base(self, job: MPIJob) -> tuple[Object | None, list[str]]:
        """The job's base runtime, or None for the one in this package; and what the user should know about that."""
        name = base_runtime_name(job)
        try:
            base = self._api.get(CLUSTER_RUNTIME, name)
        except Forbidden as error:
            problem = f"This account may not read the ClusterTrainingRuntime {name}"
            fix = "Ask an admin for `get` on clustertrainingruntimes."
            if job.runtime:
                raise InvalidJob(f"runtime: {problem}. {fix}") from error
            return None, [f"{problem}, so mpiflow's own is used, without any changes that the site made. {fix}"]
        if base is None and job.runtime:
            raise InvalidJob(
                f"runtime: There is no ClusterTrainingRuntime named {name}. `kubectl get clustertrainingruntimes` "
                "lists them; leave `runtime` out to use mpiflow's own."
            )
        return base, []

    def _check_access(self) -> None:
        lacking = [f"{verb} {kind.plural}" for verb, kind in _NEEDED if not self._may(verb, kind)]
        if lacking:
            raise BadInput(
                f"{self._user} may not {', '.join(lacking)} in the namespace {self._api.namespace}. Check the "
                "namespace, or ask an admin to bind mpiflow's role (see runtimes/) to this account there."
            )

    def _may(self, verb: str, kind: Kind) -> bool:
        group = kind.api_version.rpartition("/")[0]
        asked = {"namespace": self._api.namespace, "verb": verb, "group": group, "resource": kind.plural}
        return dig(self._review(ACCESS_REVIEW, spec={"resourceAttributes": asked}), "status", "allowed") is not False

    def _check_queue(self, job: MPIJob) -> None:
        queue, priority = job.scheduling.queue, job.scheduling.priority
        if not uses_kueue(job.scheduling):
            return
        if not self._api.serves("/apis/kueue.x-k8s.io"):
            raise InvalidJob(
                f"scheduling.queue: The queue {queue} needs Kueue, which is not installed on this cluster. Ask an "
                "admin to install it, or leave the queue out."
            )
        if priority and self._api.serves(WORKLOAD.root) and self._look(PRIORITY_CLASS, priority) is None:
            raise InvalidJob(
                f"scheduling.priority: There is no WorkloadPriorityClass named {priority}. "
                "`kubectl get workloadpriorityclasses` lists them."
            )

    def _check_claims(self, job: MPIJob) -> list[str]:
        shared = {f"volumes[{index}]": volume.pvc for index, volume in enumerate(job.volumes) if volume.pvc}
        uris = {"workspace": job.workspace, "checkpoints.to": job.checkpoints.to}
        uris |= {field: source.uri for field, source in job.inputs.items()}
        claims = {field: uri.split("/")[2] for field, uri in uris.items() if uri and uri.startswith("pvc://")}
        warnings = []
        for field, name in (claims | shared).items():
            claim = self._look(CLAIM, name)
            if claim is None:
                raise InvalidJob(
                    f"{field}: There is no PersistentVolumeClaim named {name} in the namespace {self._api.namespace}. "
                    "Create it, or name one that `kubectl get pvc` lists."
                )
            modes = set(dig(claim, "spec", "accessModes") or ())
            on_several_pods = field == "workspace" or (field in shared and job.workers > 1)
            if modes and on_several_pods and not modes & {"ReadWriteMany", "ReadOnlyMany"}:
                warnings.append(
                    f"The claim {name} is not ReadWriteMany, so the job starts only if all its pods land on one node."
                )
        return warnings

    def _look(self, kind: Kind, name: str) -> Object | None:
        """None if it is known not to exist; empty if we may not look."""
        try:
            return self._api.get(kind, name)
        except Forbidden:
            return {}

    def _review(self, kind: Kind, **fields: Object) -> Object:
        try:
            return self._api.create(kind, {"apiVersion": kind.api_version, "kind": kind.name, **fields})
        except Unavailable:
            raise
        except ApiError:
            return {}

    @cached_property
    def _user(self) -> str:
        if name := dig(self._review(SELF_REVIEW), "status", "userInfo", "username"):
            return str(name)
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # A pod's arbitrary UID has no name.
            return "unknown"
