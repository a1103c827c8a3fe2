"""Runs rendered pods in the virtual machine with crun. It does the part of Trainer and of the kubelet.

Emulation is too slow for a whole cluster. No limit on CPU or memory applies, nor a seccomp profile, and a lost pod is
not replaced. The agent is mounted from the helper's image, since QEMU would translate each copy of it again.
"""

import itertools
import json
import re
import shlex
import textwrap
from datetime import UTC, datetime
from functools import cache

from cluster.harness.host import run
from mpiflow import MPIJob
from mpiflow.agent.pod import layout
from mpiflow.backends.kubernetes.render.attempt import render_attempt
from mpiflow.backends.kubernetes.render.common import AGENT
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.site import Site
from mpiflow.diagnosis import diagnose
from mpiflow.model.record import Attempt, Record, run_name
from mpiflow.model.status import LogLine
from support.waiting import until

PATIENCE = 900
# With the IPv4 address, UCX drops the datagrams that this driver loops back.
_RDMA = "{resource: rdma/roce, env: {UCX_IB_GID_INDEX: '0'}}"
SITE = Site.from_config({"helper_image": "initializer", "root_squash": "true", "rdma": _RDMA})
_DOMAIN = "test.svc.cluster.local"


def record_of(**fields):
    job, now = SITE.apply(MPIJob.from_dict({"max_restarts": 0, "workers": 2} | fields)), datetime.now(UTC)
    facts = {"attempts": (Attempt(number=1, not_before=now),), "context": {"backend": "kubernetes"}, "uid": "uid"}
    return Record(id=run_name(job.name, str(now)), key="key", job=job, created=now, history=(), **facts)


class Kubelet:
    """`images` maps a name to its files and settings. Every claim is the NFS export, as the pod's node has it."""

    def __init__(self, machine, images):
        self.machine, self.images = machine, images
        self.numbers = itertools.count(10)
        self.key = machine.shared / "key"
        run("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", self.key)
        self.root = cache(self._root)

    def task(self, task, workspace, node):
        job = render_task(task.kind, task, workspace, SITE, None, namespace="test")
        return Pod(self, next(self.numbers), task.kind, job["spec"]["template"]["spec"], node)

    def python(self, program):
        """Runs in the helper's image, and has both nodes' mounts under /nodes."""
        container = {"name": "python", "image": "initializer", "command": ["python", "-c", textwrap.dedent(program)]}
        spec = {
            "containers": [container | {"volumeMounts": [{"name": "nodes", "mountPath": "/nodes"}]}],
            "volumes": [{"name": "nodes", "hostPath": {"path": "/nodes"}}],
            "securityContext": {"runAsUser": SITE.run_as_user, "fsGroup": SITE.fs_group},
        }
        return Pod(self, next(self.numbers), "python", spec, None)

    def attempt(self, record, *, without_device=()):
        """The launcher is on node 0, and the workers on 1, 0, 1 and so on."""
        *_, runtime, _ = render_attempt(record, SITE, None, namespace="test")
        jobs = runtime["spec"]["template"]["spec"]["replicatedJobs"]
        worker, launcher = (job["template"]["spec"]["template"]["spec"] for job in jobs)
        name, job = record.attempt_name, record.job
        hosts = [f"{name}-node-0-{index}.{name}" for index in range(job.workers)]
        numbers = {host: next(self.numbers) for host in (*hosts, f"{name}-launcher-0-0.{name}")}

        def start(host, spec, node, env, device=False):
            files = {
                "/etc/hosts": "127.0.0.1 localhost\n"
                + "".join(f"10.244.0.{number} {each}.{_DOMAIN} {each}\n" for each, number in numbers.items())
                + f"10.244.0.{numbers[host]} {host.partition('.')[0]}\n",
                layout.HOSTFILE: "".join(f"{each} slots={job.slots_per_worker}\n" for each in hosts),
                "/etc/ssh/ssh_config": "KexAlgorithms curve25519-sha256\n",  # The default is slow to emulate.
                layout.KEY: self.key.read_text(),
                layout.SSH_FOLDER / "authorized_keys": self.key.with_suffix(".pub").read_text(),
            }
            return Pod(self, numbers[host], host.partition(".")[0], spec, node, files, env, device)

        workers = [
            start(host, worker, (index + 1) % 2, {"JOB_COMPLETION_INDEX": index}, index not in without_device)
            for index, host in enumerate(hosts)
        ]
        return Gang(record, start([*numbers][-1], launcher, 0, {"OMPI_MCA_orte_keep_fqdn_hostnames": "true"}), workers)

    def _root(self, image):
        root = f"/run{self.images[image][0]}"
        layers = f"lowerdir={self.images[image][0]},upperdir={root}/upper,workdir={root}/work"
        self.machine.sh(f"mkdir -p {root}/upper {root}/work {root}/all; mount -t overlay -o {layers} x {root}/all")
        return f"{root}/all"


class Gang:
    def __init__(self, record, launcher, workers):
        self.record, self.launcher, self.workers = record, launcher, workers

    def wait(self):
        try:
            return self.launcher.wait()
        finally:
            for worker in self.workers:
                worker.kill()

    def lines(self):
        found = (re.fullmatch(r"(?:\[rank (\d+)\] )?(.*)", line) for line in self.launcher.log().splitlines())
        return [LogLine(index / 1000, 1, line[1] and int(line[1]), line[2]) for index, line in enumerate(found)]

    def reports(self):
        return [json.loads(line.text[7:]) for line in self.lines() if line.text.startswith("report ")]

    def diagnosis(self):
        return diagnose(self.record, self.lines())


