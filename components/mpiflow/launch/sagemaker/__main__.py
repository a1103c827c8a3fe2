"""The init container of a worker's pod. Its argument is the ranks' folder."""

import os
import sys
from pathlib import Path

from mpiflow.launch.sagemaker.folder import lay_out_in_pod

os.umask(0o002)
lay_out_in_pod(Path(sys.argv[1]), int(os.environ["JOB_COMPLETION_INDEX"]), os.environ)
