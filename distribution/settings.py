"""The variables that the targets take, checked before anything is built. docs/cluster.md describes them."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

REPOSITORY = Path(__file__).resolve().parents[1]
VERSION = version("mpiflow")
CONTROLLER_IMAGE = "kfp"


class Recipe(NamedTuple):
    containerfile: str
    context: str
    base_variable: str = "BASE"


RECIPES = {
    "initializer": Recipe("initializers/Containerfile", "."),
    "kfp": Recipe("components/Containerfile", "."),
    "cpu": Recipe("runtimes/images/Containerfile.cpu", "runtimes/images"),
    "gpu": Recipe("runtimes/images/Containerfile.gpu", "runtimes/images", "GPU_BASE"),
    "mpich": Recipe("runtimes/images/Containerfile.mpich", "runtimes/images"),
    "intel": Recipe("runtimes/images/Containerfile.intel", "runtimes/images"),
}


@dataclass(frozen=True)
class Settings:
    registry: str
    images: list[str]
    builder: list[str]
    dist: Path
    tag: str = VERSION

    @classmethod
    def read(cls, default_registry: str = "", *, builds: bool = True) -> Self:
        registry = (os.environ.get("REGISTRY") or default_registry).rstrip("/")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9_.-]*)*", registry):
            raise SystemExit("Name your registry, with no scheme, as in: make images REGISTRY=registry.example/ml")
        builder = (
            shlex.split(os.environ.get("BUILDER", "")) or [*filter(shutil.which, ("podman", "buildah", "docker"))][:1]
        )
        images = chosen("IMAGES", list(RECIPES), list(RECIPES))
        if builds and not (builder and shutil.which(builder[0])):
            raise SystemExit("There is nothing to build with. Install podman, buildah or docker, or correct BUILDER.")
        if not re.fullmatch(r"\w[\w.-]{0,127}", tag := os.environ.get("TAG") or VERSION):
            raise SystemExit("TAG may hold only letters, digits, '_', '.' and '-'.")
        return cls(registry, images, builder, Path(os.environ.get("DIST") or REPOSITORY / "dist").absolute(), tag)

    @property
    def uses_buildah(self) -> bool:
        return Path(self.builder[0]).name == "buildah"

    def reference(self, image: str) -> str:
        return f"{self.registry}/mpiflow-{image}:{self.tag}"


def switch(variable: str, *, default: bool) -> bool:
    return value.lower() not in ("0", "no", "false") if (value := os.environ.get(variable)) else default


def chosen(variable: str, choices: list[str], default: list[str]) -> list[str]:
    names = os.environ[variable].replace(",", " ").split() if variable in os.environ else default
    if unknown := [name for name in names if name not in choices]:
        raise SystemExit(f"{variable} has {unknown[0]}, which does not exist. Choose from: {' '.join(choices)}")
    return list(dict.fromkeys(names))


def run(what: str, *command: str | Path, **variables: str) -> None:
    print(f"{what} ...", flush=True)
    if subprocess.run(command, cwd=REPOSITORY, env=os.environ | variables).returncode:
        raise SystemExit(f"{what} failed, for the reason above. Correct that and run this again.")


def emptied(folder: Path) -> Path:
    try:
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
    except OSError as error:
        raise SystemExit(f"Cannot write {folder}: {error.strerror}. Name another folder as DIST.") from None
    return folder
