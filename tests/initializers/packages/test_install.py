"""The `install` task, with a real pip and an index that the test serves."""

import io
import os
import subprocess
import venv
import zipfile

import pytest

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.tasks.dispatch import run_task
from mpiflow_initializers.tasks.spec import Task
from support.code_folders import write
from support.package_index import package_index, self_signed, wheel

BACKEND = """
import pathlib, shutil
def build_wheel(folder, *_, **__):
    pathlib.Path("built-here").touch()
    shutil.copy("own.zip", f"{folder}/own-1.0-py3-none-any.whl")
    return "own-1.0-py3-none-any.whl"
"""


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("pip"), with_pip=True)
    return next(folder.glob("lib/*/site-packages"))


@pytest.fixture
def install(tmp_path, monkeypatch, pip):
    """Installs for a Python that has torch 2.0."""
    monkeypatch.setenv("PYTHONPATH", str(pip))
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1", "PIP_RETRIES": "0"}.items():
        monkeypatch.setenv(name, value)
    venv.create(tmp_path / "image", symlinks=True)
    zipfile.ZipFile(io.BytesIO(wheel("torch", "2.0")[1])).extractall(next(tmp_path.glob("image/lib/*/site-packages")))

    def install(index, requirements, secret=None, **more):
        arguments = {"requirements": requirements, "index": index, "python": f"{tmp_path}/image/bin/python", **more}
        places = {"workspace": str(tmp_path / "work"), "secrets": str(tmp_path / "secrets")}
        return run_task(Task("install", "run", secret=secret, arguments=arguments, **places))

    return install


def output_with(folder, *command):
    env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()


def test_the_images_torch_stays_unless_the_requirements_name_it(install):
    wheels = wheel("tuner", "1.0", requires=["torch"]), wheel("tuner", "2.0", requires=["torch>=3"])
    with package_index(*wheels, wheel("torch", "3.0")) as index:
        assert install(index.url, ["tuner"])["installed"] == ["tuner==1.0"]
        with pytest.raises(MpiflowError, match=r"(?s)tuner 2.0 depends on torch>=3.*installed \(torch==2.0\)"):
            install(index.url, ["tuner==2.0"])
        assert index.downloads("torch") == 0

        assert install(index.url, ["torch==3.0"])["replaced"] == ["torch 2.0"]


def test_a_changed_image_or_a_damaged_folder_is_installed_again_and_pruned_when_unused(install, tmp_path):
    shadows = {"json.py": "raise ImportError", "hooked.pth": "import sys; sys.hooked = True"}
    with package_index(wheel("tuner", "1.0", files=shadows)) as index:
        folder = tmp_path / "work" / install(index.url, ["tuner"])["path"]
        next(folder.glob("lib/*/site-packages/tuner/__init__.py")).unlink()
        assert not install(index.url, ["tuner"])["reused"]
        write(next(tmp_path.glob("image/lib/*/site-packages")), {"a-1.dist-info/METADATA": "Name: a\nVersion: 1"})
        assert tmp_path / "work" / install(index.url, ["tuner"])["path"] != folder

    assert output_with(folder, "python", "-c", "import json, sys, torch, tuner; print(sys.hooked)") == "True"

    def prune(**arguments):
        return run_task(Task("call", operation="prune", arguments=arguments, workspace=str(tmp_path / "work")))

    assert prune(untouched=["run"])["inputs"] == 0
    assert prune(untouched=["run"], done_with_inputs=["run"])["inputs"] == 2
    assert not folder.exists()


def test_a_project_in_the_code_is_built_from_a_copy(install, tmp_path):
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    files = {"r.txt": "-e .", "pyproject.toml": project, "backend.py": BACKEND, "own.zip": wheel("own", "1.0")[1]}
    code = write(tmp_path / "work/inputs/one", files)
    write(tmp_path / "work/inputs/two", files | {"backend.py": "raise RuntimeError('no compiler')"})

    with package_index() as index:
        folder = tmp_path / "work" / install(index.url, "r.txt", code="inputs/one")["path"]
        with pytest.raises(MpiflowError, match=r"(?s)pip: RuntimeError: no compiler.*built from source"):
            install(index.url, "r.txt", code="inputs/two")

    assert output_with(folder, "own-version") == "own 1.0"
    assert sorted(path.name for path in code.iterdir()) == sorted(files)
    assert not [path for path in tmp_path.glob("work/packages/.staging/*") if path.is_dir()]


def test_a_private_index_takes_a_ca_and_a_secret_which_is_never_shown(install, tmp_path, monkeypatch, capfd):
    key, ca = self_signed(tmp_path, "127.0.0.1")
    write(tmp_path / "secrets", {"good/username": "me\n", "good/password": "p@ss/word\n"})
    write(tmp_path / "secrets", {"bad/username": "me", "bad/password": "p@ss/wrong"})

    with package_index(wheel("tuner", "1.0"), login="me:p@ss/word", certificate=key) as index:
        with pytest.raises(MpiflowError, match="certificate is not trusted"):
            install(index.url, ["tuner"], "good")
        monkeypatch.setenv("MPIFLOW_CA_BUNDLE", str(ca))
        with pytest.raises(MpiflowError, match="refused the credentials") as refused:
            install(index.url, ["tuner"], "bad")
        assert install(index.url, ["tuner"], "good")["count"] == 1

    stored = b"".join(path.read_bytes() for path in (tmp_path / "work").rglob("*") if path.is_file())
    shown = f"{capfd.readouterr()} {refused.value} {stored}"
    assert not any(part in shown for part in ("ss/w", "ss%2Fw"))


def test_an_index_that_is_down_is_told_from_a_missing_package_and_a_proxy_is_used(install):
    with package_index() as down:
        pass
    with pytest.raises(MpiflowError, match="The index cannot be reached"):
        install(down.url, ["tuner"])

    with package_index(wheel("tuner", "1.0")) as proxy:
        assert install(down.url, ["tuner"], proxy=proxy.url.removesuffix("/simple"))["count"] == 1
    assert proxy.requests[0] == f"{down.url}/tuner/"
