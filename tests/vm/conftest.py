"""One virtual machine for `make test-vm`; see docs/testing.md."""

import tempfile
from pathlib import Path

import pytest

from cluster.harness import images, programs
from vm import machine
from vm.pods import Kubelet

IMAGES = ("initializer", "openmpi4", "openmpi5", "mpich", "intel")


@pytest.fixture(scope="session")
def kubelet():
    programs.install_debian_packages()
    machine.install()
    unpacked = dict(zip(IMAGES, map(machine.unpack, images.build(IMAGES)[1:]), strict=True))
    with tempfile.TemporaryDirectory() as folder, machine.started(Path(folder)) as running:
        running.sh(Path(__file__).with_name("network.sh").read_text())
        yield Kubelet(running, unpacked)


@pytest.fixture
def sh(kubelet):
    return kubelet.machine.sh
