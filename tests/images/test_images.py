"""`make images` and `make bundle`, with buildah over the test cluster's base and cached layers, and a real registry."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
import urllib3

from cluster.harness import images
from cluster.harness.host import CACHE, REPOSITORY, run
from support.minio import free_port
from support.needs import missing
from support.servers import serving

VERSION = version("mpiflow")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Debian's registry, unpacked and not installed, since installing it starts a service."""
    if os.geteuid() or not shutil.which("buildah"):
        missing("root and buildah: run `make test-cluster`")
    program = CACHE / "registry/usr/bin/docker-registry"
    folder, address = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}"
    if not program.exists():
        run("apt-get", "download", "docker-registry", cwd=folder)
        run("dpkg", "--extract", *folder.glob("*.deb"), CACHE / "registry")
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}, "http": {"addr": address}}
    (folder / "config.yaml").write_text(json.dumps(config))
    with serving([program, "serve", folder / "config.yaml"], f"http://{address}/v2/", folder / "log"):
        yield address
    shutil.rmtree(folder)


@pytest.fixture
def env(registry, tmp_path):
    images.build(["initializer"])
    (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n')
    yield os.environ | {
        "CONTAINERS_REGISTRIES_CONF": str(tmp_path / "registries.conf"),
        "BUILDER": f"buildah --root {CACHE / 'buildah'} --runroot {CACHE / 'buildah-run'}",
        "BUILD_FLAGS": "--isolation=chroot --pull-never",
        "BASE": images.BASE,
        "DIST": str(tmp_path / "dist"),
    }
    for name in images.buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        if name.startswith(registry):
            images.buildah("rmi", name)


def attempt(*command, env):
    return subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)


def tags(registry, repository):
    return urllib3.request("GET", f"http://{registry}/v2/{repository}/tags/list").json().get("tags")


def named_images(folder):
    text = "".join(path.read_text() for path in folder.rglob("*.yaml"))
    return set(re.findall(rf"[\w.:/-]*mpiflow-\w+:{VERSION}", text))


def everything_in(registry):
    return {f"{registry}/mpiflow-{name}:{VERSION}" for name in ("initializer", "kfp", "cpu", "gpu", "mpich", "intel")}


def test_images_are_pushed_and_the_manifests_name_them(registry, env, tmp_path):
    said = run("make", "images", f"REGISTRY={registry}/ml", "IMAGES=initializer", "PUSH=1", cwd=REPOSITORY, env=env)

    assert f"The controller needs {registry}/ml/mpiflow-kfp:{VERSION}, which was not built" in said
    assert tags(registry, "ml/mpiflow-initializer") == [VERSION]
    assert named_images(tmp_path / "dist/manifests/runtimes") == everything_in(f"{registry}/ml")
    for compiled in ("pipelines", "components"):
        assert named_images(tmp_path / "dist/manifests" / compiled) == {f"{registry}/ml/mpiflow-kfp:{VERSION}"}


@pytest.mark.thorough
def test_a_bundle_is_checked_loaded_and_installed_with_no_index(registry, env, tmp_path):
    run("make", "bundle", f"REGISTRY={registry}/first", "IMAGES=initializer", "EXTRAS=", cwd=REPOSITORY, env=env)
    bundle = (tmp_path / "dist/bundle").rename(tmp_path / "carried here")
    images.buildah("rmi", f"{registry}/first/mpiflow-initializer:{VERSION}")
    load = ("sh", bundle / "load.sh", f"{registry}/site")

    wheel = next((bundle / "wheels").glob("mpiflow-*.whl"))
    wheel.rename(tmp_path / "lost")
    assert "damaged or incomplete" in attempt(*load, env=env).stderr
    assert tags(registry, "site/mpiflow-initializer") is None
    (tmp_path / "lost").rename(wheel)
    run(*load, env=env)

    assert tags(registry, "site/mpiflow-initializer") == [VERSION]
    assert tags(registry, "site/mpiflow-kfp") == [VERSION], "the controller's image, which IMAGES left out"
    assert named_images(bundle / "site/runtimes/controller") == {f"{registry}/site/mpiflow-kfp:{VERSION}"}
    assert named_images(bundle / "site") == everything_in(f"{registry}/site")
    install = ("pip", "install", "--no-config", "--no-cache", "--no-index", "--find-links", bundle / "wheels")
    run(REPOSITORY / ".venvs/uv/bin/uv", *install, "--python", sys.executable, "--target", tmp_path / "lib", "mpiflow")
    started = run(sys.executable, "-S", "-m", "mpiflow", "--version", cwd=tmp_path / "lib")
    assert started == f"mpiflow {VERSION}\n"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (["REGISTRY="], "Name your registry"),
        (["REGISTRY=https://localhost"], "no scheme"),
        (["REGISTRY=localhost", "IMAGES=cuda"], "Choose from: initializer"),
        (["REGISTRY=localhost", "BUILDER=absent"], "Install podman"),
        (["REGISTRY=localhost", "BUILDER=false"], "Building localhost/mpiflow-initializer"),
    ],
)
def test_a_mistake_gets_its_cause(variables, message):
    done = attempt("make", "images", *variables, env=os.environ)

    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
