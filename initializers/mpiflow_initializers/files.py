"""Files on a volume that several processes, under several UIDs of one group, share."""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mpiflow_initializers.errors import MpiflowError

OURS = ".mpiflow"
CHUNK = 1024 * 1024
"""Each read and write gives up the GIL, so smaller ones cost more CPU."""
SMALL = 256 * 1024
"""A file up to this size is transferred whole, and many such files at once."""
FILE_MODE = 0o664
PROGRAM_MODE = 0o775
_DELETED = re.compile(r"\.nfs[0-9a-f]{24}")

_WRITE = 256 * 1024
"""A larger write takes larger blocks of the page cache, which a virtual machine may first have to get from its host."""


def is_ours(path: str) -> bool:
    """Whether a relative path lies in a `.mpiflow` folder, at any depth."""
    return OURS in path and OURS in path.split("/")


def is_deleted(name: str) -> bool:
    """Whether it is the name under which NFS keeps a deleted file for as long as a process has it open."""
    return _DELETED.fullmatch(name) is not None


def is_plain(path: str) -> bool:
    """Whether a relative path names exactly one place below its root."""
    return "\0" not in path and not {"", ".", ".."}.intersection(path.split("/"))


def normalize(path: str) -> str:
    """Drop the empty and `.` segments of a key such as `a//b` or `./a`."""
    return path if is_plain(path) else "/".join(name for name in path.split("/") if name not in ("", "."))


def set_mode(target: int | str | Path, mode: int) -> None:
    """Best effort: another UID may own the file, and some volumes have no modes."""
    with suppress(OSError):
        os.chmod(target, mode)


def refresh(folder: Path) -> None:
    """See what other machines have made, renamed or deleted in a folder, and on the way to it.

    An NFS client trusts its cache of names and sizes for up to a minute, but checks it for whatever is opened.
    """
    for each in (*reversed(folder.parents), folder):
        reopen(each)


def refresh_all(folder: Path) -> None:
    """`refresh`, and also see the present size and time of every file below."""
    refresh(folder)
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if os.path.isfile(path):
                reopen(path)


def reopen(path: str | Path) -> None:
    """Has an NFS client check what it has cached of this one path."""
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def make_folder(path: Path) -> None:
    """Create a folder and its parents, open to the group whatever the umask."""
    if path.is_dir():
        return
    make_folder(path.parent)
    try:
        path.mkdir()
    except FileExistsError:
        if not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "A file is where a folder is needed", str(path)) from None
    else:
        set_mode(path, stat.S_IMODE(path.stat().st_mode) | PROGRAM_MODE)


@contextmanager
def opened(path: str | Path, flags: int = 0, mode: int = FILE_MODE) -> Iterator[int]:
    """A descriptor for reading and writing a file, which is created if need be."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, mode)
    try:
        set_mode(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    view, written = memoryview(data), 0
    while written < len(view):
        written += os.pwrite(descriptor, view[written : written + _WRITE], offset + written)


def read_span(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    """The bytes from `start` up to `end`, or up to the end of the file if that comes first."""
    while start < end and (chunk := os.pread(descriptor, min(CHUNK, end - start), start)):
        start += len(chunk)
        yield chunk


def write_atomic(path: Path, data: bytes | Iterator[bytes]) -> None:
    """Readers see the old content or the new, never a part."""
    make_folder(path.parent)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with opened(temporary, os.O_EXCL) as descriptor:
            offset = 0
            for piece in data if isinstance(data, Iterator) else [data]:
                write_at(descriptor, piece, offset)
                offset += len(piece)
            os.fsync(descriptor)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


@contextmanager
def locked(path: Path, wait: bool = True, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock that ends with its process. Without `wait`, raises `BlockingIOError` if another holds it.

    The holder sees the lock's folder as the last holder left it.
    """
    while True:
        make_folder(path.parent)
        with opened(path) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
                if on_wait:
                    on_wait()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise MpiflowError(
                    f"Cannot lock {path}: {error.strerror}. Mount the volume with file locks (Lustre: -o flock; "
                    "NFS: without nolock)."
                ) from error
            refresh(path.parent)
            if _is_same_file(descriptor, path):
                yield
                return


def _is_same_file(descriptor: int, path: Path) -> bool:
    """The previous holder may have unlinked the file, and a lock on an unlinked file excludes nobody."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def walk(root: Path, enter: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders below `root`, by relative path. Links are followed; a broken one is given as a link."""

    def visit(folder: str, prefix: str, above: frozenset[tuple[int, int]]) -> Iterator[tuple[str, os.stat_result]]:
        try:
            with os.scandir(folder) as scan:
                entries = sorted((entry for entry in scan if not is_deleted(entry.name)), key=lambda entry: entry.name)
        except FileNotFoundError:
            return
        for entry in entries:
            if (status := _status(entry)) is None:
                continue
            identity = (status.st_dev, status.st_ino)
            if not stat.S_ISDIR(status.st_mode):
                yield prefix + entry.name, status
            elif identity not in above and enter(prefix + entry.name):
                yield from visit(entry.path, f"{prefix}{entry.name}/", above | {identity})

    if root.is_dir():
        top = root.stat()
        yield from visit(str(root), "", frozenset({(top.st_dev, top.st_ino)}))


def _status(entry: os.DirEntry[str]) -> os.stat_result | None:
    for follow_symlinks in (True, False):
        with suppress(FileNotFoundError):
            return entry.stat(follow_symlinks=follow_symlinks)
    return None


def stamp(status: os.stat_result) -> str:
    """Size, mtime and ctime, to detect a change without reading the file."""
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def remove_empty_parents(path: Path, root: Path) -> None:
    """Remove the empty folders between `path` and `root`."""
    with suppress(OSError):
        for parent in path.parents:
            if parent == root:
                return
            parent.rmdir()


def explain(error: OSError) -> MpiflowError:
    """An error of the file system, as a message with a next step."""
    advice = {
        errno.ENOSPC: "Free some space (`mpiflow prune`) or enlarge the volume, and run again.",
        errno.EDQUOT: "Free some space (`mpiflow prune`) or raise the quota, and run again.",
        errno.EACCES: f"Give UID {os.getuid()} or its group access to it.",
        errno.EROFS: "Choose a folder on a volume that is mounted for writing.",
    }.get(error.errno or 0, "")
    where = f": {error.filename}" if error.filename else ""
    return MpiflowError(f"{error.strerror or error}{where}. {advice}".strip())
