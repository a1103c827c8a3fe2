"""The reserve, on a small file system of its own."""

import subprocess
import sys

from support.small_disk import with_small_disk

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

    command = with_small_disk(tmp_path, sys.executable, "-c", SCRIPT)

    said = subprocess.check_output(command, cwd=tmp_path, text=True)

    assert said.split() == ["False", "True", "True"]
