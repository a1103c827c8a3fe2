"""Parses the URIs of sources and destinations, including links pasted from a browser."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.files import is_plain

COMMIT = re.compile(r"[0-9a-f]{40}")
PUBLIC_HUB = "https://huggingface.co"

_FORMS = "Use s3://bucket/prefix, hf://org/name, an https:// URL, pvc://claim/folder or a path."
_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_NAME = re.compile(r"\w[\w.-]*")
_S3_CONSOLE = re.compile(r"https?://(?:[\w-]+\.)*console\.aws\.amazon\.com/s3/(buckets|object)/([\w.-]+)(/.*)?")
_S3_HOST = re.compile(r"https?://(?:([\w.-]+)\.)?s3(?:[.-](?!website)[\w-]+){0,3}\.amazonaws\.com(?:/(.*))?")
_REVISION = re.compile(r"(refs/(?:pr|convert|heads|tags)/[^/]+|[^/]*)/?(.*)", re.DOTALL)


class S3Location(NamedTuple):
    """`key` ends in a slash only if it was written with one, which rules out an object of that name."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


class HubLocation(NamedTuple):
    kind: str
    """`models`, `datasets` or `spaces`."""
    name: str
    revision: str = "main"
    path: str = ""

    @property
    def repository(self) -> str:
        return self.name if self.kind == "models" else f"{self.kind}/{self.name}"

    def __str__(self) -> str:
        return f"hf://{self.repository}@{quote(self.revision, safe='')}/{self.path}".rstrip("/")


class WebLocation(NamedTuple):
    url: str

    def __str__(self) -> str:
        return redacted(self.url)


Location = S3Location | HubLocation | WebLocation | Path


def redacted(url: str) -> str:
    """A URL without the parts that may hold a password or a signature."""
    return re.sub(r"//[^/]*@", "//", re.split(r"[?#]", url)[0], count=1)


def host_of(url: str) -> str:
    """Scheme, host and port, which are the scope of a token."""
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower().removesuffix(default_port)}"


