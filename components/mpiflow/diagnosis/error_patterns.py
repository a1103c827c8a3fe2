"""Patterns for what programs print when they fail. In each table the first match wins, so specific ones go first."""

import re

from mpiflow.diagnosis import failure_kinds
from mpiflow.diagnosis.failure_kinds import Patterns

NO_PML = (
    r"No components were able to be opened in the pml framework|PML ucx cannot be selected"
    r"|Framework: +pml +Component: +ucx"
)
CANNOT_REACH = r"Cannot reach (?P<name>\w+://[^\s(]*[^\s(.,])"
"""A task's error for a store that never answered."""

MPIRUN_REFUSALS: Patterns = (
    (r"has detected an attempt to run as root", failure_kinds.ROOT_REFUSED),
    (r"does not support recursive calls", failure_kinds.NESTED_LAUNCHER),
    (r"There are not enough slots available", failure_kinds.TOO_FEW_SLOTS),
)

RANK_PATTERNS: Patterns = (
    (
        r"uncorrectable (?:ECC|NVLink) error|GPU is lost|has fallen off the bus|cudaErrorECCUncorrectable",
        failure_kinds.BAD_GPU,
    ),
    (
        r"(?:CUDA|HIP) (?:error: )?out of memory|Cuda failure (?:2 )?'out of memory'|CUBLAS_STATUS_ALLOC_FAILED"
        r"|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor.*GPU|cudaErrorMemoryAllocation",
        failure_kinds.GPU_OOM,
    ),
    (
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient|cudaErrorInsufficientDriver"
        r"|no kernel image is available for execution|PTX was compiled with an unsupported toolchain"
        r"|unsupported display driver / cuda driver combination|forward compatibility was attempted on non supported",
        failure_kinds.GPU_DRIVER,
    ),
    (r"Found no NVIDIA driver on your system|libcuda\.so\.1: cannot open shared", failure_kinds.NO_GPU_DRIVER),
    (r"Failed to find C compiler|No working C\+\+ compiler found|Python\.h: No such file", failure_kinds.NO_COMPILER),
    (
        r"Error while creating shared memory segment|failed to extend /dev/shm/|out of shared memory"
        r"|insufficient shared memory|unable to write to file </torch_|No space left on device: '/dev/shm",
        failure_kinds.SHM_FULL,
    ),
    (
        r"ibv_(?:reg_mr|create_cq|create_qp).* failed.*Cannot allocate memory|Please set max locked memory",
        failure_kinds.LOCKED_MEMORY,
    ),
    (r"Multiple Ranks are using the same GPU|Duplicate GPU detected|invalid device ordinal", failure_kinds.GPU_SHARED),
    (
        r"Bootstrap : no socket interface found|UCX +ERROR.*not available, please use one or more of"
        r"|gloo.*Unable to find address for",
        failure_kinds.WRONG_INTERFACE,
    ),
    (r"libibverbs\.so[.\d]*: cannot open shared", failure_kinds.NO_VERBS),
    (NO_PML, failure_kinds.NO_UCX),
    (r"UCX +ERROR +no active messages transport|OFI fi_getinfo\(\) failed", failure_kinds.NO_TRANSPORT),
    (r"network IB not found|Failed to initialize any NET plugin", failure_kinds.RDMA_MISSING),
    (
        r"^(?!.*NCCL INFO).*(?:Got completion (?:with error|from peer .* with (?:status=|error))"
        r"|Call to ibv_modify_qp failed|Transport retry count exceeded|UD endpoint .* unhandled timeout error)",
        failure_kinds.FABRIC_FAULT,
    ),
    (
        r"^(?:[\w.]*\.\w*|)MemoryError\b|std::bad_alloc|DefaultCPUAllocator: (?:can't allocate|not enough) memory"
        r"|\[Errno 12\] Cannot allocate memory",
        failure_kinds.HOST_OOM,
    ),
    (r"No space left on device|Disk quota exceeded", failure_kinds.DISK_FULL),
    (r"Read-only file system|Permission denied: '[^']*/inputs/sha256-", failure_kinds.READ_ONLY),
    (
        r"FileNotFoundError.*trainer_state\.json|is not a distributed checkpoint|Can't find a valid checkpoint at",
        failure_kinds.BAD_CHECKPOINT,
    ),
    (r"(?:^ModuleNotFoundError|python[\d.]*): No module named '?(?P<name>[\w.]+)", failure_kinds.MODULE_MISSING),
    (
        r"(?:^ImportError|error while loading shared libraries): (?P<name>\S+): cannot open shared",
        failure_kinds.MODULE_MISSING,
    ),
    (r"python[\d.]*: can't open file '(?:[^']*/inputs/sha256-\w+/)?(?P<name>[^']+)'", failure_kinds.SCRIPT_MISSING),
    (r"sh: \d+: cannot open (?P<name>.+): No such file", failure_kinds.SCRIPT_MISSING),
    *MPIRUN_REFUSALS,
    (
        r"DataLoader worker .* killed by signal: (?P<signal>Killed)",
        failure_kinds.KILLED.with_summary("{who} lost a data loader process to SIGKILL"),
    ),
)

