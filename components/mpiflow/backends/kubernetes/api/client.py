"""Plain JSON calls to the API server, each with a timeout and a few retries.

Only the client's connection pool and credentials are used. Its generated methods and their errors differ between
versions 30 and 37, and turning replies into its models costs more than the calls do.
"""

import contextlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from mpiflow.backends.kubernetes.api.connection import Connection
from mpiflow.backends.kubernetes.api.objects import Kind, Object
from mpiflow.errors import BadInput, MpiflowError, Unavailable
from mpiflow_initializers.retries import Backoff

CONNECT_SECONDS = 10
READ_SECONDS = 35
"""A little over the 30 s that an admission webhook may take."""
RETRY_SECONDS = 15
"""No retry starts later than this after the first try; the waiter's own backoff takes over from there."""
TRIES = 5
LONGEST_LINE = 4 << 20
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, HTTPException, OSError)
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class ApiError(MpiflowError):
    """The server's own answer. `status` is its HTTP status, and `reason` and `message` are its words."""

    def __init__(self, text: str, status: int = 0, reason: str = "", message: str = "") -> None:
        super().__init__(text)
        self.status = status
        self.reason = reason
        self.message = message


class ApiUnavailable(ApiError, Unavailable):
    """No answer (status 0), or one that may differ later: 401, 408, 429 or 5xx."""


class Forbidden(ApiError, BadInput):
    """A 403 from RBAC."""


class Stream:
    """A reply that is read as it arrives."""

    def __init__(self, response: Any) -> None:
        self._response = response

    def lines(self) -> Iterator[bytes]:
        """Whole lines, cut at `LONGEST_LINE`. A broken reply raises `Unavailable` and gives no part of a line."""
        rest = b""
        try:
            for chunk in self._response.stream(1 << 16):
                first, *others = chunk.split(b"\n")
                if len(rest) < LONGEST_LINE:
                    rest += first
                if others:
                    yield rest
                    yield from others[:-1]
                    rest = others[-1]
        except _NETWORK_ERRORS as error:
            raise ApiUnavailable(f"A reply from the Kubernetes API broke off: {_cause(error)}.") from error
        finally:
            self._response.close()
            self._response.release_conn()
        if rest:
            yield rest

    def interrupt(self) -> None:
        """Wake the thread that reads. Before urllib3 2.3 there is no way to, and it wakes at its timeout."""
        with contextlib.suppress(AttributeError, ValueError, RuntimeError, OSError):
            self._response.shutdown()


