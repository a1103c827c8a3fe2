"""A node: its daemons, its container runtime and its kubelet. Run as a program, it is process 1 of a further node."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from cluster.harness import images, programs
from cluster.harness.host import NODE_IP, POD_NETWORK, UNPACKED, run, side_by_side
from cluster.harness.spaces import RACK, Cluster

ENFORCER = "network-policies"
GPU_TAINT = "nvidia.com/gpu=present:NoSchedule"
# The kubelet insists on these values and would set them for the whole machine, so it is shown copies.
KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def subnet(number):
    return f"10.244.{number}.0/24"


class Node:
    """`root` is the cluster's folder, which is the first node's too."""

    def __init__(self, root, number=0):
        self.number, self.address = number, f"10.244.{number}.1"
        self.state = root / f"nodes/{number}" if number else root
        self.config = root / "kubeconfig"
        self.certificate, self.key = root / "pki/tls.crt", root / "pki/tls.key"
        self.cluster = Cluster(self.config)
        self.daemons = {}
        self.launches = {}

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
        for folder in ("log", "lib"):
            (self.state / folder).mkdir(parents=True, exist_ok=True)
        socket.sethostname(f"node{self.number}")
        # Pods inherit this, and a test needs it to be too little for RDMA.
        locked = min(limit for limit in (8 * 2**20, *resource.getrlimit(resource.RLIMIT_MEMLOCK)) if limit >= 0)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (locked, locked))
        run("mount", "--make-rprivate", "/")
        run("mount", "--make-rshared", "/")
        for folder in ("/run", "/var/log"):
            run("mount", "-t", "tmpfs", "tmpfs", folder)
        run("mount", "--bind", self.state / "lib", "/var/lib")
        for setting, value in KERNEL_SETTINGS.items():
            run("mount", "--bind", self.write(f"sysctl/{setting}", f"{value}\n"), f"/proc/sys/{setting}")

    def bridge(self):
        """As commands for `ip`. A bridge with no address of its own takes a pod's, and changes it with the pods."""
        return [
            "link set lo up",
            f"link add pods address 02:00:00:00:{self.number:02x}:01 type bridge",
            f"addr add {self.address}/24 dev pods",
            "link set pods up",
        ]

    def start_containerd(self):
        ranges = [[{"subnet": subnet(self.number), "gateway": self.address}]]
        addresses = {"type": "host-local", "ranges": ranges, "routes": [{"dst": POD_NETWORK}]}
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

    def start_kubelet(self, *options):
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
        options += (f"--kubeconfig={self.config}", f"--node-ip={self.address}", f"--node-labels={RACK}=a")
        self.spawn("kubelet", f"--config={self.write('kubelet.json', settings)}", *options)

    def enforce_network_policies(self):
        """kube-network-policies judges each new connection. Its own nftables rules need a rarer kernel option."""
        account = self.write("account/token", json.loads(self.config.read_text())["users"][0]["user"]["token"]).parent
        self.write("account/ca.crt", self.certificate.read_text())
        as_a_pod = 'mkdir -p "$1" && mount --bind "$0" "$1" && shift && exec "$@"'
        self.spawn(
            *["unshare", "--mount", "sh", "-c", as_a_pod, account, "/run/secrets/kubernetes.io/serviceaccount"],
            *[programs.built(ENFORCER) / "cmd", "--nfqueue-id=100"],
            name=ENFORCER,
            KUBERNETES_SERVICE_HOST=NODE_IP,
            KUBERNETES_SERVICE_PORT="6443",
        )
        run("sysctl", "net.ipv4.ip_forward=1", "net.bridge.bridge-nf-call-iptables=1")
        run("iptables", "--flush")
        for rule in ("INPUT -i", "FORWARD -i", "FORWARD -o"):
            run(*f"iptables -A {rule} pods -m conntrack --ctstate NEW -j NFQUEUE --queue-num 100".split())


def load(archives):
    side_by_side(*(partial(run, "ctr", "--namespace=k8s.io", "images", "import", path) for path in archives))


if __name__ == "__main__":
    node = Node(Path(sys.argv[1]), int(sys.argv[2]))
    node.isolate()
    node.enforce_network_policies()
    node.start_containerd()
    node.start_kubelet(f"--register-with-taints={GPU_TAINT}")
    node.supervise()