LAUNCHER_PATTERNS: Patterns = (
    *MPIRUN_REFUSALS,
    (r'No user exists for uid|chroot\("/run/sshd"\): Operation not permitted', failure_kinds.NO_USER),
    (
        r"Permissions \d+ for .* are too open|bad ownership or modes for|Host key verification failed",
        failure_kinds.KEY_REFUSED,
    ),
    (r"no hostkeys available|Bind to port .* failed|Missing privilege separation directory", failure_kinds.SSHD_BROKEN),
    (
        r"\b(?P<name>orted|prted|hydra_pmi_proxy|mpirun|mpiexec|sshd?): (?:command )?not found",
        failure_kinds.PROGRAM_MISSING.with_summary("the image has no {name} on its PATH"),
    ),
    (
        r"unable to find the specified executable|unable to launch the specified application",
        failure_kinds.PROGRAM_MISSING,
    ),
    (r"No network interfaces were found for out-of-band", failure_kinds.NO_INTERFACE),
    (r"Permission denied \(publickey", failure_kinds.KEY_REFUSED),
    (r"No space left on device|Disk quota exceeded", failure_kinds.DISK_FULL),
    (r"connect to .*(?:Connection refused|timed out|No route to host)", failure_kinds.SSHD_UNREACHABLE),
    (r"Could not resolve hostname", failure_kinds.NAME_UNRESOLVED),
)
"""These count only if some rank never started, because ssh may fail at first and succeed on a retry."""

NOT_FOUND = re.compile(
    r"(?P<name>[^\s:]+): (?:command not found|not found|No such file or directory|Permission denied)$"
)

PEER_LOST = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer|remote process exited|ncclRemoteError"
    r"|NCCL communicator was aborted"
    r"|MPI_ERR_PROC_(?:FAILED|ABORTED)|Socket closed|Horovod has been shut down|DistNetworkError.*(?:recv|Broken pipe)"
)
"""Means that a peer died, but only together with a match of `COLLECTIVE_LIBRARY`."""

COLLECTIVE_LIBRARY = re.compile(r"(?i)nccl|gloo|c10d|torch[./]distributed|MPI_ERR|btl|\bucx\b|horovod")

COLLECTIVE_TIMEOUT = re.compile(
    r"Watchdog caught collective operation timeout|Stalled ranks:|Timed out waiting \d+ms for (?:recv|send) operation"
)

LIBRARY_WARNING = re.compile(r"NCCL WARN|UCX +ERROR|UserWarning: CUDA initialization:")
"""NCCL, UCX and PyTorch print the cause as a separate warning, and then raise a generic error."""

HARMLESS = re.compile(
    r"(?i)\b(?:retrying|will retry|trying again|falling back|recover(?:ed|ing)|ignor(?:ed|ing)|skipping|continuing"
    r"|caught|handled|hint|tip|note|info|(?<!<no )debug|if you)\b|warning\b"
)
"""Marks a line, outside a traceback, that mentions a failure without being one."""

MPI_ABORT = re.compile(
    r"MPI_ABORT was invoked on rank (?P<rank>\d+) in communicator MPI_COMM_WORLD "
    r".{0,120}?[Ee]rrorcode:? (?P<code>-?\d+)"
)
MPI_ERROR = re.compile(
    r"An error occurred in (?P<call>\w+) .{0,20}reported by process \[\d+,(?P<rank>\d+)\] "
    r".{0,200}?(?P<error>MPI_ERR_\w+:[^*\[]*)"
)
MPICH_ABORT = re.compile(r"application called MPI_Abort\(MPI_COMM_WORLD, (?P<code>-?\d+)\) - process (?P<rank>\d+)")
MPICH_ERROR = re.compile(
    r"Abort\(\d+\) on node (?P<rank>\d+)[^:]*: Fatal error in (?P<call>\w+): (?P<error>[^,]{1,80})"
)
EXITED_ON_SIGNAL = re.compile(r"process rank (?P<rank>\d+) with PID \d+ on node \S+ exited on signal (?P<code>\d+)")
EXITED_NON_ZERO = re.compile(r"Process name: \[\S+,(?P<rank>\d+)\] Exit code: (?P<code>\d+)")
EXITED_IMPROPERLY = re.compile(r"process rank (?P<rank>\d+) with PID \d+ on node \S+ exiting improperly")
DAEMON_LOST = re.compile(
    r"[OP]RTE has lost communication with a remote daemon(?:.{0,200}?Remote daemon: \S+ on node (?P<host>\S+))?"
)
NO_DAEMONS = re.compile(r"unable to reliably start one or more daemons|does not know how to route a message")
