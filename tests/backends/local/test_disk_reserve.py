"""The reserve, on a small file system of its own."""

import subprocess
import sys

from support.needs import missing

SCRIPT = """
import subprocess
from pathlib import Path
from mpiflow.backends.local.disk_reserve import Reserve, has_room

reserve, disk = Reserve(Path("disk")), Path("disk")
reserve.refill()
print(reserve.is_disk_full(disk))
subprocess.run("cat /dev/zero > disk/other", shell=True, capture_output=True)
reserve.make_room(256 << 10)
print(has_room(disk), reserve.is_disk_full(disk))
"""


def test_a_disk_is_still_full_when_its_only_free_space_came_from_the_reserve(tmp_path):
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        missing("a mount namespace, for a small file system")
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs disk && exec "$@"', "sh"]

    said = subprocess.check_output([*mounted, sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)

    assert said.split() == ["False", "True", "True"]
