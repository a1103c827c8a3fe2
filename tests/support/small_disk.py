"""A file system that a test can fill."""

import subprocess
import sys

from support.needs import missing


def with_small_disk(folder, *command):
    """The command line to run in `folder`, such that it sees a file system of 8 MiB at ./disk."""
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        missing("a mount namespace, for a small file system")
    (folder / "disk").mkdir()
    return ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs disk && exec "$@"', "sh", *command]