def with_scheme(endpoint: str) -> str:
    return (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")


def hub_endpoint(credentials: Credentials) -> str:
    return with_scheme(credentials.get("HF_ENDPOINT") or PUBLIC_HUB)


def parse(uri: str | Path, credentials: Credentials) -> Location:
    text = str(uri) if isinstance(uri, Path) else uri.strip()
    if not text:
        raise BadInput(f"The address is empty. {_FORMS}")
    if "\0" in (unquote(text) if text.lower().startswith("file:") else text):
        raise BadInput(f"The address holds a zero byte, which no name can. {_FORMS}")
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", text, re.DOTALL)
    if match is None:
        return _parse_path(text, credentials)
    scheme, rest = match[1].lower(), match[2]
    if scheme in ("s3", "s3a", "s3n"):
        return _parse_s3(rest)
    if scheme == "hf":
        return _parse_hub(rest)
    if scheme in ("http", "https"):
        return _parse_http(f"{scheme}://{rest}", credentials)
    if scheme == "pvc":
        return _parse_pvc(rest, credentials)
    if scheme == "file":
        return Path(os.path.abspath(unquote(rest.removeprefix("localhost"))))
    raise BadInput(f"{scheme}:// is not supported. {_FORMS}")


def _parse_path(text: str, credentials: Credentials) -> Location:
    if not os.path.lexists(text):
        if text.partition("/")[0] in _HUB_HOSTS:
            return _parse_http(f"https://{text}", credentials)
        if typo := re.match(r"(s3a?|hf|https?|pvc):/?", text):
            raise BadInput(f"{redacted(text)!r} is not an address. Start it with {typo[1]}://.")
    return Path(os.path.abspath(os.path.expanduser(text)))


def _parse_s3(rest: str) -> S3Location:
    bucket, _, key = rest.partition("/")
    if "@" in bucket or ":" in bucket:
        raise BadInput("An s3:// address holds only a bucket and a key. Put keys and the endpoint in a secret.")
    if not _NAME.fullmatch(bucket):
        raise BadInput(f"s3://{rest} names no valid bucket. Write s3://bucket/prefix.")
    return S3Location(bucket, key)


def _parse_hub(rest: str) -> HubLocation:
    kind, below = _split_kind(rest.strip("/"))
    if named := re.fullmatch(r"([^/@]+(?:/[^/@]+)?)@(.*)", below, re.DOTALL):
        name, (revision, path) = named[1], _split_revision(named[2])
    else:
        parts = below.split("/", 2)
        name, revision, path = "/".join(parts[:2]), "main", "".join(parts[2:])
    if not (revision and all(map(_NAME.fullmatch, name.split("/"))) and is_plain(f"{revision}/{path or '_'}")):
        raise BadInput(f"hf://{rest} names no repository. Write hf://[datasets/]org/name[@revision][/folder].")
    return HubLocation(kind, name, revision, path)


def _split_kind(path: str) -> tuple[str, str]:
    first, _, rest = path.partition("/")
    return (first, rest) if first in ("models", "datasets", "spaces") else ("models", path)


def _split_revision(text: str) -> tuple[str, str]:
    match = _REVISION.fullmatch(text)
    assert match is not None
    return unquote(match[1]), match[2]


def s3_page(url: str) -> S3Location | None:
    """The location behind a page of the AWS console or a link to a folder. Neither can be downloaded as a URL."""
    address, _, query = url.partition("#")[0].partition("?")
    if console := _S3_CONSOLE.fullmatch(address):
        return S3Location(console[2], dict(parse_qsl(query)).get("prefix") or unquote(console[3] or "/")[1:])
    link = None if query else s3_link(address)
    return link if link and link.key[-1:] in ("", "/") else None


def s3_link(url: str, endpoint: str | None = None) -> S3Location | None:
    """The bucket and key of a URL at this endpoint, or else at AWS."""
    address = re.split(r"[?#]", url)[0]
    if endpoint is None:
        match = _S3_HOST.fullmatch(address)
        path = "/".join(filter(None, match.groups())) if match else ""
    else:
        scheme, _, host = host_of(endpoint).partition("://")
        match = re.fullmatch(rf"{scheme}://(?:([\w.-]+)\.)?{re.escape(host)}", host_of(address))
        path = urlsplit(address).path.removeprefix(urlsplit(endpoint).path)
        path = (f"{match[1]}{path}" if match[1] else path[1:]) if match else ""
    bucket, _, key = path.partition("/")
    return S3Location(bucket, unquote(key)) if _NAME.fullmatch(bucket) else None


def _configured_store_link(url: str, credentials: Credentials) -> S3Location | None:
    """An unsigned link into the store that the credentials are for. Any other link may be public, or presigned."""
    from mpiflow_initializers.s3.settings import configured_endpoint

    endpoint, parts = configured_endpoint(credentials), urlsplit(url)
    other_port = endpoint and parts.hostname == urlsplit(endpoint).hostname and host_of(url) != host_of(endpoint)
    if other_port and (page := re.match(r"/browser/([\w.-]+)", parts.path)):
        raise BadInput(f"{redacted(url)} is a page of the store's console. Write s3://{page[1]}/PREFIX.")
    settings = credentials if endpoint else Credentials(credentials.secret, {})
    has_keys = settings.get("AWS_ACCESS_KEY_ID", "ACCESS_KEY_ID", "AWS_PROFILE")
    return s3_link(url, endpoint) if not parts.query and (has_keys or (endpoint and url.endswith("/"))) else None


def _parse_http(url: str, credentials: Credentials) -> S3Location | HubLocation | WebLocation:
    try:
        parts = urlsplit(url)
        valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise BadInput(f"{redacted(url)} is not a valid URL. {_FORMS}")
    if parts.username is not None:
        raise BadInput(f"{redacted(url)} was given with a login. Put a token in a secret, as MPIFLOW_HTTP_TOKEN.")
    endpoint = hub_endpoint(credentials)
    if parts.hostname in _HUB_HOSTS:
        return _parse_hub_page(parts.path) or _parse_hub(parts.path)
    if redacted(url).startswith(f"{endpoint}/") and (page := _parse_hub_page(redacted(url).removeprefix(endpoint))):
        return page
    return s3_page(url) or _configured_store_link(url, credentials) or WebLocation(url.partition("#")[0])


def _parse_hub_page(path: str) -> HubLocation | None:
    """The repository, folder or file that a page of the Hub shows."""
    kind, below = _split_kind(path.strip("/"))
    if view := re.fullmatch(r"([^/]+(?:/[^/]+)?)/(?:tree|blob|resolve|raw|commit)/(.+)", below):
        revision, inner = _split_revision(view[2])
        return _parse_hub(f"{kind}/{view[1]}@{quote(revision, safe='')}/{unquote(inner)}")
    front = re.fullmatch(r"([^/]+/[^/]+?)(?:\.git)?(?:/(?:viewer|discussions|commits|settings)(?:/.*)?)?", below)
    return _parse_hub(f"{kind}/{front[1]}") if front else None


def _parse_pvc(rest: str, credentials: Credentials) -> Path:
    claim, _, path = rest.partition("/")
    try:
        mount = json.loads(credentials.get("MPIFLOW_VOLUMES") or "{}").get(claim)
    except (ValueError, AttributeError):
        raise BadInput('MPIFLOW_VOLUMES is not a JSON object such as {"claim": "/mount/path"}.') from None
    if mount is None:
        raise BadInput(
            f"pvc://{claim} is not mounted here. Use it in a job on a cluster, or say where it is mounted: "
            f"""MPIFLOW_VOLUMES='{{"{claim}": "/mount/path"}}'."""
        )
    if ".." in path.split("/"):
        raise BadInput(f"pvc://{rest} leads out of the volume. Write it without `..`.")
    return Path(mount, path.strip("/"))
