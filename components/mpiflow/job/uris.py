"""Validates the URIs and paths in a job. No message repeats a URI, since it may hold a credential."""

import os
import re
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

from mpiflow_initializers.locations import s3_page

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_MISTYPED_SCHEME = re.compile(r"(s3a?|hf|https?|pvc)(:|//)", re.IGNORECASE)
_CREDENTIAL_KEY = re.compile(
    r"token|signature|credential|secret|passw|api[-_]?key|access[-_]?key|^(sig|key|auth|code)$"
)
_SECRET_WEBHOOK = re.compile(r"://(hooks\.slack\.com|discord(app)?\.com|[^/]*\.webhook\.office\.com)/", re.IGNORECASE)
EMBEDDED = "embedded://"
"""Followed by packed code in base64, which is how a compiled pipeline holds it."""
_USE_A_SECRET = "Put them in a Secret, and give its name as `secret`."


def _validate(schemes: tuple[str, ...], expected: str, uri: str) -> str:
    if not uri or re.search(r"[\x00-\x1f]", uri):
        raise ValueError(f"This is empty or has several lines. Give {expected}.")
    match = _SCHEME.match(uri)
    if not match:
        if typo := _MISTYPED_SCHEME.match(uri):
            raise ValueError(f"Did you mean to start with {typo[1].lower()}:// here? For a path, start with ./")
        return resolve_path(uri, Path())
    scheme, rest = match[1].lower(), uri[match.end() :]
    if _carries_credentials(uri):
        raise ValueError(f"This URI holds credentials, and whoever sees the run can read the job. {_USE_A_SECRET}")
    if "s3" in schemes and (page := s3_page(uri)):
        return str(page)
    if scheme not in schemes:
        raise ValueError(f"{scheme}:// cannot be used here. Give {expected}.")
    if not rest or (rest.startswith("/") and scheme != "file"):
        raise ValueError(f"A name must follow {scheme}://, as in {scheme}://name/folder.")
    return f"{scheme}://{rest}"


_STORES = ("s3", "s3a", "pvc", "file")
_SOURCES = (*_STORES, "hf", "https", "http", "upload", "embedded")
source = partial(_validate, _SOURCES, "s3://, hf://, https://, pvc:// or a path")
store = partial(_validate, _STORES, "s3://, pvc:// or a folder")
workspace = partial(_validate, ("pvc", "file"), "pvc://CLAIM/FOLDER or a folder")


def resume_from(uri: str) -> str:
    if re.fullmatch(r"[a-z][a-z0-9-]*", uri):
        return uri
    return _validate(_STORES, "a run's name, or a checkpoint's s3:// URI or folder", uri)


def webhook(url: str) -> str:
    if _carries_credentials(url) or _SECRET_WEBHOOK.search(url):
        raise ValueError(
            "This URL is a credential, and whoever sees the run can read the job. "
            "Name where it is kept instead: webhook: {secret: NAME} or webhook: {env: VARIABLE}."
        )
    if not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise ValueError("Give an https:// URL, or {secret: NAME} or {env: VARIABLE} for one that is a secret.")
    return url


def server(url: str) -> str:
    """An address that was copied from a browser ends with a page of MLflow's own, after a #."""
    if _carries_credentials(url):
        raise ValueError(f"This URL holds credentials, and whoever sees the run can read the job. {_USE_A_SECRET}")
    url = url.partition("#")[0].rstrip("/")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[\w.~%+:@/-]{1,200})?", url, re.I | re.A):
        raise ValueError("Give the server's address, such as https://mlflow.corp.example.")
    return re.sub(r"^\w+", lambda scheme: scheme[0].lower(), url)


def registry(url: str) -> str:
    url = server(url)
    if re.search(r"/api/(model_registry|2\.0)(/|$)", url):
        raise ValueError("Give the server's address without /api/ and what follows it.")
    return url


def image(reference: str) -> str:
    if re.match(r"(\w+://)?[^/@]+:[^/@]+@(?!sha\d+:)", reference):
        raise ValueError("This holds credentials. Put them in a Secret, and give its name under pull_secrets.")
    if not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]{0,499}", reference) or "://" in reference:
        raise ValueError("Write the image like registry.example/team/train:1.4, with no spaces and no scheme.")
    return reference


def resolve_path(location: str, folder: Path) -> str:
    """Makes a path absolute against `folder`. A URI is returned unchanged."""
    if not location or _SCHEME.match(location) or _MISTYPED_SCHEME.match(location):
        return location
    return os.path.abspath(folder / os.path.expanduser(location))


def local_path(uri: str) -> Path | None:
    """None unless the URI is a place on this machine."""
    return Path(uri.removeprefix("file://")) if uri.startswith("file://") or not _SCHEME.match(uri) else None


def _carries_credentials(uri: str) -> bool:
    scheme, _, rest = uri.lower().partition("://")
    if scheme == "file":
        return False
    authority = rest.partition("/")[0]
    if "@" in authority and (scheme != "hf" or ":" in authority):  # hf://gpt2@main names a revision.
        return True
    if scheme.startswith("s3") and ":" in authority and "@" in rest:  # An AWS secret key may hold a slash.
        return True
    return any(_CREDENTIAL_KEY.search(key) for key, _ in parse_qsl(rest.partition("?")[2]))
