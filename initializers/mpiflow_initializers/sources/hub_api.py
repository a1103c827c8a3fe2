"""huggingface-hub's `HfApi`, with its requests sent by a source's own HTTP client.

The library has one client for the whole process, but CA bundle, token and allowed hosts belong to each source. Left to
itself it also sends the token to the host of a paging link, and contacts huggingface.co even when it is given a mirror.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import HfApi, get_session
from huggingface_hub.errors import HFValidationError
from huggingface_hub.hf_api import RepoFile

from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.locations import HubLocation, redacted

# Version 2 is built on httpx2, version 1 on httpx, and version 0, which older Airflows pin, on requests.
_ON_REQUESTS = huggingface_hub.__version__.startswith("0.")
_http: Any = getattr(huggingface_hub.utils, "httpx", None) or import_module("requests" if _ON_REQUESTS else "httpx")

GetJson = Callable[[str], tuple[Any, str]]
"""Returns a URL's JSON and its Link header, or raises `MpiflowError`."""

_send: ContextVar[Callable[[Any], Any] | None] = ContextVar("send", default=None)


class HubApi:
    def __init__(self, endpoint: str, location: HubLocation, get_json: GetJson) -> None:
        self._endpoint, self._get_json = endpoint, get_json
        self._name, self._type = location.name, location.kind.removesuffix("s")
        self._api = HfApi(endpoint, token=False)

    def commit(self, revision: str) -> str:
        with self._routed():
            return str(self._api.repo_info(self._name, repo_type=self._type, revision=revision).sha)

    def files(self, commit: str, folder: str = "") -> list[RepoFile]:
        with self._routed():
            tree = self._api.list_repo_tree(self._name, folder, repo_type=self._type, revision=commit, recursive=True)
            return [item for item in tree if isinstance(item, RepoFile)]

    @contextmanager
    def _routed(self) -> Iterator[None]:
        pages: list[str] = []

        def send(request: Any) -> Any:
            url = str(request.url)
            if pages:  # A mirror may pass on the origin's paging links, so only their query is used.
                query = urlsplit(url).query
                url = f"{pages[0].partition('?')[0]}?{query}{'' if 'recursive=' in query else '&recursive=true'}"
            elif f"/api/{self._type}s/" not in url:
                return _response(request, 404)
            if url in pages:
                raise MpiflowError(f"{redacted(self._endpoint)} repeats a page of the listing, so it is incomplete.")
            pages.append(url)
            outside = _send.set(None)  # Renewing a saved login is the library's own request.
            try:
                body, link = self._get_json(url)
            finally:
                _send.reset(outside)
            body = list(map(_tree_item, body)) if isinstance(body, list) else {"id": self._name, "sha": body["sha"]}
            return _response(request, 200, body, link)

        _intercept_session()
        inside = _send.set(send)
        try:
            yield
        except HFValidationError as error:
            raise BadInput(f"{self._name} names no repository. {error}") from None
        finally:
            _send.reset(inside)


def _response(request: Any, status: int, body: object = None, link: str = "") -> Any:
    if not _ON_REQUESTS:
        return _http.Response(status, json=body, headers={"link": link}, request=request)
    response = _http.Response()
    response.status_code, response.request, response.url = status, request, request.url
    response.raw, response.headers["link"] = BytesIO(json.dumps(body).encode()), link
    return response


def _intercept_session() -> None:
    """Requests that other code makes with the library go on as before."""
    try:
        session = get_session()
    except Exception:  # httpx refuses settings that may not concern this source, such as a SOCKS proxy.
        huggingface_hub.set_client_factory(lambda: _http.Client(trust_env=False))
        session = get_session()
    if "send" not in vars(session):
        original = session.send
        vars(session)["send"] = lambda request, **options: (
            send(request) if (send := _send.get()) else original(request, **options)
        )


def _tree_item(item: dict[str, Any]) -> dict[str, Any]:
    """Servers other than the Hub leave out fields that the library requires and staging does not use."""
    kept: dict[str, Any] = {name: item[name] for name in ("type", "path", "size", "oid", "xetHash") if name in item}
    lfs = item.get("lfs")
    pointer = {"oid": lfs.get("oid") or lfs.get("sha256"), "size": 0, "pointerSize": 0} if lfs else None
    return {"oid": "", **kept, "lfs": pointer}
