"""Time mpiflow's transfers beside s5cmd, awscrt, obstore and boto3, on a MinIO of its own. Prints Markdown."""

import argparse
import compileall
import hashlib
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

from delay_proxy import delayed  # noqa: E402
from tables import machine, row, table, verdict  # noqa: E402

from mpiflow_initializers.s3.multipart import part_size  # noqa: E402
from mpiflow_initializers.staging.download import PART  # noqa: E402

KIB, MIB, GIB = 2**10, 2**20, 2**30
MPIFLOW = str(Path(sys.executable).with_name("mpiflow"))
PEERS = {"awscrt": "awscrt_client.py", "obstore": "obstore_client.py", "boto3": "boto3_loop.py"}
HYBRID = "mpiflow+obstore"
TOOLS = ("mpiflow", "s5cmd", *PEERS, HYBRID)
BUCKET = "bench"

# A child's peak memory starts at its parent's, so a small process stands between the two.
MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Data(NamedTuple):
    count: int
    size: int

    def __str__(self):
        unit, name = next(pair for pair in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if self.size >= pair[0])
        return f"{self.count:,} x {self.size / unit:.4g} {name}"

    @property
    def name(self):
        return f"{self.count}x{self.size}"

    def scaled(self, scale):
        if self.count > 100:
            return Data(max(101, round(self.count * scale)), self.size)
        return Data(self.count, max(1, round(self.size * scale / MIB)) * MIB)


class Case(NamedTuple):
    work: str
    data: Data
    delayed: bool
    target: float


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float
    servers: float
    """The CPU seconds of MinIO and the proxy."""

    def __str__(self):
        return f"{self.wall:.2f} / {self.cpu:.1f} / {self.memory / MIB:.0f}"


LARGE, SMALL = Data(4, 512 * MIB), Data(5000, 16 * KIB)
SPEED = {
    "download-large": Case("download", LARGE, False, 1.2),
    "download-small": Case("download", SMALL, True, 0.75),
    "upload-large": Case("upload", LARGE, False, 0.8),
    "upload-small": Case("upload", SMALL, True, 0.75),
    "unchanged": Case("nothing changed", SMALL, True, 1.5),
}
GROWTH = {"one-file": Data(1, 10 * GIB), "many-files": Data(100_000, KIB)}
CASES = (*SPEED, "kill", "damage", *GROWTH)


