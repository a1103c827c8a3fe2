"""Loaded as `sitecustomize` by a rank that is a Python program.

mpi4py calls MPI_Finalize on the way out even after an error, and so waits for ever for peers that are themselves
waiting in a collective. Here a failing rank exits at once. An mpi4py built for another MPI than mpirun's makes every
rank a singleton (world size 1) and exits 0; here that is a failure.

A launcher that every rank starts from a script file is a failure too: the training would run several times over.

It also lets the agent see whether a quiet rank works: agent/hangs/signals.py is the other side of that.

It tells the agent of TensorBoard's event files, and with `tracking` it has rank_mlflow.py attach to MLflow.

This file runs in the training image's Python, so it uses the standard library alone and the syntax of Python 3.6.
"""

import atexit
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

FOLDER = os.path.dirname(__file__)
_exit_codes: "list[object]" = []
_RANK_FILES = os.path.join(FOLDER, os.environ.get("RANK", ""))
_PID = os.getpid()
_MARK_SIGNAL, _STACK_SIGNAL = 60, 61  # Real-time signals, far from those that libraries take.
_PR_SET_PTRACER = 0x59616D61
_LAUNCHERS = ("torchrun", "deepspeed", "horovodrun", "accelerate-launch")
_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_MPI_LAUNCHERS = ("mpirun", "mpiexec", "prterun", "orterun")
_NODE_FLAGS = ("--nnodes", "--num-nodes", "--num-machines")
_QUESTIONS = ("--version", "--help", "-h", "--check-build", "-cb")


def _restore_pythonpath() -> None:
    """Give the program its original PYTHONPATH, and load the sitecustomize that this one shadows."""
    first, separator, rest = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if first == FOLDER and separator:
        os.environ["PYTHONPATH"] = rest
    elif first == FOLDER:
        del os.environ["PYTHONPATH"]
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def _set_unexportable_variables() -> None:
    """A shell drops a name such as SM_CHANNEL_EVAL-SET, so those come as JSON."""
    if "MPIFLOW_UNEXPORTABLE" in os.environ:
        import json

        os.environ.update(json.loads(os.environ.pop("MPIFLOW_UNEXPORTABLE")))


def _note_exit_codes() -> None:
    """An atexit hook cannot see an uncaught SystemExit, but the interpreter reads its `code` with no frame running."""
    import ctypes
    import gc

    members = gc.get_referents(SystemExit.__dict__)[0]
    slot = members["code"]

    def read(error: BaseException) -> object:
        code = slot.__get__(error)
        if sys._getframe().f_back is None:
            _exit_codes.append(code)
        return code

    members["code"] = property(read, slot.__set__, slot.__delete__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))


def _exit(status: object = None) -> None:
    """Replaces sys.exit, which before Python 3.12 may end a program without creating a SystemExit instance."""
    raise SystemExit(status)


def _exit_now(code: int) -> None:
    import contextlib
    import gc
    import io

    for candidate in gc.get_objects():
        if issubclass(type(candidate), io.IOBase):
            with contextlib.suppress(Exception):
                candidate.flush()
    os._exit(code)


def _skip_finalize_after_failure() -> None:
    if "mpi4py.MPI" not in sys.modules:
        return
    if _exit_codes:
        code = _exit_codes[-1]
        if code not in (None, 0):
            _exit_now(code if isinstance(code, int) else 1)
    elif getattr(sys, "last_value", None) is not None:
        _exit_now(1)


def _check_world() -> None:
    mpi = sys.modules["mpi4py.MPI"]
    if not mpi.Is_initialized():
        return
    size, expected = mpi.COMM_WORLD.Get_size(), os.environ.get("WORLD_SIZE", "")
    if expected.isdecimal() and size != int(expected):
        _fail(
            f"kind=wrong-world-size rank={os.environ.get('RANK')} -- mpirun started {expected} ranks, but "
            f"MPI_COMM_WORLD has {size}: mpi4py and mpirun may come from different MPIs"
        )


def _fail(fault: str) -> None:
    with open(os.path.join(FOLDER, "events"), "a") as events:
        events.write(f"[mpiflow] fault {fault}\n")
    _exit_now(1)


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return file.read().decode(errors="replace")


def _own_launcher(words: "list[str]") -> str:
    """The launcher that Python runs with these arguments, if any."""
    while words and words[0].startswith("-") and words[0] not in ("-m", "-c"):
        words = words[2 if words[0] in ("-W", "-X") else 1 :]
    first, second = [*words, "", ""][:2]
    name = os.path.basename(first)
    if second in _QUESTIONS:
        return ""
    if (name, second) == ("accelerate", "launch"):
        return "accelerate launch"
    return name if name in _LAUNCHERS else second if first == "-m" and second in _MODULES else ""


def _mpirun_above(rank: str) -> str:
    """An mpirun between the rank's own process and this one. The one that started the ranks is above both."""
    pid, top, found = str(_PID), _read(os.path.join(FOLDER, rank + ".pid")).strip(), ""
    while pid != top:  # With no way up to the rank, this ends with an error.
        pid = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()[1]
        name = _read(f"/proc/{pid}/comm").strip().partition(".")[0]
        found = "mpirun" if name in _MPI_LAUNCHERS else found
    return found


