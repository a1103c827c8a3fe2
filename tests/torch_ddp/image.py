"""An image that stands for the stock PyTorch one: it has PyTorch, and neither an MPI nor OpenSSH."""

import hashlib
from pathlib import Path

from cluster.harness import images
from cluster.harness.host import locked

NAME = images.reference("torch")
_UNUSED = ("include", "conda-meta", "share", "**/*.a", "lib/python*/site-packages/torch/include")


def build(python):
    """The archive of the test cluster's base image with a copy of that Python's environment."""
    prefix = Path(python).parents[1]
    packages = sorted(path.name for path in prefix.glob("conda-meta/*.json"))
    archive = images.FOLDER / f"torch-{hashlib.sha256(repr(packages).encode()).hexdigest()[:16]}.tar"
    with locked("torch-image"):
        if not archive.exists():
            container = images.buildah("from", "--pull-never", images.BASE).strip()
            images.buildah("copy", container, prefix, "/opt/conda")
            unused = " ".join(_UNUSED)
            remove = f"shopt -s globstar; cd /opt/conda; rm -rf {unused}"
            images.buildah("run", "--isolation=chroot", container, "bash", "-ec", remove)
            images.buildah("config", "--env", "PATH=/opt/conda/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
            images.buildah("commit", "--rm", container, NAME)
            for older in images.FOLDER.glob("torch-*"):
                older.unlink()
            images.export(NAME, archive)
    return archive
