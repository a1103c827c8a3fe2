"""Tells from a rank's frames and its wait in the kernel what kind of call it is in. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mpiflow.agent.hangs.stacks import Frame

_COLLECTIVES = r"all_?reduce|all_?gather|all_?to_?all|reduce_scatter|bcast|barrier|sendrecv"
_SOURCE = re.compile(
    rf"(?i:\b\w*(?:{_COLLECTIVES})\w*\()"
    r"|\.(?:Recv|Send|Ssend|Wait(?:all|any|some)?|Reduce|Gatherv?|Scatterv?|Probe|Split|Dup|Init(?:_thread)?)\("
    r"|(?i:(?:comm|world|dist|hvd|mpi)\w*\.(?:recv|s?send|reduce|gather|scatter|probe|broadcast|waitall)\()"
    r"|\.(?:recv|s?send|reduce|gather|scatter|probe)\(.*\b(?:source|dest|root|tag)=|\.recv\(\)"
    r"|\b(?:req|request|work|handle)\w*(?:\[\w+\])?\.wait\(\)|\bfrom mpi4py import MPI\b"
)
_MODULES = re.compile(r"/torch/distributed/(?:distributed_c10d|rendezvous)\.py$|/horovod/.*mpi_ops\.py$|/mpi4py/")
_NATIVE = re.compile(r"\((?:libmpi|libopen-pal|libnccl|librccl|libgloo|MPI\.)|\bc10d::|\bgloo::|^nccl|^P?MPI_")
_BINDINGS = re.compile(r"\((?:MPI\.|libtorch)")
_RUNTIME = re.compile(r"\((?:libpython|python|libc[.-]|ld-)")
_GPU_NATIVE = re.compile(r"\((?:libcuda|libamdhip|libhsa)|^(?:cuda|cu|hip)\w+Synchronize")
_GPU_SOURCE = re.compile(r"\b(?:synchronize|block_until_ready)\(")
_BACKWARD = re.compile(r"/torch/autograd/(?:graph|__init__)\.py$")
_FINALIZE = re.compile(r"\bMPI[._]Finalize\b|^PMPI_Finalize|^ompi_mpi_finalize")
_FLUSH_NATIVE = re.compile(r"^_*(?:libc_)?(?:f?sync|fdatasync|msync|syncfs|close|rename\w*) ")
_FLUSH_SOURCE = re.compile(r"\b(?:f?sync|fdatasync)\(")
_FLUSH_KERNEL = re.compile(r"sync|writeback|dirty_pages|jbd2|log_force|wb_wait|commit")
_SAVING = re.compile(r"(?i)save|write|dump|close")
_STORAGE = re.compile(r"request_wait_answer|fuse")
_SOCKET = re.compile(r"sk_wait|wait_woken|unix_stream|sock_|tcp_|wait_for_more_packets|skb")
_SOCKET_MODULES = re.compile(r"/python[\d.]+/(?:socket|ssl|http/client)\.py$")
_POLLING_MODULES = re.compile(r"/python[\d.]+/(?:threading|queue|selectors|subprocess|multiprocessing/\w+)\.py$")
_CONNECTING = re.compile(r"rendezvous|init_process_group|_store|_new_process_group")


class Call(NamedTuple):
    kind: str = ""
    """`communication`, `gpu`, `backward`, `flushing`, `finished`, or empty for any other."""
    sure: bool = False
    """For communication: that the same Python line cannot be computing instead, as within a solver that uses MPI."""


def recognise(frames: Sequence[Frame], source: str, native: Sequence[str], state: str, wchan: str) -> Call:
    """`source` is the innermost frame's line, and `state` the kernel's letter."""
    if _FINALIZE.search(source) or any(map(_FINALIZE.search, native)):
        return Call("finished")
    if any(map(_GPU_NATIVE.search, native)) or _GPU_SOURCE.search(source):
        return Call("gpu")
    in_module = bool(frames and _MODULES.search(frames[0].file))
    if any(map(_NATIVE.search, native)):
        called = [frame for frame in native if not _RUNTIME.search(frame)]
        return Call("communication", in_module or bool(called and _BINDINGS.search(called[-1])))
    if in_module or (_SOURCE.search(source) and all(map(_RUNTIME.search, native))):
        return Call("communication", in_module or (source.count("(") <= 1 and "@" not in source))
    if state == "S" and frames and _BACKWARD.search(frames[0].file):
        return Call("backward")  # Another thread runs it, and in DDP waits for the other ranks.
    saving = _on_storage(state, wchan) and any(map(_SAVING.search, (source, *(frame.function for frame in frames))))
    if saving or any(map(_FLUSH_NATIVE.search, native[:2])) or _FLUSH_SOURCE.search(source):
        return Call("flushing")
    return Call("flushing" if _FLUSH_KERNEL.search(wchan) else "")


def kind_of_wait(frames: Sequence[Frame], source: str, state: str, wchan: str) -> str:
    """What it means if the thread keeps waking: `data` arrives, a `timer` runs out, or empty if that is not known."""
    if _on_storage(state, wchan) or _SOCKET.search(wchan) or reads_socket(frames):
        return "data"
    if any("/asyncio/" in frame.file for frame in frames[:3]):
        return ""
    in_module = bool(frames and _POLLING_MODULES.search(frames[0].file))
    return "timer" if in_module or "sleep(" in source or re.search("nanosleep|do_wait|sigsuspend", wchan) else ""


def reads_socket(frames: Sequence[Frame]) -> bool:
    return bool(frames and _SOCKET_MODULES.search(frames[0].file))


def is_connecting(frames: Sequence[Frame]) -> bool:
    """While torch.distributed connects, it takes any signal for an error."""
    return any(_CONNECTING.search(frame.function) for frame in frames if not frame.is_users)


def _on_storage(state: str, wchan: str) -> bool:
    return state == "D" or bool(_STORAGE.search(wchan))
