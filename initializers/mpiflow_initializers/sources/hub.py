"""A repository on the Hugging Face Hub, or on a server that speaks its protocol, as a source.

huggingface-hub's own downloader checks no digest, starts again after a kill, and follows paging links to other hosts
with the token, so the three calls that staging needs are made here.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.http import client
from mpiflow_initializers.locations import COMMIT, HubLocation, host_of, hub_endpoint, redacted
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Transient, retrying
from mpiflow_initializers.sources.base import Body, Listing, RemoteFile, Source, Span
from mpiflow_initializers.sources.ranges import range_header, require_span

_NEXT = re.compile(r'<([^>]*)>\s*;\s*rel="?next"?')
_WORTH_TELLING = 2
"""The seconds of a wait."""


class Denied(MpiflowError):
    """The Hub wants a token, or a better one."""


Token = Callable[[], str | None]
"""Gives the token that is valid now."""


def origin_token(credentials: Credentials) -> Token:
    """The token that was given for HF_ENDPOINT: in a secret, in the environment, or by `hf auth login`."""
    trainer = "ACCESS_TOKEN" in credentials.secret or credentials.get("STORAGE_URI")
    token = credentials.get("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", *(["ACCESS_TOKEN"] if trainer else []))
    own_hub = hub_endpoint(credentials) == hub_endpoint(
        Credentials({}, credentials.env)
    )  # A login is not for a secret's Hub.
    if token or not own_hub or credentials.flag("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return lambda: token
    return _saved_token


def _saved_token() -> str | None:
    """The library renews the token of a browser login shortly before it expires."""
    import huggingface_hub

    try:
        return huggingface_hub.get_token()
    except PermissionError:  # Another user's home, as in a container under any UID.
        return None
    except Exception as error:
        raise MpiflowError(f"Cannot get the Hub's token ({error}). Run `hf auth login`, or set HF_TOKEN.") from error


@dataclass
class _Link:
    """Where the Hub has sent us for one file."""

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
        self._api = f"{endpoint}/api/{location.kind}/{location.name}"
        self._commit = location.revision if COMMIT.fullmatch(location.revision) else ""

    @classmethod
    def at_origin(cls, location: HubLocation, credentials: Credentials) -> "HubSource":
        return cls(location, hub_endpoint(credentials), origin_token(credentials), credentials)

    @property
    def _tokens(self) -> dict[str, str]:
        token = self._token()
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput(f"{self._token_name} holds characters that no token has. Set it again.")
        return {host_of(self._endpoint): token} if token else {}

    def listing(self) -> Listing:
        try:
            self._commit = self._commit or self._resolve()
            files = [_remote(item, self._commit) for item in self._items() if item["type"] == "file"]
        except BadInput:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise MpiflowError(
                f"{redacted(self._endpoint)} does not answer as the Hub does. Check the address."
            ) from error
        listing = Listing(str(self._location._replace(revision=self._commit, path="")), files)
        return listing.within(self._location.path)

    def _resolve(self) -> str:
        commit = self._json(f"{self._api}/revision/{quote(self._location.revision, safe='')}")[0]["sha"]
        if not COMMIT.fullmatch(commit):
            raise ValueError(commit)
        return str(commit)

    def _items(self) -> list[dict[str, Any]]:
        """Only the folder, if the server lists folders and the path is one."""
        tree = f"{self._api}/tree/{self._commit}"
        if self._location.path:
            try:
                if items := self._pages(f"{tree}/{quote(self._location.path)}"):
                    return items
            except (NotFound, Denied):
                pass
        return self._pages(tree)

    def _pages(self, url: str) -> list[dict[str, Any]]:
        """A mirror may pass on the origin's paging links, so only their query is used."""
        items: list[dict[str, Any]] = []
        query, seen = "recursive=true&expand=false", set()
        while query not in seen:
            seen.add(query)
            page, link = self._json(f"{url}?{query}")
            items += page
            if not (following := _NEXT.search(link)):
                return items
            query = urlsplit(following[1]).query
            query += "" if "recursive=" in query else "&recursive=true"
        raise MpiflowError(f"{redacted(self._endpoint)} repeats a page of the listing, so the listing is incomplete.")

    def _json(self, url: str) -> tuple[Any, str]:
        def attempt() -> tuple[Any, str]:
            response = self._get(url, {}, "")
            return json.loads(self._http.content(response, url)), response.headers.get("link", "")

        return retrying(attempt)

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        url = f"{self._endpoint}/{self._location.repository}/resolve/{self._commit}/{quote(file.key)}"
        response = self._part(url, range_header(span), file.key) if span else self._get(url, {}, file.key)
        try:
            require_span(response, span, file)
            yield Body(self._http.chunks(response, url))
        finally:
            client.discard(response)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        return None

    def _part(self, url: str, headers: dict[str, str], path: str) -> client.Response:
        """Each request for `url` counts against the Hub's quota, so a file's parts share the link that it gives."""
        link = self._links.setdefault(path, _Link())
        with link.lock:
            if link.url is None:
                target, response = self._follow(url, headers)
                self._require_success(response, path)
                link.url = target
                return response
        for renew in (True, False):
            if (target := link.url) == url:
                break
            response = self._follow(target, headers)[1]
            if response.status < 300:
                return response
            client.discard(response)
            with link.lock:
                if renew and link.url == target:  # It has expired, or was signed for the first part's range alone.
                    link.url, response = self._follow(url, {}, leave_host=False)
                    client.discard(response)
        return self._get(url, headers, path)

    def _get(self, url: str, headers: dict[str, str], path: str) -> client.Response:
        response = self._follow(url, headers)[1]
        self._require_success(response, path)
        return response

    def _follow(self, url: str, headers: dict[str, str], leave_host: bool = True) -> tuple[str, client.Response]:
        try:
            return self._http.follow(url, headers, self._tokens, leave_host)
        except Transient as fault:
            if fault.after >= _WORTH_TELLING and time.monotonic() > self._limited_until:
                self._limited_until = time.monotonic() + fault.after
                advice = "" if self._tokens else f" The limit is higher with {self._token_name} set."
                note(f"{redacted(self._endpoint)} is limiting requests. Waiting {fault.after:.0f} s.{advice}")
            raise

    def _require_success(self, response: client.Response, path: str) -> None:
        if response.status >= 300:
            client.discard(response)
            raise self._refusal(response, path)

    def _refusal(self, response: client.Response, path: str) -> MpiflowError:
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


def _remote(item: dict[str, Any], commit: str) -> RemoteFile:
    path, lfs = item["path"], item.get("lfs")
    if lfs:
        check = Checksum("lfs-sha256", "sha256", str(lfs.get("oid") or lfs.get("sha256")))
    else:
        check = Checksum("git-blob", "git", str(item.get("oid")))
    if not re.fullmatch(r"[0-9a-f]{64}" if lfs else r"[0-9a-f]{40}", check.value):  # Hidden in gated repositories.
        return RemoteFile(path, int(item["size"]), commit, path)
    return RemoteFile(path, int(item["size"]), f"{check.algorithm}:{check.value}", path, check=check)
