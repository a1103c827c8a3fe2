"""Kubeflow Trainer, JobSet, Kueue, the MPI Operator and Volcano, run as processes with their own CRDs and webhooks."""

import base64
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from cluster.controllers.kueue import trim
from cluster.harness import programs


@dataclass(frozen=True)
class Controller:
    program: str
    module: str
    """Its folder in tests/cluster/controllers."""
    package: str
    crds: str
    webhooks: str | None
    port: int
    settings: dict = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    guards: tuple[str, ...] | None = None
    """The resources whose webhooks it serves, if not all that its manifests list."""
    files: str | None = None
    """A folder of its source that its flags refer to."""

    @property
    def folder(self):
        return programs.built(self.module)

    @property
    def manifests(self):
        paths = {"crds": self.crds, "webhooks": self.webhooks, "files": self.files}
        return {f"{self.program}-{kind}": (self.package, path) for kind, path in paths.items() if path}

    def crd_files(self):
        return sorted((self.folder / f"{self.program}-crds").glob("*_*.yaml"))


def _trainer(module, **more):
    manifests = ("manifests/base/crds", "manifests/base/webhook")
    return Controller("trainer-controller-manager", module, "github.com/kubeflow/trainer/v2", *manifests, 9441, **more)


_KUBEBUILDER = ("config/components/crd/bases", "config/components/webhook")
_OUR_CERTIFICATE = {"internalCertManagement": {"enable": False}}

JOBSET = Controller(
    "jobset",
    "trainer",
    "sigs.k8s.io/jobset",
    *_KUBEBUILDER,
    port=9442,
    settings={"apiVersion": "config.jobset.x-k8s.io/v1alpha1", **_OUR_CERTIFICATE},
    guards=("jobsets",),
)
KUEUE = Controller(
    "kueue",
    "kueue",
    trim.MODULE,
    *_KUBEBUILDER,
    port=9443,
    settings={
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "integrations": {"frameworks": ["batch/job", "jobset.x-k8s.io/jobset", "trainer.kubeflow.org/trainjob"]},
        **_OUR_CERTIFICATE,
    },
    flags=("--feature-gates=VisibilityOnDemand=false",),
    guards=("clusterqueues", "jobs", "jobsets", "resourceflavors", "trainjobs", "workloads"),
)
TRAINER = _trainer(
    "trainer", settings={"apiVersion": "config.trainer.kubeflow.org/v1alpha1", "certManagement": {"enable": False}}
)
OLD_TRAINER = _trainer("trainer-2.0", flags=("--webhook-server-port=9441", "--health-probe-bind-address=0"))
MPI_OPERATOR = Controller(
    "mpi-operator",
    "trainer",
    "github.com/kubeflow/mpi-operator",
    "manifests/base",
    None,
    port=8080,
    flags=("--lock-namespace=kube-system", "--kube-api-qps=50"),
)


def _volcano(program, crds, port, *flags, **more):
    flags += (
        "--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--enable-healthz",
        f"--healthz-address=127.0.0.1:{port}",
    )
    return Controller(program, "volcano", "volcano.sh/volcano", crds, None, port, flags=flags, **more)


# With the settings of its Helm chart, and without its admission webhooks.
VOLCANO = (
    _volcano(
        "scheduler",
        "config/crd/volcano/bases",
        9444,
        "--scheduler-conf={folder}/scheduler-files/volcano-scheduler.conf",
        files="installer/helm/chart/volcano/config",
    ),
    _volcano("controller-manager", "config/crd/jobflow/bases", 9445),
)

# The first is the default. This Kueue writes a field that Trainer 2.0 does not have.
RELEASES = {"2.4": (TRAINER, JOBSET, KUEUE, MPI_OPERATOR), "2.0": (OLD_TRAINER, JOBSET)}
if os.environ.get("MPIFLOW_TEST_VOLCANO"):
    RELEASES["2.4"] += VOLCANO


def build(releases=RELEASES):
    """One module at a time: each build takes every core, and reuses what the one before compiled."""
    manifests = {}
    for release in releases:
        for controller in RELEASES[release]:
            manifests.setdefault(controller.module, {}).update(controller.manifests)
    manifests["trainer"].update(TRAINER.manifests | MPI_OPERATOR.manifests)
    for module, wanted in manifests.items():
        programs.build(module, wanted)


def install(node):
    files = [f"--filename={path}" for controller in RELEASES[node.trainer] for path in controller.crd_files()]
    node.cluster.kubectl("create", "--validate=false", *files)
    node.until(node.succeeds("wait", "crd", "--all", "--for=condition=Established"))


def start(node):
    # Where the controllers expect a kubelet to have mounted their certificates.
    temporary = node.state / "tmp"
    for folder in (temporary / "k8s-webhook-server/serving-certs", Path("/etc/kueue/metrics/certs")):
        shutil.copytree(node.certificate.parent, folder)
    for controller in RELEASES[node.trainer]:
        command = [
            controller.folder / controller.program,
            *(flag.format(kubeconfig=node.config, folder=controller.folder) for flag in controller.flags),
        ]
        if controller.settings:
            command.append(f"--config={node.write(f'{controller.program}.json', _configuration(controller, node))}")
        elif controller.webhooks:
            command = _with_own_certificate_manager(command, node, temporary)
        node.spawn(*command, name=controller.program, TMPDIR=str(temporary))
    for controller in RELEASES[node.trainer]:
        node.until_listening("127.0.0.1", controller.port)
        if controller.webhooks:
            node.cluster.apply(*_webhooks(controller, node))


def _with_own_certificate_manager(command, node, temporary):
    """Trainer 2.0 always makes a certificate, and waits to see one in /tmp. It is shown ours there."""
    node.cluster.kubectl("create", "namespace", "kubeflow-system")
    node.cluster.kubectl("create", "secret", "generic", "kubeflow-trainer-webhook-cert", "--namespace=kubeflow-system")
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /tmp && exec "$@"', temporary, *command]


def _configuration(controller, node):
    webhook = {"host": "127.0.0.1", "port": controller.port}
    if "internalCertManagement" in controller.settings:
        webhook["certDir"] = str(node.certificate.parent)
    return controller.settings | {
        "kind": "Configuration",
        "webhook": webhook,
        "health": {"healthProbeBindAddress": f"127.0.0.1:{controller.port + 100}"},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": False},
    }


def _webhooks(controller, node):
    """The controller's own webhook configurations, pointed at its port in place of a Service."""
    text = (controller.folder / f"{controller.program}-webhooks/manifests.yaml").read_text()
    authority = base64.b64encode(node.certificate.read_bytes()).decode()
    for document in filter(None, yaml.safe_load_all(text)):
        hooks = []
        for hook in document["webhooks"]:
            if controller.guards is None or hook["rules"][0]["resources"][0] in controller.guards:
                url = f"https://127.0.0.1:{controller.port}{hook['clientConfig']['service']['path']}"
                hooks.append(hook | {"clientConfig": {"url": url, "caBundle": authority}, "timeoutSeconds": 30})
        yield document | {"metadata": {"name": controller.program}, "webhooks": hooks}
