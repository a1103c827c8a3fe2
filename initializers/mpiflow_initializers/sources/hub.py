"""A repository on the Hugging Face Hub, or on a server that speaks its protocol, as a source.

huggingface-hub finds the token and lists the files (`hub_api`), and hf-xet reads the public Hub's large ones
(`hub_xet`). The library's downloader is not used, because it checks no digest and starts again after a kill.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import huggingface_hub
from huggingface_hub.hf_api import RepoFile

from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.files import SMALL
from mpiflow_initializers.http import client
from mpiflow_initializers.locations import COMMIT, PUBLIC_HUB, HubLocation, host_of, hub_endpoint, redacted
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Transient, retrying
from mpiflow_initializers.sources import hub_xet
from mpiflow_initializers.sources.base import Body, Listing, RemoteFile, Source, Span
from mpiflow_initializers.sources.hub_api import HubApi
from mpiflow_initializers.sources.ranges import range_header, require_span

_REPORTED_WAIT_SECONDS = 2


class Denied(MpiflowError):
    """The token is missing, invalid or lacks access."""

    code = "forbidden"


Token = Callable[[], str | None]
"""Returns the current token."""


def origin_token(credentials: Credentials) -> Token:
    """The token that was given for HF_ENDPOINT: in a secret, in the environment, or by `hf auth login`."""
    trainer = "ACCESS_TOKEN" in credentials.secret or credentials.get("STORAGE_URI")
    token = credentials.get("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", *(["ACCESS_TOKEN"] if trainer else []))
    # A saved login must not go to an endpoint that only the secret names.
    own_hub = hub_endpoint(credentials) == hub_endpoint(Credentials({}, credentials.env))
    if token or not own_hub or credentials.flag("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return lambda: token
    return _saved_token


def _saved_token() -> str | None:
    """The library renews the token of a browser login shortly before it expires."""
    try:
        return huggingface_hub.get_token()
    except PermissionError:  # Another user's home, as in a container under any UID.
        return None
    except Exception as error:
        raise MpiflowError(f"Cannot get the Hub's token ({error}). Run `hf auth login`, or set HF_TOKEN.") from error


@dataclass
class _Link:
    """The download URL that the Hub redirected to for one file."""

    url: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class HubSource(Source):
    def __init__(
        self,
        location: HubLocation,
        endpoint: str,
        token: Token,
        credentials: Credentials,
        allowed: Callable[[str], bool] | None = None,
        token_name: str = "HF_TOKEN",
    ) -> None:
        self._location, self._endpoint, self._token_name = location, endpoint, token_name
        self._token = token
        self._links: dict[str, _Link] = {}
        self._limited_until = 0.0
        self._http = client.HttpClient(credentials, allowed, credentials.seconds("HF_HUB_DOWNLOAD_TIMEOUT") or 0)
        self._api = HubApi(endpoint, location, lambda url: retrying(lambda: self._json(url)))
        self._xet: hub_xet.XetReader | None = None
        self._xet_hashes: dict[str, str | None] = {}
        self._commit = location.revision if COMMIT.fullmatch(location.revision) else ""

    @classmethod
    def at_origin(cls, location: HubLocation, credentials: Credentials) -> "HubSource":
        source = cls(location, hub_endpoint(credentials), origin_token(credentials), credentials)
        if host_of(source._endpoint) == PUBLIC_HUB and hub_xet.is_enabled(credentials):
            timeout = max(credentials.seconds("MPIFLOW_RETRY_SECONDS") or 15, 1)
            source._xet = hub_xet.XetReader(source._xet_access, timeout)
        return source

    @property
    def _tokens(self) -> dict[str, str]:
        token = self._token()
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput(f"{self._token_name} holds characters that no token has. Set it again.")
        return {host_of(self._endpoint): token} if token else {}

    def listing(self) -> Listing:
        try:
            commit = self._commit or self._api.commit(self._location.revision)
            if not COMMIT.fullmatch(commit):
                raise ValueError(commit)
            self._commit = commit
            items = self._items()
            files = [_remote_file(item, self._commit) for item in items]
        except BadInput:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise MpiflowError(
                f"{redacted(self._endpoint)} does not answer as the Hub does. Check the address."
            ) from error
        self._xet_hashes = {item.path: getattr(item, "xet_hash", None) for item in items}  # Not in 1.2.
        listing = Listing(str(self._location._replace(revision=self._commit, path="")), files)
        return listing.within(self._location.path)

    def _items(self) -> list[RepoFile]:
        """Lists only the requested folder if the server can, and otherwise the whole repository."""
        if self._location.path:
            with suppress(NotFound, Denied):
                if items := self._api.files(self._commit, self._location.path):
                    return items
        return self._api.files(self._commit)

    def _json(self, url: str) -> tuple[Any, str]:
        response = self._get(url, {}, "")[1]
        return json.loads(self._http.content(response, url)), response.headers.get("link", "")

    def _xet_access(self) -> dict[str, Any]:
        repository = f"{self._endpoint}/api/{self._location.kind}/{self._location.name}"
        access = dict(self._json(f"{repository}/xet-read-token/{self._commit}")[0])
        if urlsplit(access["casUrl"]).scheme not in ("https", urlsplit(self._endpoint).scheme):
            raise ValueError("its server does not use TLS")
        return access

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        if self._xet and file.size > SMALL and (xet_hash := self._xet_hashes.get(file.key)):
            with self._xet.read(file, xet_hash, span or (0, file.size)) as chunks:
                if chunks is not None:
                    yield Body(chunks)
                    return
        url = f"{self._endpoint}/{self._location.repository}/resolve/{self._commit}/{quote(file.key)}"
        response = self._part(url, range_header(span), file.key) if span else self._get(url, {}, file.key)[1]
        try:
            require_span(response, span, file)
            yield Body(self._http.chunks(response, url))
        finally:
            client.discard(response)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        return None

    def _part(self, url: str, headers: dict[str, str], path: str) -> client.Response:
        """Each request for `url` counts against the Hub's quota, so a file's parts share one redirect."""
        link = self._links.setdefault(path, _Link())
        with link.lock:
            if link.url is None:
                link.url, response = self._get(url, headers, path)
                return response
        for renew in (True, False):
            if (target := link.url) == url:
                break
            response = self._request(target, headers)[1]
            if response.status < 300:
                return response
            client.discard(response)
            with link.lock:
                if renew and link.url == target:  # It has expired, or was signed for the first part's range alone.
                    link.url, response = self._request(url, {}, leave_host=False)
                    client.discard(response)
        return self._get(url, headers, path)[1]

    def _get(self, url: str, headers: dict[str, str], path: str) -> tuple[str, client.Response]:
        """The URL that the redirects led to, and its successful response."""
        target, response = self._request(url, headers)
        if response.status >= 300:
            client.discard(response)
            raise self._error(response, path)
        return target, response

    def _request(self, url: str, headers: dict[str, str], leave_host: bool = True) -> tuple[str, client.Response]:
        try:
            return self._http.follow(url, headers, self._tokens, leave_host)
        except Transient as fault:
            if fault.after >= _REPORTED_WAIT_SECONDS and time.monotonic() > self._limited_until:
                self._limited_until = time.monotonic() + fault.after
                advice = "" if self._tokens else f" The limit is higher with {self._token_name} set."
                note(f"{redacted(self._endpoint)} is limiting requests. Waiting {fault.after:.0f} s.{advice}")
            raise

    def _error(self, response: client.Response, path: str) -> MpiflowError:
        code, status, token = response.headers.get("x-error-code", ""), response.status, self._token_name
        repository, at = f"hf://{self._location.repository}", redacted(self._endpoint)
        if code == "GatedRepo":
            state = f"the account of {token} has no access yet" if self._tokens else f"{token} is not set"
            return Denied(
                f"{repository} is gated, and {state}. Accept its terms at {at}/{self._location.repository}, "
                f"and set {token} to a token of that account."
            )
        if code == "RevisionNotFound":
            return NotFound(f"{repository} has no revision {self._location.revision!r} at {at}. Check the name.")
        if status == 401 and self._tokens and code != "RepoNotFound":
            if self._token is _saved_token:
                return Denied(f"{at} rejected the token that `hf auth login` saved. Log in again.")
            return Denied(f"{at} rejected the token in {token}. Create a new one.")
        if path and status == 404:
            return NotFound(f"{at} lists {path} in {repository}, but does not have the file.")
        if status in (401, 404):
            kind = " A data set is written hf://datasets/org/name." if self._location.kind == "models" else ""
            return NotFound(
                f"{repository} was not found at {at}. If it is private, set {token} to a token for it.{kind}"
            )
        if status == 403:
            return Denied(f"{at} denies access to {repository}/{path} (HTTP 403). Check the name and {token}'s rights.")
        return MpiflowError(f"{at} answered HTTP {status} for {repository}/{path}.")


def _remote_file(item: RepoFile, commit: str) -> RemoteFile:
    if item.lfs:
        check = Checksum("lfs-sha256", "sha256", str(item.lfs.sha256))
    else:
        check = Checksum("git-blob", "git", str(item.blob_id))
    if not re.fullmatch(r"[0-9a-f]{64}" if item.lfs else r"[0-9a-f]{40}", check.value):  # Hidden in gated repositories.
        return RemoteFile(item.path, int(item.size), commit, item.path)
    return RemoteFile(item.path, int(item.size), f"{check.algorithm}:{check.value}", item.path, check=check)
