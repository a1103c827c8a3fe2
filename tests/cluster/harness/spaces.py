"""A cluster as its admin sees it, and the namespaces that tests work in."""

import json
import os
import secrets
import shutil
import tempfile
import threading
from functools import cached_property
from pathlib import Path

import yaml

from cluster.harness import images
from cluster.harness.host import REPOSITORY, kubeconfig, run
from cluster.harness.mpiflow_controller import Controller
from support.waiting import until

RACK = "example.com/rack"
DEVICES = {"nvidia.com/gpu": "256", "rdma/ib": "256"}
FS_GROUP = 1000
RUNTIME_IMAGES = {
    "mpiflow-cpu": "openmpi5",
    "mpiflow-gpu": "openmpi4",
    "mpiflow-mpich": "mpich",
    "mpiflow-intel": "intel",
}
SPACES = {}
"""By namespace."""


class Admin:
    """kubectl with every right."""

    def kubectl(self, *arguments, input=None):
        raise NotImplementedError

    def apply(self, *documents):
        self.kubectl("apply", "-f", "-", input="\n".join(json.dumps(document) for document in documents))

    def get(self, kind, name=None, selector=None):
        """The object of that name, or the list of those that match."""
        found = json.loads(self.kubectl("get", kind, name or f"--selector={selector or ''}", "--output=json"))
        return found if name else found["items"]


class Cluster(Admin):
    def __init__(self, admin_kubeconfig):
        self.admin_kubeconfig = Path(admin_kubeconfig)
        registry = os.environ.get("MPIFLOW_TEST_REGISTRY", "localhost")
        self.images = {name: images.reference(name, registry) for name in images.RECIPES}
        self.spaces = []
        self.controller = Controller(self)

    def kubectl(self, *arguments, input=None):
        return run("kubectl", f"--kubeconfig={self.admin_kubeconfig}", *arguments, input=input)

    @cached_property
    def has_kueue(self):
        return "kueue.x-k8s.io/v1beta2" in self.kubectl("api-versions").split()

    def install(self, replicas=1, kit=REPOSITORY / "runtimes"):
        """Applies runtimes/, or an overlay of it, with the images under test, and waits for a controller to lead."""
        with tempfile.TemporaryDirectory() as folder:
            renamed = [
                {"name": name, "newName": self.images[image].removesuffix(":test"), "newTag": "test"}
                for name, image in (RUNTIME_IMAGES | {"mpiflow-kfp": "kfp"}).items()
            ]
            overlay = {
                "resources": [os.path.relpath(kit, folder)],
                "images": renamed,
                "patches": [{"patch": json.dumps(patch)} for patch in self.controller.patches(replicas)],
            }
            Path(folder, "kustomization.yaml").write_text(json.dumps(overlay))
            # As a manager of its own, so that the patches outlast a test that runs a plain `kubectl apply`.
            self.kubectl("apply", "--server-side", "--field-manager=mpiflow-test", "--force-conflicts", "-k", folder)
        kinds = ("trainingruns", "trainingrunlogs", "trainingusages", "codeuploads")
        self.kubectl("wait", "--for=condition=Established", *(f"crd/{kind}.mpiflow.dev" for kind in kinds))
        until(self._policies_apply, "the admission policies")
        self.controller.wait()

    def _policies_apply(self):
        forged = {
            "apiVersion": "mpiflow.dev/v1alpha1",
            "kind": "TrainingRun",
            "metadata": {"name": "forged", "namespace": "default"},
            "spec": {"job": {}, "submittedBy": "someone else"},
        }
        try:
            self.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(forged))
        except RuntimeError as error:
            return "Set spec.submittedBy" in str(error)
        return False

    @cached_property
    def server(self):
        """The API server's address and certificate, as a kubeconfig holds them."""
        admin = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        return admin["clusters"][0]["cluster"]

    def log_in(self, namespace, account, path):
        """Writes a service account's kubeconfig."""
        token = self.kubectl("create", "token", account, f"--namespace={namespace}", "--duration=12h").strip()
        path.write_text(json.dumps(kubeconfig(self.server, token, namespace)))
        return path

    def new_space(self, gpus=16, config=None, topology=False):
        """`config` changes keys of mpiflow-config, and None removes one. With `topology`, Kueue places pods by RACK."""
        space = Space(self)
        self.spaces.append(space)
        SPACES[space.namespace] = space
        space.create(gpus, config or {}, topology)
        return space

    def close(self):
        for space in self.spaces:
            space.delete()


