"""python install.py TASK RESULT: installs a job's requirements into the workspace, once for each content.

It runs in the training image's Python, 3.8 or later, so it uses the standard library alone. TASK is an `install` task
as JSON, and RESULT is the file for its `TaskResult`.

pip runs in a throwaway virtual environment that sees this Python's packages. So it installs only what they lack, and
cannot remove or change any of them.
"""

from __future__ import annotations

import codecs
import fcntl
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Iterable, Iterator  # noqa: UP035
from urllib.parse import quote, urlsplit

VERSION = 1
HERE = Path(__file__).resolve().parent
RECORD = ".mpiflow/packages.json"
_BUILT_FOR_THE_IMAGE = ("torch", "tensorflow", "jaxlib", "mpi4py", "horovod")
"""Another build would not match the image's CUDA or MPI, so none is replaced unless the requirements name it."""
_OTHER_FILE = re.compile(r"\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)")
_EDITABLE = re.compile(r"^\s*(?:-e\s*|--editable[\s=]+)")
_LOCAL_PATH = re.compile(r"(?:^|[\s=@])\.{1,2}(?:[/\[\s]|$)|/|\.(?:whl|zip|gz)\b|^\s*(?:-f|--find-links)")
_ROUTINE = re.compile(r"Requirement already|Collecting|Downloading|Looking in|Using cached|\[notice|note: |hint: |$")
_ADVICE = (
    (r"\b40[13] Client Error", "The index refused the credentials. Check {credentials}."),
    (r"CERTIFICATE_VERIFY_FAILED", "The index's certificate is not trusted. Give its CA as {ca}."),
    (r"Could not fetch URL \S+ connection error", "The index cannot be reached. Check {route}."),
    (r"No space left|quota exceeded", "Free some space (`mpiflow prune`) or enlarge the volume."),
    (
        r"The user requested \(constraint\)",
        "A package needs another version of one that is installed ({kept}), or that a constraint fixes. Choose "
        "versions that fit, or name the installed one in the requirements to replace it.",
    ),
    (r"ResolutionImpossible", "The versions conflict. Loosen one of them."),
    (r"No matching distribution", "Check the name and the version, and that the index has it for Python {python}."),
    (
        r"subprocess-exited-with-error|Failed building wheel",
        "A package could not be built from source. Choose a version with a wheel, or put it in the image.",
    ),
    ("", "Correct the requirements, as pip says."),
)
_ON_A_CLUSTER = {
    "credentials": "the Secret that `pip_secret` in mpiflow-config names",
    "ca": "`ca_bundle` in mpiflow-config",
    "route": "`pip_index`, `pip_proxy` and `egress` in mpiflow-config, and the namespace's NetworkPolicies",
}
_LOCALLY = {
    "credentials": "those in PIP_INDEX_URL, pip.conf or .netrc",
    "ca": "MPIFLOW_CA_BUNDLE",
    "route": "PIP_INDEX_URL or pip.conf, the network and the proxy variables",
}
_PYTHON = """#!/bin/sh
# Keeps the packages within reach of a command that sets a PYTHONPATH of its own.
case :${PYTHONPATH-}: in
  *":${0%/bin/*}/hook:"*) ;;
  *) export PYTHONPATH="${0%/bin/*}/hook${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
"""


class Failure(Exception):
    """Its text is for the user."""


def install(task: dict[str, Any]) -> dict[str, Any]:
    asked, root = task["arguments"], Path(task["workspace"])
    code = root / asked["code"] if asked.get("code") else None
    if not (code and asked.get("sagemaker")):
        return _install(task, code, asked["requirements"])
    with tempfile.TemporaryDirectory(prefix="mpiflow-code-") as scratch:
        code = _unpacked(code, Path(scratch))
        if asked["requirements"] == "requirements.txt" and not (code / "requirements.txt").exists():
            return _install(task, None, [])  # SageMaker installs that file only if the code has one.
        return _install(task, code, asked["requirements"])


def _unpacked(code: Path, scratch: Path) -> Path:
    """A SageMaker job's code may be one archive. If that is damaged, the ranks' own unpacking says so."""
    entries = [path for path in code.iterdir() if path.name != ".mpiflow"]
    if len(entries) != 1 or not entries[0].is_file():
        return code
    try:
        with tarfile.open(entries[0]) as archive:
            for member in archive:  # Older Pythons have no filter for extraction.
                if member.isfile() and not member.name.startswith("/") and ".." not in member.name.split("/"):
                    archive.extract(member, scratch, set_attrs=False)
    except (tarfile.TarError, EOFError, zlib.error):
        return code
    return scratch


