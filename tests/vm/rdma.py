"""`rdma:` on a Soft-RoCE device, which two workers' pods share."""

import pytest

from mpiflow.workflows.probe import probe_job
from vm.pods import PATIENCE, record_of

pytestmark = pytest.mark.timeout(2 * PATIENCE)

MPIS = ("openmpi4", "openmpi5", "mpich", "intel")
SIZE = 2**20
PACKET = 1024
"""The most that a RoCE packet carries on a link with an MTU of 1500."""
BROADCAST = f"""
from mpi4py import MPI

def through_sockets():
    return sum(int(line.split()[9]) for line in open("/proc/net/dev").readlines()[2:])

sent = bytes(range(256)) * ({SIZE} // 256)
data = bytearray(sent if MPI.COMM_WORLD.rank == 0 else len(sent))
before = through_sockets()
MPI.COMM_WORLD.Bcast(data)
MPI.COMM_WORLD.Barrier()
assert data == sent
if MPI.COMM_WORLD.rank == 0:
    print("report", through_sockets() - before)
"""
WARNING = "may fall back to TCP"


def broadcast(kubelet, image, without_device=(), **rdma):
    record = record_of(name="rdma", image=image, command=["python", "-c", BROADCAST], rdma=rdma or True)
    return kubelet.attempt(record, without_device=without_device)


def packets(kubelet):
    """All that the device has sent. Pods cannot read its counters."""
    return int(kubelet.machine.sh("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"))


def traffic(kubelet, image, **options):
    """A broadcast's RoCE packets, the bytes that rank 0's interfaces sent meanwhile, and its log."""
    before, gang = packets(kubelet), broadcast(kubelet, image, **options)
    assert gang.wait() == 0, gang.diagnosis()
    [socket_bytes], verbs_packets = gang.reports(), packets(kubelet) - before
    print(f"{image}: {verbs_packets} RoCE packets, {socket_bytes} bytes through sockets")
    return verbs_packets, socket_bytes, gang.launcher.log()


def refusal(gang):
    assert gang.wait() != 0
    assert gang.reports() == []
    diagnosis = gang.diagnosis()
    print(diagnosis)
    assert (diagnosis.kind, diagnosis.worth_retrying) == ("rdma-missing", False)
    return diagnosis


@pytest.mark.parametrize(("image", "allow_tcp"), [*((image, False) for image in MPIS), ("openmpi4", True)])
def test_the_data_goes_over_verbs_and_not_over_the_pod_network(kubelet, image, allow_tcp):
    verbs_packets, socket_bytes, log = traffic(kubelet, image, allow_tcp=allow_tcp)

    assert verbs_packets >= SIZE / PACKET
    assert socket_bytes < SIZE / 20
    assert WARNING not in log


def test_a_worker_with_no_device_fails_the_job(kubelet):
    diagnosis = refusal(broadcast(kubelet, "openmpi4", without_device=[1]))

    assert diagnosis.summary == "worker 1 has no usable RDMA device"


def test_a_port_that_is_down_fails_the_job(kubelet, sh):
    sh("ip link set fabric carrier off")
    try:
        diagnosis = refusal(broadcast(kubelet, "openmpi4"))
    finally:
        sh("ip link set fabric carrier on")

    assert "link is down" in diagnosis.summary
    assert diagnosis.evidence == ("no port is active: rxe0 port 1 is DOWN",)


@pytest.mark.parametrize("image", MPIS)
def test_an_mpi_that_cannot_use_the_device_fails_the_job(kubelet, sh, image):
    providers = f"{kubelet.root(image)}/etc/libibverbs.d"
    sh(f"mv {providers}/rxe.driver {providers}/..")
    try:
        refusal(broadcast(kubelet, image))
    finally:
        sh(f"mv {providers}/../rxe.driver {providers}")


@pytest.mark.parametrize("image", MPIS)
def test_with_allow_tcp_a_worker_with_no_device_is_reached_over_tcp_and_says_so(kubelet, image):
    verbs_packets, socket_bytes, log = traffic(kubelet, image, without_device=[1], allow_tcp=True)

    assert verbs_packets < SIZE / PACKET / 20
    assert socket_bytes >= SIZE
    assert f"worker 1 {WARNING}, as rdma.allow_tcp permits: no device" in log


def test_the_probe_names_the_device_and_measures_the_link_over_it(kubelet):
    job = probe_job(record_of(name="rdma", image="openmpi4", command=["train"], rdma=True).job, 2)
    before = packets(kubelet)

    gang = kubelet.attempt(record_of(**job.to_dict() | {"timeout": PATIENCE}))

    assert gang.wait() == 0
    assert gang.launcher.log().count("rdma=rxe0 memlock=unlimited") == 2
    assert "link latency=" in gang.launcher.log()
    assert packets(kubelet) - before > 10 * 4 * SIZE / PACKET
