"""Builds the project's Containerfiles with buildah, over a Debian base made here, so that no registry is needed."""

import hashlib
import shutil
import ssl
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cluster.harness.host import CACHE, REPOSITORY, announced, locked, run, side_by_side

FOLDER = CACHE / "images"
BASE = "localhost/mpiflow-base:test"
BASH_BASE = "localhost/mpiflow-base:bash"
"""The same with bash as sh, as on Red Hat, so that the pods' scripts meet both shells."""
PAUSE = "localhost/pause:test"


@dataclass(frozen=True)
class Recipe:
    containerfile: str
    arguments: tuple[str, ...] = ()
    context: str = "."
    sources: tuple[str, ...] = ()
    """The files and folders of the context that it copies in."""

    def copy_to(self, folder):
        """Makes a build context of only what the image needs, and gives its digest."""
        shutil.copy(REPOSITORY / self.containerfile, folder / "Containerfile")
        for name in self.sources:
            source = REPOSITORY / self.context / name
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy2(source, folder / name)
        digest = hashlib.sha256(repr(self).encode())
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            digest.update(bytes(path.relative_to(folder)) + path.read_bytes())
        return digest.hexdigest()[:16]


RECIPES = {
    "openmpi4": Recipe("runtimes/images/Containerfile.gpu", ("FRAMEWORK=",)),
    "openmpi5": Recipe("runtimes/images/Containerfile.cpu", (f"BASE={BASH_BASE}",)),
    "mpich": Recipe("runtimes/images/Containerfile.mpich", (f"BASE={BASH_BASE}",)),
    "intel": Recipe("runtimes/images/Containerfile.intel", (f"BASE={BASH_BASE}",)),
    "busybox": Recipe("tests/cluster/harness/Containerfile.busybox", (f"BASE={PAUSE}",)),
    "initializer": Recipe(
        "initializers/Containerfile", sources=("components/mpiflow", "initializers/mpiflow_initializers")
    ),
    "kfp": Recipe(
        "components/Containerfile",
        sources=(
            "pyproject.toml",
            "LICENSE",
            "dashboard/hatch_build.py",
            "components/mpiflow",
            "initializers/mpiflow_initializers",
        ),
    ),
}


def reference(name, registry="localhost"):
    return f"{registry}/mpiflow-{name}:test"


def buildah(*arguments):
    return run("buildah", "--root", CACHE / "buildah", "--runroot", CACHE / "buildah-run", *arguments)


def build(names=RECIPES):
    """The archives of the pods' sandbox and of these images, each built only if what goes into it has changed."""
    with locked("images"):
        FOLDER.mkdir(exist_ok=True)
        present = buildah("images", "--format", "{{.Name}}:{{.Tag}}").split()
        for image, make in ((BASE, _make_base), (BASH_BASE, _make_bash_base)):
            if image not in present:
                make()
        return [_pause(), *side_by_side(*(partial(_build, name) for name in names))]


def _build(name):
    recipe = RECIPES[name]
    with tempfile.TemporaryDirectory() as context:
        archive = FOLDER / f"{name}-{recipe.copy_to(Path(context))}.tar"
        if archive.exists():
            return archive
        with announced(f"Building the image {name}"):
            arguments = [f"--build-arg={argument}" for argument in (f"BASE={BASE}", *recipe.arguments)]
            buildah(
                "bud", "--layers", "--isolation=chroot", "--pull-never", f"--tag={reference(name)}", *arguments, context
            )
            for older in FOLDER.glob(f"{name}-*"):
                older.unlink()
            export(reference(name), archive)
    return archive


def export(image, archive):
    unfinished = archive.with_suffix(".partial")
    unfinished.unlink(missing_ok=True)
    buildah("push", image, f"docker-archive:{unfinished}:{image}")
    unfinished.rename(archive)


def _from_files(image, source, *settings):
    container = buildah("from", "scratch").strip()
    buildah("add", container, source, "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", *settings, container)
    buildah("commit", "--rm", container, image)


def _make_base():
    """Stands where python:slim and nvidia/cuda would. Its pip trusts what this machine trusts."""
    with announced("Making the base image"), tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "base.tar")
        run(
            "mmdebstrap",
            "--variant=apt",
            "--include=python3-venv",
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            f"--customize-hook=upload {ssl.get_default_verify_paths().cafile} /etc/pip.crt",
            '--customize-hook=printf "[global]\\ncert = /etc/pip.crt\\n" > "$1/etc/pip.conf"',
            "bookworm",
            files,
        )
        _from_files(BASE, files)


def _make_bash_base():
    container = buildah("from", "--pull-never", BASE).strip()
    buildah("run", "--isolation=chroot", container, "ln", "-sf", "bash", "/bin/sh")
    buildah("commit", "--rm", container, BASH_BASE)


def _pause():
    archive = FOLDER / "sandbox.tar"
    if not archive.exists():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy("/bin/busybox", folder)
            _from_files(PAUSE, folder, "--cmd", "/busybox sh -c 'trap exit TERM; /busybox sleep 100d & wait'")
        export(PAUSE, archive)
    return archive
