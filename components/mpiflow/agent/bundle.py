"""`python -m mpiflow.agent.bundle FOLDER`, when an image is built: the agent with an interpreter, loader and libc.

The folder runs in any image of the same architecture. A pod's first init container copies it into the pod.
"""

import pkgutil
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

_RUN = """#!/bin/sh
# Runs a program of this folder on the libc of this folder.
here=${0%/*} program=$1
shift
unset LD_PRELOAD LD_AUDIT
exec "$here/lib/ld.so" --library-path "$here/lib" "$here/$program" "$@"
"""
_AGENT = """#!/bin/sh
exec "${0%/*}/run" python -B -X utf8 -m mpiflow.agent "$@"
"""
_LIST_MODULES = """
import sys
sys.path.append(sys.argv[1])
sys.modules.update(ssl=None, _ssl=None, _hashlib=None)  # OpenSSL is optional to all of these, and large.
for name in sys.argv[2:]:
    __import__(name)
print(*(file for module in list(sys.modules.values()) if (file := getattr(module, "__file__", None))), sep="\\n")
"""
_IMPORTED_LATE = ("runpy", "concurrent.futures.thread", "encodings.idna", "encodings.ascii", "ctypes", "zlib", "ast")
_UNUSED = {"test", "idlelib", "tkinter", "turtledemo", "lib2to3", "ensurepip", "pydoc_data", "distutils", "unittest"}


def build(folder: Path) -> None:
    agent, stdlib = Path(__file__).parent, Path(sysconfig.get_path("stdlib"))
    for name in ("lib", "modules"):
        (folder / name).mkdir(parents=True)
    modules = pkgutil.walk_packages([str(agent)], "mpiflow.agent.")
    ours = [module.name for module in modules if not module.name.endswith(".bundle")]
    listing = [sys.executable, "-I", "-S", "-c", _LIST_MODULES, str(agent.parents[1]), *ours, *_IMPORTED_LATE]
    extensions = [file for file in _output(*listing).splitlines() if file.endswith(".so")]
    for file in extensions:
        shutil.copy(file, folder / "modules")
    programs = {"python": sys.executable, "py-spy": str(Path(sys.executable).with_name("py-spy"))}
    for name, path in programs.items():
        shutil.copy(path, folder / name)
    for file in (*programs.values(), *extensions):
        for name, path in re.findall(r"^\s*(?:(\S+) => )?(/\S+) \(0x", _output("ldd", file), re.MULTILINE):
            shutil.copy(path, folder / "lib" / (name if name and "/" not in name else "ld.so"))
    # glibc loads it to end a thread.
    shutil.copy(re.findall(r"libgcc_s\.so\.1 .*=> (\S+)", _output("/sbin/ldconfig", "-p"))[0], folder / "lib")

    with zipfile.PyZipFile(str(folder / "python.zip"), "w", zipfile.ZIP_DEFLATED, optimize=2) as archive:
        for entry in sorted(stdlib.iterdir()):
            if entry.name not in _UNUSED and (entry.suffix == ".py" or (entry / "__init__.py").exists()):
                archive.writepy(str(entry))
        archive.writestr("mpiflow/__init__.py", "")
        archive.writepy(str(agent), "mpiflow")
    (folder / "python._pth").write_text("python.zip\nmodules\n")  # With this file, Python ignores its environment.
    for name, text in {"run": _RUN, "agent": _AGENT}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    _output(str(folder / "agent"), "stacks")
    _output(str(folder / "run"), "py-spy", "--version")


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    build(Path(sys.argv[1]))