class Pod:
    def __init__(self, kubelet, number, hostname, spec, node, files=(), env=(), device=False):
        self._kubelet, self._spec, self._node, self._number = kubelet, spec, node, number
        self._hostname, self._name = hostname, f"pod{number}"
        self._folder, self._shared = kubelet.machine.shared / self._name, f"/shared/{self._name}"
        self._folder.mkdir()
        self._binds = []
        for index, (path, text) in enumerate({"/dev/termination-log": "", **dict(files)}.items()):
            (self._folder / f"file{index}").write_text(text)
            (self._folder / f"file{index}").chmod(0o644 if index else 0o666)
            self._binds.append(_bind(f"{self._shared}/file{index}", path))
        [main] = spec["containers"]
        device = device and any(name.startswith("rdma/") for name in main.get("resources", {}).get("limits", ()))
        if device:
            self._binds.append(_bind("/dev/infiniband", "/dev/infiniband"))
        containers = [each for each in (*spec.get("initContainers", ()), main) if each["name"] != AGENT]
        self._containers = [f"{self._name}-{each['name']}" for each in containers]
        script = [f"plug {self._name} {number} {'fabric' if device else ''}"]
        for container, name in zip(containers, self._containers, strict=True):
            script += self._start(container, name, dict(env))
        (self._folder / "start").write_text("\n".join(script))
        ended = f"echo $? > exit; for each in {' '.join(self._containers)}; do crun kill $each KILL; done"
        kubelet.machine.sh(f"cd {self._shared}; (set +e; sh -e start >> log 2>&1; {ended}) > /dev/null 2>&1 &")

    def log(self):
        return (self._folder / "log").read_text(errors="replace") if (self._folder / "log").exists() else ""

    def code(self):
        """As text, which is empty while it runs."""
        return (self._folder / "exit").read_text().strip() if (self._folder / "exit").exists() else ""

    def wait(self, patience=PATIENCE):
        try:
            return int(until(self.code, f"the end of {self._hostname}", patience))
        finally:
            if not self.code():
                self.kill()
            print(f"--- {self._hostname}\n{self.log()}")

    def wait_for(self, text):
        until(lambda: text in self.log() or self.code(), f"{text!r} from {self._hostname}", PATIENCE)
        assert text in self.log(), self.log()

    def result(self, patience=PATIENCE):
        assert self.wait(patience) == 0
        return json.loads((self._folder / "file0").read_text())["value"]

    def kill(self, signal="KILL"):
        self._kubelet.machine.sh(f"crun kill {self._containers[-1]} {signal} || true")

    def _start(self, container, name, more):
        """Writes the container's bundle, and gives the commands that run it."""
        image = self._kubelet.images[container["image"]][1]
        security, address = self._spec["securityContext"], f"10.244.0.{self._number}"
        env = dict(item.split("=", 1) for item in image["Env"]) | more
        for item in container.get("env", ()):
            env[item["name"]] = address if "valueFrom" in item else item.get("value", "").replace("$$", "$")
        commands, mounts = [], []
        for mount in sorted(container["volumeMounts"], key=lambda mount: mount["mountPath"]):
            [volume] = (each for each in self._spec["volumes"] if each["name"] == mount["name"])
            if mount["mountPath"] == str(layout.BUNDLE):
                top = f"{self._kubelet.images['initializer'][0]}/opt/mpiflow-agent"
            elif "emptyDir" in volume:
                top = f"/run/{self._name}/{volume['name']}"
                commands.append(f"mkdir -p -m 777 {top}")
            else:
                top = volume["hostPath"]["path"] if "hostPath" in volume else f"/nodes/{self._node}"
            source = f"{top}/{mount.get('subPath', '')}"
            commands.append(f"[ -e {shlex.quote(source)} ] || mkdir -p {shlex.quote(source)}")
            mounts.append(_bind(source, mount["mountPath"], "ro" if mount.get("readOnly") else "rw"))
        network = {"type": "network", "path": f"/run/netns/{self._name}"}
        process = {
            "user": {"uid": security["runAsUser"], "gid": 0, "additionalGids": [security["fsGroup"]]},
            "args": [word.replace("$$", "$") for word in (*container["command"], *container.get("args", ()))],
            "env": [f"{key}={value}" for key, value in env.items()],
            "cwd": "/",
            "capabilities": {},
            "noNewPrivileges": True,
        }
        kernel = {"/proc": "proc", "/sys": "sysfs", "/dev": "tmpfs", "/tmp": "tmpfs"}
        config = {
            "ociVersion": "1.0.2",
            "hostname": self._hostname,
            "root": {"path": self._kubelet.root(container["image"])},
            "process": process,
            "mounts": [
                *({"destination": path, "type": kind, "source": kind} for path, kind in kernel.items()),
                *mounts,
                *self._binds,
            ],
            "linux": {"namespaces": [*({"type": kind} for kind in ("pid", "ipc", "uts", "mount")), network]},
        }
        (self._folder / name).mkdir()
        (self._folder / name / "config.json").write_text(json.dumps(config))
        sidecar = " &" if container.get("restartPolicy") == "Always" else ""
        return [*commands, f"crun --cgroup-manager=disabled run --bundle {self._shared}/{name} {name}{sidecar}"]


def _bind(source, destination, access="rw"):
    return {"destination": str(destination), "type": "bind", "source": source, "options": ["rbind", access]}