def _install(task: dict[str, Any], code: Path | None, wanted: Any) -> dict[str, Any]:
    asked, root = task["arguments"], Path(task["workspace"])
    texts = _read_files(code, wanted) if code else {"requirements.txt": "\n".join(wanted)}
    lines = [line for text in texts.values() for line in _meaningful(text)]
    builds = any(_is_local(line) for line in lines)
    present = _versions(sys.path)
    settings = {name: asked.get(name) for name in ("image", "index", "pip_env")}
    system = [sys.executable, sys.version, sysconfig.get_platform(), platform.libc_ver(), present]
    content = json.dumps([VERSION, lines, asked["code"] if builds and code else "", settings, system], sort_keys=True)
    name = f"sha256-{hashlib.sha256(content.encode()).hexdigest()}"
    folder, work = root / "packages" / name, root / "packages/.staging" / name

    with _locked(work.with_suffix(".lock"), "Waiting for another run that installs the same packages"):
        if not (reused := _claim(folder, task) and _is_whole(folder)):
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                with tempfile.TemporaryDirectory(prefix="mpiflow-pip-") as scratch:
                    file = _write_requirements(Path(scratch, "code"), texts, code if builds else None)
                    python = _environment(Path(scratch, "venv"))
                    _pip(task, python, file, work, _kept(present, lines))
                    _finish(work, python)
                with _locked(folder.with_name(".lock")):
                    if folder.exists():  # It is damaged. Runs may have it mounted, so pruning removes it later.
                        folder.rename(work.with_name(f"damaged-{os.urandom(6).hex()}"))
                    work.rename(folder)
                    _mark_used(folder, task)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    installed = json.loads((folder / RECORD).read_text())["installed"]
    return {
        "path": f"packages/{name}",
        "reused": reused,
        "count": len(installed),
        "installed": [f"{each}=={version}"[:60] for each, version in sorted(installed.items())][:50],
        "replaced": [
            f"{each} {present[each]}" for each in _BUILT_FOR_THE_IMAGE if each in installed and each in present
        ],
    }


def _read_files(code: Path, name: str) -> dict[str, str]:
    """The requirements file first, and then those that it includes, by their paths in the code."""
    texts: dict[str, str] = {}
    waiting = [name]
    while waiting:
        if (name := os.path.normpath(waiting.pop(0))) in texts:
            continue
        if name.startswith(("/", "../")) or not (code / name).is_file():
            raise Failure(f"There is no file {name} in the code.\nGive a path within `code`, or a list of packages.")
        data = (code / name).read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's `pip freeze >` writes it.
        texts[name] = data.decode("utf-16" if wide else "utf-8-sig", "replace")
        others = (found[1] for found in map(_OTHER_FILE.match, _meaningful(texts[name])) if found)
        waiting += [os.path.join(os.path.dirname(name), other) for other in others if "://" not in other]
    return texts


def _meaningful(text: str) -> list[str]:
    return [line for line in (re.sub(r"(^|\s)#.*", "", each).strip() for each in text.splitlines()) if line]


def _is_local(line: str) -> bool:
    """Whether a line may name a project or a wheel in the code, whose content then counts too."""
    without_urls = re.sub(r"(?:--find-links[\s=]+|-f\s*)?\S*(?<!file)://\S+", "", line)
    return not _OTHER_FILE.match(line) and bool(_LOCAL_PATH.search(without_urls) or _EDITABLE.match(without_urls))


def _write_requirements(copy: Path, texts: dict[str, str], code: Path | None) -> tuple[Path, str]:
    """A build writes beside its source, so it gets a copy. An editable install would point at that copy."""
    if code:
        shutil.copytree(code, copy, ignore=shutil.ignore_patterns(".mpiflow"))
    for name, text in texts.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_text("\n".join(_EDITABLE.sub("", line) for line in text.splitlines()), "utf-8-sig")
    return copy, next(iter(texts))


def _versions(folders: Iterable[str]) -> dict[str, str]:
    """The first on the path wins, as it does for an import."""
    found = [(each.metadata["Name"], each.version) for each in metadata.distributions(path=list(folders))]
    return {_normal(name): version for name, version in reversed(found) if name}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _kept(present: dict[str, str], lines: list[str]) -> list[str]:
    named = {_normal(re.split(r"[^\w.-]", line)[0]) for line in lines}
    return [f"{name}=={present[name]}" for name in _BUILT_FOR_THE_IMAGE if name in present and name not in named]