def _refuse_nested_launcher() -> None:
    """A script may start a launcher on one rank, or on each worker as one node of several."""
    rank, size, local_rank = os.environ["MPIFLOW_PLACE"].split()
    if rank == "0":
        return
    words = _read("/proc/self/cmdline").split("\0")[1:]
    launcher = _own_launcher(words) or _mpirun_above(rank)
    if launcher:
        parts = [part for word in words for part in word.replace("_", "-").split("=")]
        nodes = [parts[at + 1] for at in range(len(parts) - 1) if parts[at] in _NODE_FLAGS]
        nodes = nodes or [os.environ.get("PET_NNODES", "2" if {"--config-file", "--hostfile"} & set(parts) else "1")]
        if nodes[0] != size and (local_rank != "0" or nodes[0] == "1"):
            _fail(f"kind=nested-launcher rank={rank} -- rank {rank} of {size} started {launcher}")


def _after_mpi4py(module: ModuleType) -> None:
    _check_world()
    if sys.implementation.name == "cpython":
        _note_exit_codes()


def _after_event_writer(module: ModuleType) -> None:
    """TensorBoard's and tensorboardX's. On a cluster the code is read-only, and their default folder is inside it."""
    if not hasattr(module, "EventFileWriter") or "MPIFLOW_OUTPUT" not in os.environ:
        return
    original = module.EventFileWriter.__init__
    spare = os.path.join(os.path.dirname(os.environ["MPIFLOW_OUTPUT"]), "logs", "tensorboard")
    spare = os.path.join(spare, "rank-" + os.environ.get("RANK", ""))

    def create(writer: object, logdir: str, *arguments: object, **options: object) -> None:
        if "://" not in str(logdir) and _is_read_only(os.path.abspath(logdir)):
            logdir = os.path.join(spare, os.path.basename(os.path.abspath(logdir)))
        original(writer, logdir, *arguments, **options)
        path = str(getattr(getattr(writer, "_ev_writer", writer), "_file_name", ""))
        if path and "://" not in path:
            _write(".tensorboard", os.O_APPEND, os.fsencode(os.path.realpath(path)) + b"\0")

    module.EventFileWriter.__init__ = create


def _is_read_only(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return not os.access(path, os.W_OK)


def _after_mlflow(module: ModuleType) -> None:
    import importlib.util

    spec = importlib.util.spec_from_file_location("mpiflow_mlflow", os.path.join(FOLDER, "mpiflow_mlflow.py"))
    try:
        ours = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
        spec.loader.exec_module(ours)  # type: ignore[union-attr]
        ours.attach(module, FOLDER)
    except Exception as error:
        sys.stderr.write(f"mpiflow: this script's MLflow calls go straight to the server: {error!r}\n")


class _AfterImport:
    """Lets the other finders find a module, and calls a function once it has loaded."""

    def __init__(self) -> None:
        self._waiting = {
            "mpi4py.MPI": _after_mpi4py,
            "tensorboard.summary.writer.event_file_writer": _after_event_writer,
            "tensorboardX.event_file_writer": _after_event_writer,
        }
        if "MPIFLOW_TRACKING" in os.environ and os.path.exists(os.path.join(FOLDER, "mpiflow_mlflow.py")):
            self._waiting["mlflow"] = _after_mlflow

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        after = self._waiting.pop(name, None)
        if after is None:
            return None
        import importlib.util

        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._waiting[name] = after  # A library may only be asking whether the module is installed.
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and name in self._waiting:
                self._waiting.pop(name)(module)

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


def _write(ending: str, mode: int, data: bytes) -> None:
    try:
        file = os.open(_RANK_FILES + ending, os.O_WRONLY | os.O_CREAT | mode, 0o666)
        try:
            os.write(file, data)
        finally:
            os.close(file)
    except OSError:
        pass


def _leave_mark(number: int, frame: object) -> None:
    """Python runs a handler between two instructions, so a mark proves that the last call into C has returned."""
    _write(".marks", os.O_APPEND, b".")


def _note_finished() -> None:
    if os.getpid() == _PID:
        _write(".finished", os.O_TRUNC, str(_PID).encode())


def _answer_signals() -> None:
    import faulthandler

    signal = __import__("_signal")  # `signal` would import enum.
    stack = os.open(_RANK_FILES + ".stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    _write(".finished", os.O_TRUNC, b"")
    signal.signal(_MARK_SIGNAL, _leave_mark)
    signal.siginterrupt(_MARK_SIGNAL, False)
    faulthandler.register(_STACK_SIGNAL, stack, all_threads=False)


def _allow_agent_to_trace() -> None:
    """Under Yama's first level only an ancestor may read a process, and py-spy is a child of the agent."""
    with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as scope:
        if scope.read().strip() != b"1":
            return
    import ctypes

    with open(os.path.join(FOLDER, "agent.pid"), "rb") as agent:
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (int(agent.read()), 0, 0, 0)))


def _check_and_let_agent_look() -> None:
    for step in (_refuse_nested_launcher, _answer_signals, _allow_agent_to_trace):
        try:  # noqa: SIM105 (contextlib takes time to import)
            step()
        except Exception:
            pass


if __name__ == "sitecustomize":
    if sys.platform == "linux" and "RANK" in os.environ:
        _check_and_let_agent_look()
        atexit.register(_note_finished)  # The first to be registered runs last.
    atexit.register(_skip_finalize_after_failure)
    if sys.version_info < (3, 12):
        sys.exit = _exit  # type: ignore[assignment]
    sys.meta_path.insert(0, _AfterImport())
    _set_unexportable_variables()
    _restore_pythonpath()
