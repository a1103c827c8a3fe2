"""Process 1 of the cluster's namespaces: it starts everything, and everything ends with it."""

import json
import secrets
import shutil
import sys
from functools import partial
from pathlib import Path

from cluster.harness import controllers
from cluster.harness.host import GPU_NODES, NODE_IP, kubeconfig, run, side_by_side
from cluster.harness.node import Node, load, subnet
from cluster.harness.spaces import DEVICES


class ControlPlane(Node):
    """The first node. If there are others, they have the GPUs."""

    def __init__(self, state, trainer):
        super().__init__(state)
        self.trainer = trainer

    def boot(self, archives):
        self.isolate()
        for folder in ("pki", "etc/upper", "etc/work", "volumes"):
            (self.state / folder).mkdir(parents=True)
        layers = f"lowerdir=/etc,upperdir={self.state}/etc/upper,workdir={self.state}/etc/work"
        run("mount", "-t", "overlay", "-o", layers, "overlay", "/etc")
        run("ip", "-batch", "-", input="\n".join(self.bridge()))
        self.make_credentials()
        self.start_containerd()
        side_by_side(partial(load, archives), self.start_control_plane)
        for number in range(1, GPU_NODES + 1):
            self.add(Node(self.state, number))
        if GPU_NODES:
            self.enforce_network_policies()
        self.start_kubelet()
        self.start_store()
        controllers.start(self)
        nodes = (f"node/node{number}" for number in range(GPU_NODES + 1))
        self.until(self.succeeds("wait", *nodes, "--for=condition=Ready"))
        if not GPU_NODES:
            capacity = json.dumps({"status": {"capacity": DEVICES}})
            self.cluster.kubectl("patch", "node/node0", "--subresource=status", "--type=merge", "--patch", capacity)

    def add(self, node):
        """It has its own subnet, routed through this node, and hard links to this node's images."""
        name, link = f"node{node.number}", f"10.245.{node.number}"
        node.state.mkdir(parents=True)
        run("cp", "--archive", "--link", self.state / "containerd", node.state)
        for database in (node.state / "containerd").glob("*/*.db"):
            database.unlink()
            shutil.copy(self.state / database.relative_to(node.state), database)
        here = [f"netns add {name}", f"link add {name} type veth peer uplink netns {name}"]
        here += [f"addr add {link}.1/30 dev {name}", f"link set {name} up"]
        there = [f"addr add {link}.2/30 dev uplink", "link set uplink up", f"route add default via {link}.1"]
        run("ip", "-batch", "-", input="\n".join([*here, f"route add {subnet(node.number)} via {link}.2"]))
        run("ip", "-netns", name, "-batch", "-", input="\n".join(node.bridge() + there))
        self.spawn(
            *["nsenter", f"--net=/run/netns/{name}"],
            *["unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"],
            *[sys.executable, "-m", "cluster.harness.node", self.state, node.number],
            name=name,
        )

    def make_credentials(self):
        names = f"subjectAltName=DNS:localhost,IP:127.0.0.1,IP:{NODE_IP}"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mpiflow-test", "-addext", names]
        run("openssl", *request, "-keyout", self.key, "-out", self.certificate)
        token = secrets.token_hex(16)
        self.write("pki/tokens.csv", f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{NODE_IP}:6443", "certificate-authority": str(self.certificate)}
        self.write("kubeconfig", kubeconfig(server, token, "default"))

    def start_control_plane(self):
        self.spawn("etcd", "--data-dir", self.state / "etcd", "--unsafe-no-fsync")
        self.spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_IP}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.state}/pki/tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # As on OpenShift.
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        )
        self.until(self.succeeds("get", "--raw=/readyz"))
        controllers.install(self)  # First, or the garbage collector would not know their kinds for half a minute.
        common = [f"--kubeconfig={self.config}", "--leader-elect=false", "--secure-port=0"]
        self.spawn("kube-scheduler", *common)
        self.spawn(
            "kube-controller-manager",
            *common,
            f"--root-ca-file={self.certificate}",
            f"--service-account-private-key-file={self.key}",
            "--kube-api-qps=100",
            *([] if GPU_NODES else ["--node-monitor-grace-period=10m"]),  # A busy machine must not pass for a lost one.
            "--pvclaimbinder-sync-period=2s",
        )
        zone = f"kubernetes cluster.local {{\n kubeconfig {self.config} test\n }}"
        self.spawn("coredns", "-conf", self.write("Corefile", f". {{\n bind {NODE_IP}\n {zone}\n}}\n"))

    def start_store(self):
        user, password = "mpiflow-test", secrets.token_hex(16)
        variables = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off"}
        self.spawn(
            "minio", "server", f"--address={NODE_IP}:9000", self.state / "minio", **variables, MINIO_UPDATE="off"
        )
        self.until_listening(NODE_IP, 9000)
        environment = {
            "MPIFLOW_TEST_KUBECONFIG": str(self.config),
            "MPIFLOW_TEST_GPU_NODES": str(GPU_NODES),
            "MPIFLOW_TEST_TRAINER": self.trainer,
            "MPIFLOW_TEST_DAEMONS": str(self.state / "daemons"),
            "MPIFLOW_TEST_VOLUMES": str(self.state / "volumes"),
            "MPIFLOW_TEST_S3_ENDPOINT": f"http://{NODE_IP}:9000",
            "MPIFLOW_TEST_S3_ACCESS_KEY": user,
            "MPIFLOW_TEST_S3_SECRET_KEY": password,
        }
        self.write("environment.json", environment)


if __name__ == "__main__":
    folder, release, *paths = sys.argv[1:]
    node = ControlPlane(Path(folder), release)
    node.boot(paths)
    Path(folder, "ready").touch()
    node.supervise()