class Space(Admin):
    """A restricted namespace with a queue, a shared volume, a bucket, and an account with only the shipped roles."""

    secret = "store"

    def __init__(self, cluster):
        self.cluster = cluster
        self.namespace = self.bucket = f"mpiflow-test-{secrets.token_hex(3)}"
        self.queue = "training" if cluster.has_kueue else None
        self.image = cluster.images["openmpi4"]
        self.workspace = "pvc://training/work"
        self.kubeconfig = Path(tempfile.mkdtemp(prefix="mpiflow-test-"), "kubeconfig")
        self.s3_env = {
            "AWS_ACCESS_KEY_ID": os.environ["MPIFLOW_TEST_S3_ACCESS_KEY"],
            "AWS_SECRET_ACCESS_KEY": os.environ["MPIFLOW_TEST_S3_SECRET_KEY"],
            "AWS_ENDPOINT_URL": os.environ["MPIFLOW_TEST_S3_ENDPOINT"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        volumes = os.environ.get("MPIFLOW_TEST_VOLUMES")
        self._claim_folder = Path(volumes, self.namespace) if volumes else None
        self._viewer, self._viewer_lock = None, threading.Lock()

    def kubectl(self, *arguments, input=None):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, input=input)

    def client(self, kubeconfig=None):
        from mpiflow import Client

        return Client.kubernetes(self.namespace, kubeconfig=str(kubeconfig or self.kubeconfig))

    def viewer(self):
        """A client that can only read, and so cannot help a run along."""
        with self._viewer_lock:
            self._viewer = self._viewer or self.client(self.account("mpiflow-viewer"))
        return self._viewer

    @property
    def volume(self):
        """The workspace's folder on this machine."""
        if not self._claim_folder:
            import pytest

            pytest.skip("This test reads the shared volume, which needs MPIFLOW_TEST_VOLUMES.")
        return self._claim_folder / "work"

    @cached_property
    def s3(self):
        import boto3

        return boto3.session.Session().client(
            "s3",
            endpoint_url=self.s3_env["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.s3_env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.s3_env["AWS_SECRET_ACCESS_KEY"],
            region_name=self.s3_env["AWS_DEFAULT_REGION"],
        )

    def create(self, gpus, config, topology):
        defaults = {
            "helper_image": self.cluster.images["initializer"],
            "helper_cpu": "10m",
            "helper_memory": "512Mi",
            "workspace": self.workspace,
            "queue": self.queue,
        }
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": restricted}},
            _core("ConfigMap", "mpiflow-config", data={key: text for key, text in (defaults | config).items() if text}),
            _core("Secret", self.secret, stringData=self.s3_env),
            *self._shared_volume(),
            *(self._queues(gpus, topology) if self.queue else ()),
        )
        self.kubectl("apply", "-k", REPOSITORY / "runtimes/namespace")
        self.cluster.log_in(self.namespace, "mpiflow", self.kubeconfig)
        self.s3.create_bucket(Bucket=self.bucket)
        if self._claim_folder:
            self.kubectl("wait", "pvc/training", "--for=jsonpath={.status.phase}=Bound", "--timeout=120s")
        if self.queue:
            self.kubectl("wait", f"localqueue/{self.queue}", "--for=condition=Active", "--timeout=120s")

    def enforce(self, standard):
        self.kubectl(
            "label", "namespace", self.namespace, f"pod-security.kubernetes.io/enforce={standard}", "--overwrite"
        )

    def account(self, role, *, everywhere=False):
        """The kubeconfig of a new service account that has one of the shipped roles."""
        name = f"{role}-{secrets.token_hex(3)}"
        self.kubectl("create", "serviceaccount", name)
        binding = "clusterrolebinding" if everywhere else "rolebinding"
        self.kubectl("create", binding, name, f"--clusterrole={role}", f"--serviceaccount={self.namespace}:{name}")
        return self.cluster.log_in(self.namespace, name, self.kubeconfig.with_name(name))

    def delete(self):
        shutil.rmtree(self.kubeconfig.parent)
        if os.environ.get("MPIFLOW_TEST_KEEP"):
            return
        kinds = ["namespace", "persistentvolume", *(["clusterqueue", "resourceflavor"] if self.queue else [])]
        names = (f"{kind}/{self.namespace}" for kind in kinds)
        self.cluster.kubectl("delete", "--wait=false", "--ignore-not-found", *names)

    def _shared_volume(self):
        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
        claim = _core("PersistentVolumeClaim", "training", spec=modes | {"resources": {"requests": size}})
        if not self._claim_folder:
            if storage_class := os.environ.get("MPIFLOW_TEST_STORAGE_CLASS"):
                claim["spec"]["storageClassName"] = storage_class
            return [claim]
        # What a storage driver does with the pods' fsGroup.
        self._claim_folder.mkdir()
        os.chown(self._claim_folder, 0, FS_GROUP)
        self._claim_folder.chmod(0o2775)
        claim["spec"]["volumeName"] = self.namespace
        source = {"capacity": size, "hostPath": {"path": str(self._claim_folder)}}
        return [_core("PersistentVolume", self.namespace, spec=modes | source), claim]

    def _queues(self, gpus, topology):
        """The shipped queues, with a quota that no other space shares."""
        shipped = (REPOSITORY / "runtimes/queues/queues.yaml").read_text().replace("mpiflow", self.namespace)
        flavor, cluster_queue, *rest = yaml.safe_load_all(shipped)
        for resource in cluster_queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]:
            if resource["name"] == "nvidia.com/gpu":
                resource["nominalQuota"] = gpus
        if topology:
            flavor["spec"] = {"topologyName": "mpiflow-test", "nodeLabels": {"kubernetes.io/os": "linux"}}
            levels = {"levels": [{"nodeLabel": RACK}, {"nodeLabel": "kubernetes.io/hostname"}]}
            kind = {"apiVersion": flavor["apiVersion"], "kind": "Topology"}
            rest.append(kind | {"metadata": {"name": "mpiflow-test"}, "spec": levels})
        return [flavor, cluster_queue, *rest]


def _core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
