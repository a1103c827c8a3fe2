"""Builds the images, pushes them if asked, and writes manifests that name them."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from distribution.settings import CONTROLLER_IMAGE, RECIPES, REPOSITORY, VERSION, Settings, emptied, run, switch


def build(settings: Settings, image: str) -> None:
    recipe = RECIPES[image]
    if image == CONTROLLER_IMAGE and not (REPOSITORY / "components/mpiflow/web/static/index.html").exists():
        print("This image will lack the dashboard's pages. For them, install Node.js 20.19 or later and build again.")
    flags = ["--layers"] if settings.uses_buildah else []
    if base := os.environ.get(recipe.base_variable):
        flags.append(f"--build-arg=BASE={base}")
    if os.environ.get("PIP_INDEX_URL"):
        flags.append("--build-arg=PIP_INDEX_URL")  # With no value, the builder takes the environment's.
    flags += shlex.split(os.environ.get("BUILD_FLAGS", ""))
    target = (f"--file={REPOSITORY / recipe.containerfile}", f"--tag={settings.reference(image)}")
    run(f"Building {settings.reference(image)}", *settings.builder, "build", *flags, *target, recipe.context)


def build_all(settings: Settings, *, push: bool) -> None:
    for image in settings.images:
        build(settings, image)
        if push:
            run(f"Pushing {settings.reference(image)}", *settings.builder, "push", settings.reference(image))


def write_manifests(settings: Settings, folder: Path) -> None:
    """The admin kit, the components and the pipelines. They name every image in the registry, built now or not."""
    ours = re.compile(rf"(?<![\w/-])mpiflow-({'|'.join(RECIPES)}):{re.escape(VERSION)}")
    not_applied = shutil.ignore_patterns("images", "*.py", "__pycache__")
    shutil.copytree(REPOSITORY / "runtimes", folder / "runtimes", ignore=not_applied)
    for path in (folder / "runtimes").rglob("*.yaml"):
        path.write_text(ours.sub(lambda match: settings.reference(match[1]), path.read_text()))
    for name, program in (("components", ("-m", "mpiflow.kfp")), ("pipelines", ("pipelines/compile.py",))):
        run(
            f"Compiling the {name}",
            sys.executable,
            *program,
            folder / name,
            MPIFLOW_KFP_IMAGE=settings.reference("kfp"),
        )


def main() -> None:
    settings = Settings.read()
    push = switch("PUSH", default=False)
    build_all(settings, push=push)
    write_manifests(settings, emptied(settings.dist / "manifests"))
    print(f"{settings.dist / 'manifests'} names the images in {settings.registry}.")
    if CONTROLLER_IMAGE not in settings.images:
        image = settings.reference(CONTROLLER_IMAGE)
        print(
            f"The controller needs {image}, which was not built. If it is not there, add {CONTROLLER_IMAGE} to IMAGES."
        )
    if not push:
        print("Nothing was pushed. To push, run this again with PUSH=1.")


if __name__ == "__main__":
    main()
