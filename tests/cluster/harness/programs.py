"""Installs and builds the cluster's programs into the cache. What is there already is left alone."""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from cluster.controllers.kueue import trim
from cluster.harness.host import CACHE, CONDA, REPOSITORY, UNPACKED, announced, locked, run

GO_MODULES = REPOSITORY / "tests/cluster/controllers"
GO_TOOLCHAIN = "go1.27.3"
QUICK_BUILD = ("-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w")
"""No optimising and no debug data: the controllers take far longer to build than they ever run."""

# A program, and the Debian package that has it.
DEBIAN = {
    "buildah": "buildah",
    "busybox": "busybox-static",
    "ip": "iproute2",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "openssl": "openssl",
}
KUBERNETES = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]


def search_path():
    return os.pathsep.join([str(UNPACKED / "usr/bin"), os.environ["PATH"], str(CONDA / "bin")])


def check_machine():
    if os.geteuid():
        raise SystemExit("The test cluster needs root. To use another cluster, set MPIFLOW_TEST_KUBECONFIG.")
    for program in ("apt-get", "go", "micromamba"):
        if not shutil.which(program):
            raise SystemExit(f"The test cluster needs {program}. Install it; docs/testing.md lists what is needed.")


def install_debian_packages():
    wanted = [package for program, package in DEBIAN.items() if not shutil.which(program)]
    with locked("debian"):
        if not wanted and UNPACKED.exists():
            return
        with announced("Installing Debian's packages"), tempfile.TemporaryDirectory(dir=CACHE) as folder:
            apt = ["apt-get", "-o", "DPkg::Lock::Timeout=600", "--yes", "--no-install-recommends"]
            run(*apt, "update")
            run(*apt, "install", *wanted, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
            if not UNPACKED.exists():
                # Only unpacked: installing these would remove the machine's own container runtime.
                run(*apt, "download", "containerd", "containernetworking-plugins", "runc", cwd=folder)
                for package in Path(folder).glob("*.deb"):
                    run("dpkg", "--extract", package, Path(folder, "root"))
                Path(folder, "root").rename(UNPACKED)


def install_kubernetes():
    with locked("conda"):
        if all((CONDA / "bin" / name).exists() for name in ("kubelet", "kube-apiserver", "etcd", "coredns", "minio")):
            return
        shutil.rmtree(CONDA, ignore_errors=True)
        with announced("Installing Kubernetes and MinIO"):
            options = ["--yes", "--prefix", CONDA, "--override-channels", "--channel", "conda-forge"]
            run("micromamba", "create", *options, *KUBERNETES, "etcd", "coredns", "minio-server")


def go(folder, *arguments, **variables):
    environment = os.environ | {"GOTOOLCHAIN": GO_TOOLCHAIN, "CGO_ENABLED": "0"} | variables
    return run("go", *arguments, cwd=folder, env=environment)


def built(module):
    """The folder of the programs that a folder in GO_MODULES pins, and of their manifests."""
    pins = b"".join(path.read_bytes() for path in sorted((GO_MODULES / module).glob("*.*")))
    return CACHE / "controllers" / f"{module}-{hashlib.sha256(pins).hexdigest()[:12]}"


def build(module, manifests):
    """`manifests` maps a name to a Go module and a folder in it, which is kept beside the programs under that name."""
    with locked(module):
        if built(module).exists():
            return
        with announced(f"Building {module}"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            result, folder, target = Path(scratch, "result"), GO_MODULES / module, "tool"
            if module == "kueue":
                folder, target = Path(scratch, "source"), "./cmd/kueue"
                trim.trimmed_copy(_source(folder, trim.MODULE), folder)
            go(folder, "install", *QUICK_BUILD, target, GOBIN=str(result), GOGC="400")
            for name, (package, path) in manifests.items():
                shutil.copytree(_source(folder, package) / path, result / name, copy_function=shutil.copyfile)
            built(module).parent.mkdir(exist_ok=True)
            result.rename(built(module))


def _source(folder, package):
    """Where a Go module is. One with no version has the version that `folder` pins."""
    return Path(json.loads(go(CACHE if "@" in package else folder, "mod", "download", "-json", package))["Dir"])