def servers_cpu():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def touch_memory(size):
    """A virtual machine may hand free memory to its host, and the next process to need it then pays seconds for it."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as memory:
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


def hashing_cpu(data):
    """The CPU seconds of SHA-256 alone for so many files of that size, from memory."""
    chunk = os.urandom(min(data.size, MIB))
    began = time.thread_time()
    for _ in range(data.count):
        digest = hashlib.sha256()
        for _ in range(data.size // len(chunk)):
            digest.update(chunk)
        digest.digest()
    return time.thread_time() - began


def floors(data, ours, s5cmd):
    """The cells of a row: what hashing and the servers cost, and the wall times that follow if every core is busy."""
    hashing, cores = hashing_cpu(data), os.cpu_count()
    walls = hashing / cores, (hashing + ours.servers) / cores, s5cmd.wall + hashing / cores
    return f"{hashing:.2f}", f"{ours.servers:.2f}", *(f"{wall:.2f} ({wall / s5cmd.wall:.2f})" for wall in walls)


class Bench:
    def __init__(self, folder, store, minio, options):
        self.folder, self.minio, self.options = folder, minio, options
        self.out, self.trash = folder / "out", store / "data/.minio.sys/tmp/.trash"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), **minio.env}
        self.local, self.stored = cache(self._local), cache(self._stored)
        self.baselines = {revision: self._check_out(revision) for revision in options.baseline}
        self.tools, self.floors = [*options.tools, *self.baselines], []
        minio.client.create_bucket(Bucket=BUCKET)

    def _check_out(self, revision):
        """The PYTHONPATH for mpiflow as of a git revision."""
        root, packages = Path(tempfile.mkdtemp(dir=self.folder)), ("components", "initializers")
        archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", revision, *packages])
        subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
        compileall.compile_dir(root, quiet=1)
        return os.pathsep.join(str(root / package) for package in packages)

    def _local(self, data):
        """A folder with one checkpoint, whose files are the data."""
        root = self.folder / data.name
        for index in range(data.count):
            path = root / "step-1" / f"{index // 1000:03}" / f"{index:06}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as stream:
                for start in range(0, data.size, 16 * MIB):
                    stream.write(os.urandom(min(16 * MIB, data.size - start)))
        (root / "step-1" / "_SUCCESS").touch()
        return root

    def _stored(self, data):
        """Put there by boto3, so that each object has a checksum to be verified against."""
        uri = f"s3://{BUCKET}/{data.name}/"
        self.run(self.command("boto3", "upload", self.local(data), uri), self.minio.endpoint)
        return uri

    def command(self, tool, work, source, destination):
        path = self.options.obstore if "obstore" in tool else self.baselines.get(tool, "")
        python = ["env", f"PYTHONPATH={path}", sys.executable]
        if tool in PEERS:
            return [*python, HERE / "peers" / PEERS[tool], source, destination]
        if tool != "s5cmd":
            script = HERE / "peers/obstore_in_mpiflow.py" if tool == HYBRID else MPIFLOW
            return [
                *python,
                script,
                *(["checkpoints", "collect"] if work == "upload" else ["stage"]),
                source,
                destination,
            ]
        verb = "sync" if work == "nothing changed" else "cp"
        paths = [f"{source}/", destination] if work == "upload" else [f"{source}*", f"{destination}/"]
        return [self.options.s5cmd, "--log", "error", verb, *paths]

    def environment(self, endpoint):
        return self.env | {"AWS_ENDPOINT_URL": endpoint, "S3_ENDPOINT_URL": endpoint}

    def run(self, command, endpoint):
        measured = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
        before = servers_cpu()
        done = subprocess.run(measured, env=self.environment(endpoint), capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr}")
        wall, cpu, memory = map(float, done.stdout.split())
        return Cost(wall, cpu, memory * (1 if sys.platform == "darwin" else KIB), servers_cpu() - before)

    def once(self, tool, work, data, endpoint):
        """One fresh process. What it transfers is checked and then removed."""
        source = self.local(data) if work == "upload" else self.stored(data)
        destination = self.new_prefix() if work == "upload" else self.out
        if work == "nothing changed" and not (destination := self.folder / f"unchanged-{tool}").exists():
            self.run(self.command(tool, "download", source, destination), self.minio.endpoint)
        os.sync()
        touch_memory(data.count * data.size + 512 * MIB)
        cost = self.run(self.command(tool, work, source, destination), endpoint)
        if work != "nothing changed":
            self.check_and_remove(destination, data)
        return cost

    def new_prefix(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex}/"

    def check_and_remove(self, destination, data):
        if isinstance(destination, Path):
            sizes = [path.stat().st_size for path in destination.rglob("*.bin")]
            shutil.rmtree(destination)
        else:
            client, sizes = self.minio.client, []
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=destination.split("/", 3)[3])
            for page in list(pages):
                sizes += [item["Size"] for item in page["Contents"] if item["Key"].endswith(".bin")]
                if data.size > MIB:  # Small objects take long to delete, and little room.
                    keys = [{"Key": item["Key"]} for item in page["Contents"]]
                    client.delete_objects(Bucket=BUCKET, Delete={"Objects": keys})
            for deleted in self.trash.glob("*"):  # MinIO frees these minutes later, too late for a store in memory.
                shutil.rmtree(deleted, ignore_errors=True)
        if sizes != [data.size] * data.count:
            sys.exit(f"{destination} does not hold {data}")

    def speed(self, case, slow):
        data, tools = case.data.scaled(self.options.scale), self.tools
        if case not in (SPEED["download-large"], SPEED["upload-small"]):
            tools = [tool for tool in tools if tool != HYBRID]
        costs, endpoint = {tool: [] for tool in tools}, slow if case.delayed else self.minio.endpoint
        self.once(tools[0], case.work, data, endpoint)  # A case's first run pays for cold caches, whichever tool it is.
        for turn in range(self.options.repeat * (3 if case.work == "nothing changed" else 1)):
            for tool in tools[turn % len(tools) :] + tools[: turn % len(tools)]:
                costs[tool].append(self.once(tool, case.work, data, endpoint))
        median = {tool: Cost(*map(statistics.median, zip(*runs, strict=True))) for tool, runs in costs.items()}
        title, ratio, target = f"{case.work} {data}{', +20 ms' if case.delayed else ''}", "-", case.target
        if {"mpiflow", "s5cmd"} <= set(tools):
            times = round(median["mpiflow"].wall / median["s5cmd"].wall, 2)
            ratio, target = f"{times:.2f}", verdict(times <= target, target)
            if case.work != "nothing changed":
                self.floors.append((title, *floors(data, median["mpiflow"], median["s5cmd"])))
        row(title, *(median.get(tool, "-") for tool in self.tools), ratio, target, f"{os.getloadavg()[0]:.1f}")

    def kill(self, tool, work, data):
        """SIGKILL once half of the bytes have passed the proxy, then run again. Returns the bytes moved twice, and
        the connections that the first run had opened.
        """
        total = data.count * data.size
        source = self.local(data) if work == "upload" else self.stored(data)
        destination = self.new_prefix() if work == "upload" else self.out
        command = self.command(tool, work, source, destination)
        with delayed(self.minio.endpoint, 0) as first:
            env = self.environment(first.endpoint)
            process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            while first.bytes < total / 2 and process.poll() is None:
                time.sleep(0.002)
            process.kill()
            process.wait()
        with delayed(self.minio.endpoint, 0) as second:
            self.run(command, second.endpoint)
        self.check_and_remove(destination, data)
        return first.bytes + second.bytes - total, first.connections

    def kills(self, tools, work, data):
        results = {tool: self.kill(tool, work, data) for tool in tools}
        cells = [f"{twice / MIB:.0f}" for twice, _ in results.values()]
        if "mpiflow" in results:
            (twice, streams), part = results["mpiflow"], part_size(data.size) if work == "upload" else PART
            parts = twice / part / streams
            cells += [streams, part // MIB, f"{parts:.2f}", verdict(parts <= 1, 1)]
        row(f"{work} {data}", *cells)

    def damage(self, tool):
        """Download small files through a proxy that flips one bit of one of them, once."""
        from support.fault_servers import Server, flipped, forwarding_to

        def flip_once(request, answer):
            reply = answer(request)
            if request.method == "GET" and request.path.endswith("000000.bin"):
                reply.body, proxy.fault = flipped(reply.body), None
            return reply

        data, file = SMALL.scaled(0), "step-1/000/000000.bin"
        command = self.command(tool, "download", self.stored(data), self.out)
        with closing(Server(forwarding_to(self.minio.endpoint))) as proxy:
            proxy.fault = flip_once
            failed = subprocess.run(command, env=self.environment(proxy.url), capture_output=True).returncode
        intact = not failed and (self.out / file).read_bytes() == (self.local(data) / file).read_bytes()
        shutil.rmtree(self.out)
        return "fails" if failed else "repairs it" if intact else "**keeps it**"

    def growth(self, largest):
        """At a tenth of the size and at the whole. The download reads what the upload wrote."""
        small, large = largest.scaled(self.options.scale / 10), largest.scaled(self.options.scale)
        walls = []
        for data in (small, large):
            prefix, source = self.new_prefix(), self._local(data)
            os.sync()
            costs = [self.run(self.command("mpiflow", "upload", source, prefix), self.minio.endpoint)]
            shutil.rmtree(source)
            for _ in ("download", "nothing changed"):
                costs.append(self.run([MPIFLOW, "stage", f"{prefix}step-1", self.out], self.minio.endpoint))
            for destination in (self.out, prefix):
                self.check_and_remove(destination, data)
            self.local.cache_clear()
            row(data, *costs)
            walls.append([cost.wall for cost in costs])
        more = large.count * large.size / (small.count * small.size)
        row(
            f"{more:.1f} times the work took",
            *(f"{after / before:.1f} times" for before, after in zip(*walls, strict=True)),
        )


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--scale", type=float, default=1, help="shrink or grow the data by this factor")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each tool; the median is shown")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--baseline", nargs="+", default=[], metavar="REV", help="also time these git revisions")
    parser.add_argument("--folder", help="where the data goes; default: the temporary folder")
    parser.add_argument("--store-folder", help="where MinIO keeps its data, such as /dev/shm; default: --folder")
    parser.add_argument("--s5cmd", default=shutil.which("s5cmd") or Path.home() / ".cache/mpiflow-s5cmd/bin/s5cmd")
    parser.add_argument("--obstore", type=Path, default=HERE.parent / ".venvs/obstore", help="where it is installed")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}; choose from {', '.join(CASES)}")
    options.cases = options.cases or CASES
    if "s5cmd" in options.tools and set(options.cases) & set(SPEED) and not shutil.which(options.s5cmd):
        parser.error("s5cmd is not installed: put it (conda-forge: s5cmd) on PATH, or give --s5cmd")
    if {"obstore", HYBRID} & set(options.tools) and not (options.obstore / "obstore").is_dir():
        parser.error("obstore is not installed: run `make bench-transfers`, or give --obstore")
    needed = (36 if "one-file" in options.cases else 12) * options.scale
    if shutil.disk_usage(options.folder or tempfile.gettempdir()).free < needed * GIB:
        parser.error(f"these cases need {needed:.0f} GiB of free disk: give --folder or --scale")
    return options


def main():
    import pytest

    from support.minio import minio_program, running_minio

    options = parse_options()
    try:
        minio_program()
    except (pytest.skip.Exception, pytest.fail.Exception) as absent:
        sys.exit(str(absent))
    with ExitStack() as stack:
        folder, store = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mpiflow-bench-", dir=parent)))
            for parent in (options.folder, options.store_folder or options.folder)
        )
        bench = Bench(folder, store, stack.enter_context(running_minio(store)), options)
        machine()
        if names := [name for name in SPEED if name in options.cases]:
            slow = stack.enter_context(delayed(bench.minio.endpoint, 0.020)).endpoint
            caption = (
                f"Wall s / CPU s / peak MiB, median of {options.repeat} (three times as many for nothing changed):"
            )
            table(caption, "Work", *bench.tools, "Times s5cmd", "Target", "Load")
            for name in names:
                bench.speed(SPEED[name], slow)
        if bench.floors:
            columns = (
                "SHA-256, CPU s",
                "MinIO and proxy, CPU s",
                "SHA-256 alone",
                "With the servers",
                "s5cmd plus SHA-256",
            )
            table("Floors with every core busy, in wall s (and times s5cmd):", "Work", *columns)
            for cells in bench.floors:
                row(*cells)
        libraries = [tool for tool in ("mpiflow", "awscrt", "obstore") if tool in options.tools]
        if "kill" in options.cases:
            data = LARGE.scaled(options.scale)
            ours = ("mpiflow's streams", "Part, MiB", "Parts for each stream", "Target") * ("mpiflow" in libraries)
            table("MiB that are moved twice after a kill half-way:", "Work", *libraries, *ours)
            for work in ("download", "upload"):
                bench.kills(libraries, work, data)
        if "damage" in options.cases:
            table("A download in which one bit is flipped:", *libraries)
            row(*map(bench.damage, libraries))
        if names := [name for name in GROWTH if name in options.cases]:
            caption = "mpiflow as the work grows, wall s / CPU s / peak MiB (target: under 300 MiB, and linear):"
            table(caption, "Data", "Upload", "Download", "Nothing changed")
            for name in names:
                bench.growth(GROWTH[name])


if __name__ == "__main__":
    main()
