"""A virtual machine with Debian's kernel, which has Soft-RoCE and an NFS server. It has no network card."""

import hashlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from cluster.harness.host import CACHE, announced, locked, run

FOLDER = CACHE / "vm"
"""The machine reads this as /cache."""
PACKAGES = "base-files,busybox-static,crun,dash,iproute2,kmod,linux-image-amd64,mount,nfs-kernel-server,util-linux"
SYSTEM = FOLDER / f"system-{hashlib.sha256(PACKAGES.encode()).hexdigest()[:12]}"
_HOST_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "mkfs.ext4": "e2fsprogs",
    "modprobe": "kmod",
    "ssh-keygen": "openssh-client",
}
_BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
_FOR_SPEED = "norandmaps mitigations=off init_on_alloc=0 apparmor=0 audit=0"
"""With random addresses, QEMU would translate each library again for each process."""
_END = "end of the script:"


def install():
    with locked("vm"):
        if wanted := [package for program, package in _HOST_PACKAGES.items() if not shutil.which(program)]:
            apt = ["apt-get", "-o", "DPkg::Lock::Timeout=600", "--yes", "--no-install-recommends"]
            run(*apt, "update")
            run(*apt, "install", *wanted, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
        if not SYSTEM.exists():
            with announced("Unpacking the virtual machine's system"), _made(SYSTEM) as root:
                run("mmdebstrap", "--variant=extract", f"--include={PACKAGES}", "bookworm", root)
                run("depmod", "--basedir", root, _release(root))


def unpack(archive):
    """An image's files, as the machine finds them, and its settings."""
    root = FOLDER / archive.stem
    with locked("vm"), tarfile.open(archive) as image:
        [manifest] = json.load(image.extractfile("manifest.json"))
        if not root.exists():
            for older in FOLDER.glob(f"{archive.stem.partition('-')[0]}-*"):
                shutil.rmtree(older)
            with _made(root) as unfinished:
                for layer in manifest["Layers"]:
                    files = image.extractfile(layer).read()
                    subprocess.run(["tar", "--extract", "--numeric-owner", "-C", unfinished], input=files, check=True)
        return f"/cache/{root.name}", json.load(image.extractfile(manifest["Config"]))["config"]


class Machine:
    def __init__(self, shared, port):
        self.shared = shared
        """The machine has this as /shared."""
        self._port = port

    def sh(self, script):
        """Runs it as root, and gives its output."""
        self._port.write(f'sh -ec {shlex.quote(script)} < /dev/null; printf "\\n{_END}%s\\n" $?\n')
        self._port.flush()
        lines = []
        for line in self._port:
            if line.startswith(_END):
                assert line == f"{_END}0\n", f"{script}\n{''.join(lines)}"
                return "".join(lines).strip()
            lines.append(line)
        raise RuntimeError(f"The machine has stopped:\n{(self.shared.parent / 'console').read_text()[-3000:]}")


@contextmanager
def started(folder):
    """Emulated, so that it also runs where KVM is missing or cannot boot an ordinary kernel."""
    (folder / "shared").mkdir()
    run("mkfs.ext4", "-q", folder / "disk", "2G")
    share = "local,security_model=passthrough,multidevs=remap"
    command = [
        *["setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-accel", "tcg", "-cpu", "max,la57=off,erms=off"],
        *["-m", "4G", "-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{folder}/console"],
        *["-kernel", SYSTEM / f"boot/vmlinuz-{_release(SYSTEM)}", "-initrd", _initramfs(folder)],
        *["-append", f"console=ttyS0 quiet panic=-1 {_FOR_SPEED} system={SYSTEM.name}"],
        *["-virtfs", f"{share},mount_tag=cache,path={FOLDER},readonly=on"],
        *["-virtfs", f"{share},mount_tag=shared,path={folder}/shared"],
        *["-drive", f"file={folder}/disk,format=raw,if=virtio,cache=unsafe", "-device", "virtio-serial"],
        *["-chardev", f"socket,id=shell,path={folder}/shell", "-device", "virtserialport,chardev=shell"],
    ]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "shell"))
        listener.listen()
        listener.settimeout(60)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as qemu:
            try:
                with listener.accept()[0] as connection, connection.makefile("rw", errors="replace") as port:
                    assert port.readline() == "ready\n", (folder / "console").read_text()[-3000:]
                    yield Machine(folder / "shared", port)
            finally:
                qemu.kill()


def _initramfs(folder):
    root = folder / "initramfs"
    (root / "modules").mkdir(parents=True)
    (root / "bin").mkdir()
    shutil.copy(SYSTEM / "bin/busybox", root / "bin")
    shutil.copy(Path(__file__).with_name("init"), root)
    plan = run("modprobe", "-d", SYSTEM, "-S", _release(SYSTEM), "--show-depends", "--all", *_BOOT_MODULES)
    for index, module in enumerate(dict.fromkeys(line.split()[1] for line in plan.splitlines())):
        shutil.copy(module, root / f"modules/{index:02}.ko")
    run("sh", "-c", "find . | bin/busybox cpio -o -H newc > ../initrd", cwd=root)
    return folder / "initrd"


def _release(root):
    return next((root / "lib/modules").iterdir()).name


@contextmanager
def _made(folder):
    """The folder appears only once it is whole."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        (unfinished := Path(scratch, "root")).mkdir()
        yield unfinished
        unfinished.rename(folder)
