"""Gathers images, wheels and manifests in one folder, to carry into a disconnected site."""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

from distribution.images import build, write_manifests
from distribution.settings import CONTROLLER_IMAGE, REPOSITORY, Settings, chosen, emptied, run

_TOOLS = REPOSITORY / ".venvs/uv/bin"


def save(settings: Settings, image: str, archive: Path) -> None:
    name = settings.reference(image)
    how = ("push", name, f"docker-archive:{archive}:{name}") if settings.uses_buildah else ("save", "-o", archive, name)
    run(f"Saving {name}", *settings.builder, *how)


def gather_wheels(extras: list[str], folder: Path) -> None:
    """mpiflow and its locked dependencies, for this Python and platform. Extras conflict, so each is fetched alone."""
    pip = (_TOOLS / "pip", "--python", sys.executable, "wheel", "--quiet", "--disable-pip-version-check", "--no-deps")
    run("Building mpiflow's wheel", *pip, f"--wheel-dir={folder}", REPOSITORY)
    export = (_TOOLS / "uv", "export", "--quiet", "--frozen", "--no-default-groups", "--no-emit-project")
    for flags in [[f"--extra={extra}"] for extra in extras] or [[]]:
        with tempfile.TemporaryDirectory() as scratch:
            pins = Path(scratch, "requirements.txt")
            run(" ".join(["Listing dependencies", *flags]), *export, *flags, f"--output-file={pins}")
            run("Fetching their wheels", *pip, f"--wheel-dir={folder}", f"--requirement={pins}")


def write_checksums(folder: Path) -> None:
    lines = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(folder)}\n")
    (folder / "SHA256SUMS").write_text("".join(lines))


def main() -> None:
    settings = Settings.read(default_registry="localhost")
    extras = chosen("EXTRAS", ["kfp", "local", "airflow"], ["kfp"])
    folder = emptied(settings.dist / "bundle")
    (folder / "images").mkdir()
    if CONTROLLER_IMAGE not in settings.images:
        print(f"Adding the image {CONTROLLER_IMAGE} to IMAGES: the controller runs in it, and no run starts without.")
    for image in dict.fromkeys([*settings.images, CONTROLLER_IMAGE]):
        build(settings, image)
        save(settings, image, folder / f"images/mpiflow-{image}.tar")
    gather_wheels(extras, folder / "wheels")
    write_manifests(settings, folder / "manifests")
    for name in ("dags", "docs"):
        shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "distribution/load.sh", folder)
    (folder / "bundle.env").write_text(f"BUILT_FOR={settings.registry}\nVERSION={settings.tag}\n")
    write_checksums(folder)
    print(f"Carry {folder} to the site, and there run: sh load.sh REGISTRY")


if __name__ == "__main__":
    main()
