"""Copied into a folder of installed packages, as `hook/sitecustomize.py`, which is on the ranks' PYTHONPATH.

PYTHONPATH alone would skip .pth files, let an old backport hide the standard library, and break other Pythons.
"""

import os
import site
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _add_packages(hook: str) -> None:
    """Just before the image's own packages."""
    before = list(sys.path)
    for lib in ("lib", "lib64"):
        version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
        folder = os.path.join(os.path.dirname(hook), lib, version, "site-packages")
        if os.path.isdir(folder):
            site.addsitedir(folder)
    added = [path for path in sys.path if path not in before]
    own = {*site.getsitepackages(), site.getusersitepackages()}
    at = next((index for index, path in enumerate(before) if path in own), len(before))
    sys.path[:] = [path for path in before[:at] + added + before[at:] if path != hook]


if __name__ == "sitecustomize":
    _add_packages(os.path.dirname(__file__))
    _shadowed = PathFinder.find_spec("sitecustomize")
    if _shadowed and _shadowed.loader:
        _shadowed.loader.exec_module(module_from_spec(_shadowed))