def _environment(folder: Path) -> Path:
    """The Python of a new environment that sees this one's packages, and a pip."""
    venv.create(folder, symlinks=True)
    own = [path for path in sys.path if path and Path(path).resolve() != HERE and os.path.isdir(path)]
    own = [path for path in own if not Path(path, "os.py").exists() and Path(path).name != "lib-dynload"]
    lines = [f"import site; site.addsitedir({path!r})" for path in own]
    if not find_spec("pip"):
        lines.append(str(_spare_pip()))
    (next(folder.glob("lib/*/site-packages")) / "mpiflow.pth").write_text("\n".join(lines) + "\n")
    with suppress(FileNotFoundError):
        shutil.copy(Path(sys.prefix, "pip.conf"), folder)
    return folder / "bin/python"


def _spare_pip() -> Path:
    """An environment that uv made has no pip. On a cluster, the helper image's is beside this file."""
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
    for folder in (bundled, Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled)):
        for wheel in folder.glob("pip-*.whl"):
            return wheel
    if (HERE / "spare/pip").is_dir():
        return HERE / "spare"
    raise Failure(f"{sys.executable} has no pip.\nInstall pip beside it.")


def _pip(task: dict[str, Any], python: Path, file: tuple[Path, str], prefix: Path, kept: list[str]) -> None:
    scratch = python.parents[2]
    env, hidden = _pip_settings(task, scratch)
    (scratch / "image.txt").write_text("\n".join(kept))
    command = [str(python), "-m", "pip", "install", "--no-input", "--no-user", "--no-warn-script-location"]
    command += ["--disable-pip-version-check", "--progress-bar=off", f"--log={scratch}/log", f"--prefix={prefix}"]
    command += ["-c", str(scratch / "image.txt"), "-r", file[1]]
    last: deque[str] = deque(maxlen=200)
    with subprocess.Popen(
        command, cwd=file[0], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as pip:
        for data in pip.stdout or ():
            line = _redacted(data.decode(errors="replace").rstrip(), hidden)
            print(line, flush=True)
            last.append(line.strip())
    if pip.returncode < 0:
        raise Failure(f"pip was killed by signal {-pip.returncode}.\nIt may need more memory: see `pip_memory`.")
    if pip.returncode:
        fetches, build = _details(scratch / "log", hidden)
        print("\n".join(build), flush=True)
        advice = next(advice for pattern, advice in _ADVICE if re.search(pattern, "\n".join([*fetches, *last])))
        if task["arguments"].get("offline"):
            advice = "The site is offline and names no index. Ask an admin to set `pip_index` in mpiflow-config."
        words = _ON_A_CLUSTER if task["arguments"].get("image") else _LOCALLY
        advice = advice.format(kept=", ".join(kept) or "none", python=platform.python_version(), **words)
        raise Failure("\n".join([*_cause([*build, *last]), advice]))


def _details(log: Path, hidden: list[str]) -> tuple[list[str], list[str]]:
    """What only pip's log has: why an index gave nothing, and the output of a build that failed."""
    text = re.sub(r"(?m)^\S+ +", "", _redacted(log.read_text(errors="replace"), hidden)) if log.exists() else ""
    failed = re.search(r"(?m)^ERROR: .* exited with \d", text)
    build = text[: failed.start()].rpartition("Running command ")[2].splitlines()[-200:] if failed else []
    return re.findall("Could not fetch URL .*", text), build


def _redacted(text: str, hidden: list[str]) -> str:
    for secret in hidden:
        text = text.replace(secret, "****")
    return re.sub(r"://[^/\s]*@", "://****@", text)


def _cause(lines: list[str]) -> list[str]:
    """The few lines of pip's output that say most."""
    lines = [line for line in lines if not _ROUTINE.match(line)]
    telling = re.compile(r"(?i)^(\w*error|\w+exception)\b|depends on|user requested|after connection broken")
    dull = re.compile(r"subprocess-exited-with-error|Ignored the following|for help visit|Retry\(total=[1-9]")
    found = [line for line in lines if telling.search(line) and not dull.search(line)] or lines
    return [f"pip: {line[:150]}...{line[-150:]}" if len(line) > 300 else f"pip: {line}" for line in found[-4:]]


def _pip_settings(task: dict[str, Any], scratch: Path) -> tuple[dict[str, str], list[str]]:
    """pip's environment, and the secrets in it. They are in no argument, since other processes can read those."""
    asked, hidden = task["arguments"], []
    env = {name: value for name, value in os.environ.items() if name not in ("PIP_TARGET", "PIP_ROOT")}
    env.update(asked.get("pip_env") or {}, PYTHONDONTWRITEBYTECODE="1")
    env.setdefault("PIP_RETRIES", "3")
    if index := asked.get("index"):
        if (address := urlsplit(index)).scheme == "http":  # Or pip would skip it, and say only that it found nothing.
            env["PIP_TRUSTED_HOST"] = address.netloc if address.port else f"{address.netloc}:80"
        if task.get("secret"):
            user, password = (_secret_key(task, key) for key in ("username", "password"))
            hidden += [password, quote(password, safe="")]
            index = index.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
        # The site's index replaces the image's, which may be out of reach. A job's own setting outranks both.
        env.update({"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": " ", **(asked.get("pip_env") or {})})
    if asked.get("offline"):
        env["PIP_NO_INDEX"] = "1"
    if proxy := asked.get("proxy"):
        env["PIP_PROXY"] = env["http_proxy"] = env["https_proxy"] = proxy
    if asked.get("image"):
        env.update(PIP_NO_CACHE_DIR="1", HOME=env["HOME"] if os.access(env.get("HOME", ""), os.W_OK) else str(scratch))
    if bundle := env.get("MPIFLOW_CA_BUNDLE"):
        known = filter(None, (env.get("PIP_CERT"), ssl.get_default_verify_paths().cafile, bundle))
        (scratch / "ca.pem").write_bytes(b"\n".join(Path(path).read_bytes() for path in known))
        env["PIP_CERT"] = env["REQUESTS_CA_BUNDLE"] = env["GIT_SSL_CAINFO"] = str(scratch / "ca.pem")
    return env, hidden


def _secret_key(task: dict[str, Any], key: str) -> str:
    with suppress(FileNotFoundError):
        if value := Path(task["secrets"], task["secret"], key).read_text("utf-8-sig").strip():
            return value
    raise Failure(f"The Secret {task['secret']} has no key `{key}`.\nGive it the index's `username` and `password`.")


def _finish(work: Path, python: Path) -> None:
    """Makes the folder work wherever it is mounted, and its files read-only. The record is written last."""
    for name in ("bin", "hook", ".mpiflow"):
        (work / name).mkdir(exist_ok=True)
    for script in filter(Path.is_file, (work / "bin").iterdir()):
        with script.open("rb") as file:
            is_ours = bytes(python) in file.read(2000)
        if is_ours:
            script.write_bytes(script.read_bytes().replace(bytes(python), b"/usr/bin/env python3", 1))
    for name in ("python", "python3"):
        (work / "bin" / name).write_text(f'{_PYTHON}exec {shlex.quote(sys.executable)} "$@"\n')
        (work / "bin" / name).chmod(0o555)
    shutil.copyfile(HERE / "sitecustomize.py", work / "hook/sitecustomize.py")
    sizes = {}
    for path in work.rglob("*"):
        if path.is_file() and not path.is_symlink():
            status = path.stat()
            sizes[str(path.relative_to(work))] = status.st_size
            with suppress(OSError):  # Some volumes have no modes.
                path.chmod(0o555 if status.st_mode & 0o100 else 0o444)
    installed = _versions(map(str, work.glob("lib*/*/site-packages")))
    (work / RECORD).write_text(json.dumps({"version": VERSION, "installed": installed, "files": sizes}))


def _is_whole(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / RECORD).read_text())["files"]
        return all((folder / path).stat().st_size == size for path, size in sizes.items() if not path.endswith(".pyc"))
    except (OSError, ValueError, KeyError):
        return False


def _claim(folder: Path, task: dict[str, Any]) -> bool:
    with _locked(folder.with_name(".lock")):
        if folder.is_dir():
            _mark_used(folder, task)
        return folder.is_dir()


def _mark_used(folder: Path, task: dict[str, Any]) -> None:
    """As a staged input is marked, so that pruning keeps it."""
    for mark in (folder / ".mpiflow/used", Path(task["workspace"], "runs", task["run"], "inputs", folder.name)):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


@contextmanager
def _locked(path: Path, waiting: str = "") -> Iterator[None]:
    """The lock ends with its process, so a killed install holds up nobody."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(waiting or f"Waiting for {path}", flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def main(task: str, result_file: str) -> int:
    os.umask(0o002)  # Runs with different UIDs share a workspace through their group.
    result: dict[str, Any] = {"value": {}, "error": None, "bad_input": False}
    try:
        result["value"] = install(json.loads(task))
    except Failure as error:
        result["error"] = str(error)
    except OSError as error:
        result["error"] = f"{error}\nCheck that the workspace has space and file locks, and that this UID may write it."
    Path(result_file).write_text(json.dumps(result, ensure_ascii=False), "utf-8")
    return int(result["error"] is not None)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
