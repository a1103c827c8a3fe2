"""Process 1 of the cluster's namespaces: it starts everything, and everything ends with it."""

import json
import os
import resource
import secrets
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from cluster.harness import controllers, images
from cluster.harness.host import NODE_IP, UNPACKED, kubeconfig, run, side_by_side
from cluster.harness.spaces import DEVICES, RACK, Cluster

# The kubelet insists on these values and would set them for the whole machine, so it is shown copies.
KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


class Node:
    def __init__(self, state, trainer):
        self.state, self.trainer = state, trainer
        self.config = state / "kubeconfig"
        self.certificate, self.key = state / "pki/tls.crt", state / "pki/tls.key"
        self.cluster = Cluster(self.config)
        self.daemons = {}
        self.launches = {}

    def boot(self, archives):
        self.isolate()
        self.make_credentials()
        side_by_side(partial(self.start_containerd, archives), self.start_control_plane)
        self.start_kubelet()
        self.start_store()
        controllers.start(self)
        self.until(self.succeeds("wait", "node/node0", "--for=condition=Ready"))
        capacity = json.dumps({"status": {"capacity": DEVICES}})
        self.cluster.kubectl("patch", "node/node0", "--subresource=status", "--type=merge", "--patch", capacity)

    def spawn(self, *command, name=None, **variables):
        name = name or command[0]
        with (self.state / "log" / name).open("a") as log:
            words = [str(word) for word in command]
            self.daemons[name] = subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | variables)
        self.launches[name] = partial(self.spawn, *command, name=name, **variables)
        self.write(f"daemons/{name}.new", str(self.daemons[name].pid)).replace(self.state / "daemons" / name)

    def supervise(self):
        """Reaps orphans. A daemon that was killed is started again; one that has crashed stays down, to be noticed."""
        while True:
            pid, status = os.wait()
            for name in [name for name, daemon in self.daemons.items() if daemon.pid == pid]:
                code = self.daemons[name].returncode = os.waitstatus_to_exitcode(status)
                print(f"{name} ended with {code}", flush=True)
                if code == -signal.SIGKILL:
                    self.launches[name]()

    def write(self, name, document):
        """JSON, which every program here reads as YAML too."""
        path = self.state / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    def until(self, step):
        """Repeats a step until it raises nothing. `up` keeps the time limit."""
        while True:
            for name, daemon in list(self.daemons.items()):
                if daemon.poll() is not None:
                    raise SystemExit(f"{name} exited:\n{(self.state / 'log' / name).read_text()[-3000:]}")
            try:
                return step()
            except (OSError, RuntimeError) as error:
                print(f"Waiting: {str(error)[-300:]}", flush=True)
                time.sleep(0.5)

    def succeeds(self, *arguments):
        return partial(self.cluster.kubectl, *arguments)

    def until_listening(self, host, port):
        self.until(lambda: socket.create_connection((host, port)).close())

    def isolate(self):
        for folder in ("log", "pki", "lib", "etc/upper", "etc/work", "volumes"):
            (self.state / folder).mkdir(parents=True)
        socket.sethostname("node0")
        # Pods inherit this, and a test needs it to be too little for RDMA.
        locked = min(limit for limit in (8 * 2**20, *resource.getrlimit(resource.RLIMIT_MEMLOCK)) if limit >= 0)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (locked, locked))
        run("mount", "--make-rprivate", "/")
        run("mount", "--make-rshared", "/")
        for folder in ("/run", "/var/log"):
            run("mount", "-t", "tmpfs", "tmpfs", folder)
        run("mount", "--bind", self.state / "lib", "/var/lib")
        layers = f"lowerdir=/etc,upperdir={self.state}/etc/upper,workdir={self.state}/etc/work"
        run("mount", "-t", "overlay", "-o", layers, "overlay", "/etc")
        for setting, value in KERNEL_SETTINGS.items():
            run("mount", "--bind", self.write(f"sysctl/{setting}", f"{value}\n"), f"/proc/sys/{setting}")
        links = ["link set lo up", "link add pods type bridge", f"addr add {NODE_IP}/24 dev pods", "link set pods up"]
        # A bridge with no address of its own takes that of a pod, and changes it when the pod goes.
        run("ip", "-batch", "-", input="\n".join([*links, "link set pods address 02:00:00:00:00:01"]))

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
            "--node-monitor-grace-period=10m",  # A busy machine must not pass for a lost one.
            "--pvclaimbinder-sync-period=2s",
        )
        zone = f"kubernetes cluster.local {{\n kubeconfig {self.config} test\n }}"
        self.spawn("coredns", "-conf", self.write("Corefile", f". {{\n bind {NODE_IP}\n {zone}\n}}\n"))

    def start_containerd(self, archives):
        addresses = {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24", "gateway": NODE_IP}]]}
        plugins = [{"type": "bridge", "bridge": "pods", "ipam": addresses}]
        network = self.write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": plugins})
        settings = f"""
            version = 2
            root = "{self.state}/containerd"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.PAUSE}"
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni = {{bin_dir = "{UNPACKED}/usr/lib/cni", conf_dir = "{network.parent}"}}
        """
        self.spawn("containerd", "--config", self.write("containerd.toml", settings))
        self.until(partial(run, "ctr", "version"))
        load(archives)

    def start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "clusterDNS": [NODE_IP],
            "clusterDomain": "cluster.local",
            "resolvConf": str(self.write("resolv.conf", "")),
            # With no tree of cgroups to own, the kubelet cannot end the pods of another cluster on this machine.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "evictionHard": {"nodefs.available": "1%", "imagefs.available": "1%"},
            "imageGCHighThresholdPercent": 100,
            "syncFrequency": "5s",
            "serializeImagePulls": False,
        }
        options = [f"--kubeconfig={self.config}", f"--node-ip={NODE_IP}", f"--node-labels={RACK}=a"]
        self.spawn("kubelet", f"--config={self.write('kubelet.json', settings)}", *options)

    def start_store(self):
        user, password = "mpiflow-test", secrets.token_hex(16)
        variables = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off"}
        self.spawn(
            "minio", "server", f"--address={NODE_IP}:9000", self.state / "minio", **variables, MINIO_UPDATE="off"
        )
        self.until_listening(NODE_IP, 9000)
        environment = {
            "MPIFLOW_TEST_KUBECONFIG": str(self.config),
            "MPIFLOW_TEST_TRAINER": self.trainer,
            "MPIFLOW_TEST_DAEMONS": str(self.state / "daemons"),
            "MPIFLOW_TEST_VOLUMES": str(self.state / "volumes"),
            "MPIFLOW_TEST_S3_ENDPOINT": f"http://{NODE_IP}:9000",
            "MPIFLOW_TEST_S3_ACCESS_KEY": user,
            "MPIFLOW_TEST_S3_SECRET_KEY": password,
        }
        self.write("environment.json", environment)


def load(archives):
    side_by_side(*(partial(run, "ctr", "--namespace=k8s.io", "images", "import", path) for path in archives))


if __name__ == "__main__":
    folder, release, *paths = sys.argv[1:]
    node = Node(Path(folder), release)
    node.boot(paths)
    Path(folder, "ready").touch()
    node.supervise()