class Api:
    """One namespace of one cluster. Safe to share between threads."""

    def __init__(self, connection: Connection) -> None:
        self.namespace = connection.namespace
        self._connection = connection
        self._skew = timedelta()
        self._served = False
        """Whether a request has succeeded since the server was last out of reach."""

    def now(self) -> datetime:
        """The server's time, which is what the times in objects must be compared with."""
        return datetime.now(UTC) + self._skew

    def path(self, kind: Kind, name: str = "") -> str:
        scope = f"/namespaces/{quote(self.namespace, safe='')}" if kind.namespaced else ""
        return f"{kind.root}{scope}/{kind.plural}" + (f"/{quote(name, safe='')}" if name else "")

    def get(self, kind: Kind, name: str) -> Object | None:
        return self._unless_missing("GET", self.path(kind, name))

    def serves(self, root: str) -> bool:
        """Whether an API group, or a version of one, is installed."""
        return self._unless_missing("GET", root) is not None

    def pages(self, kind: Kind, *, only_metadata: bool = False, **selectors: str) -> Iterator[Object]:
        query = {**selectors, "limit": "250"}
        accept = _ONLY_METADATA if only_metadata else "application/json"
        while True:
            page = self._json("GET", self.path(kind), query, accept=accept)
            yield page
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def find(self, kind: Kind, labels: str, *, only_metadata: bool = False) -> list[Object]:
        pages = self.pages(kind, only_metadata=only_metadata, labelSelector=labels)
        return [item for page in pages for item in page["items"] or ()]

    def create(self, kind: Kind, body: Object, *, tries: int = TRIES) -> Object:
        """A 409 may be the echo of our own request, stored before its reply was lost; the caller must look."""
        return self._json("POST", self.path(kind), {"fieldValidation": "Strict"}, body, tries=tries)

    def try_out(self, kind: Kind, body: Object) -> Object:
        """What `create` would store, after the webhooks have had their say."""
        return self._json("POST", self.path(kind), {"fieldValidation": "Strict", "dryRun": "All"}, body)

    def warnings_about(self, kind: Kind, body: Object) -> list[str]:
        """What the server would warn of on `create`."""
        query = {"dryRun": "All"}
        response = self._request("POST", self.path(kind), query, body, "application/json", READ_SECONDS, streamed=False)
        quoted = (header.partition(' "')[2].removesuffix('"') for header in response.headers.getlist("Warning"))
        return [text.replace('\\"', '"') for text in quoted]

    def read(self, path: str, **query: str) -> Object | None:
        return self._unless_missing("GET", f"{path}?{urlencode(query)}" if query else path)

    def replace(self, kind: Kind, body: Object) -> Object:
        return self._json("PUT", self.path(kind, body["metadata"]["name"]), {}, body)

    def delete(self, kind: Kind, name: str, **options: Any) -> bool:
        """False if it was not there. What it owns goes in the background: in the foreground, Trainer remakes it."""
        body = {"propagationPolicy": "Background", **options}
        return self._unless_missing("DELETE", self.path(kind, name), body) is not None

    def open(self, path: str, query: dict[str, str], *, silence: float = READ_SECONDS) -> Stream:
        """Start a reply that counts as broken after `silence` seconds with no data."""
        return Stream(self._request("GET", path, query, None, "*/*", silence, streamed=True))

    def _unless_missing(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self._json(method, path, {}, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _json(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Object | None = None,
        accept: str = "application/json",
        tries: int = TRIES,
    ) -> Object:
        response = self._request(method, path, query, body, accept, READ_SECONDS, streamed=False, most=tries)
        document = _document(response.data)
        if not document:
            raise ApiUnavailable(
                f"The reply from {self._host} to {method} {path} is not from a Kubernetes API server. Check the "
                "kubeconfig's `server`, and any proxy on the way."
            )
        return document

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Object | None,
        accept: str,
        silence: float,
        *,
        streamed: bool,
        most: int = TRIES,
    ) -> Any:
        target = f"{path}?{urlencode(query)}" if query else path
        backoff = Backoff(0.2, tries=most)
        while True:
            retry_after = 0.0
            try:
                response = self._send(method, target, body, accept, silence, streamed)
                if 200 <= response.status < 300:
                    self._served = True
                    return response
                failure = self._refusal(method, path, response)
                retry_after = _retry_after(response)
            except _NETWORK_ERRORS as error:
                self._served = False
                failure = ApiUnavailable(
                    f"The Kubernetes API at {self._host} did not answer: {_cause(error)}. Check that "
                    "`kubectl get --raw /version` works."
                )
            if not isinstance(failure, Unavailable) or not backoff.wait(RETRY_SECONDS, retry_after):
                raise failure
            # An expired client certificate fails with no status.
            if failure.status == 401 or backoff.failures == TRIES - 1:
                self._connection.reload()

    def _send(self, method: str, target: str, body: Object | None, accept: str, silence: float, streamed: bool) -> Any:
        client = self._connection.client()
        headers = {**client.default_headers, "Accept": accept, "Content-Type": "application/json"}
        headers["User-Agent"] = "mpiflow"  # Also the field manager's name on what we write.
        for setting in client.configuration.auth_settings().values():
            if setting["value"]:
                headers[setting["key"]] = setting["value"]
        response = client.rest_client.pool_manager.request(
            method,
            client.configuration.host.rstrip("/") + target,
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=silence),
            retries=False,
            redirect=False,
            preload_content=not streamed,
        )
        if not streamed:
            self._set_clock(response.headers.get("Date", ""))
        return response

    @property
    def _host(self) -> str:
        return str(self._connection.client().configuration.host)

    def _set_clock(self, date: str) -> None:
        with contextlib.suppress(TypeError, ValueError):
            skew = parsedate_to_datetime(date) - datetime.now(UTC)
            self._skew = skew if abs(skew) > timedelta(seconds=5) else timedelta()

    def _is_starting(self) -> bool:
        """A server that has not loaded its roles yet denies everything, and at first even this question."""
        status: int = self._send("GET", "/readyz", None, "*/*", READ_SECONDS, streamed=False).status
        return status >= 500 or (status == 403 and not self._served)

    def _refusal(self, method: str, path: str, response: Any) -> ApiError:
        status, document = response.status, _document(response.data)
        reason = str(document.get("reason") or response.reason)
        message = str(document.get("message") or response.data[:300].decode(errors="replace").strip() or reason)
        details = (status, reason, message)
        if status == 401:
            text = f"The Kubernetes API at {self._host} did not accept the credentials (401). Log in to it again."
            return ApiUnavailable(text, *details)
        denied = status == 403 and " cannot " in message and "User " in message
        if "not yet ready to handle request" in message or (denied and self._is_starting()):
            return ApiUnavailable(f"The Kubernetes API at {self._host} seems to be starting: {message}.", *details)
        if denied:
            return Forbidden(
                f"Kubernetes refused (403): {message}. Check the namespace ({self.namespace}), or ask an admin to bind "
                "the role mpiflow-user, or to read only mpiflow-viewer, to this account there.",
                *details,
            )
        text = f"Kubernetes answered {method} {path} with {status} {reason}: {message}"
        return (ApiUnavailable if status in (408, 429) or status >= 500 else ApiError)(text, *details)


def _document(data: bytes) -> Object:
    try:
        document = json.loads(data)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def _retry_after(response: Any) -> float:
    value: str = response.headers.get("Retry-After", "")
    return float(value) if value.isdecimal() else 0


def _cause(error: BaseException) -> str:
    """The innermost error: the outer ones are urllib3's, and show its objects' addresses."""
    while inner := error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None):
        error = inner
    return str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
