"""Plain JSON calls to the API server, each with a timeout and a few retries.

Only the client's connection pool and credentials are used. Its generated methods and their errors differ between
versions 30 and 37, and turning replies into its models costs more than the calls do.
"""

import contextlib
import copy
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any, Self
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
"""No retry starts later than this after the first try; the run's own backoff takes over from there."""
TRIES = 5
LONGEST_LINE = 4 << 20
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, HTTPException, OSError)
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class ApiError(MpiflowError):
    """An error response: the HTTP `status`, and the `reason` and `message` of its Status object."""

    def __init__(self, text: str, status: int = 0, reason: str = "", message: str = "") -> None:
        super().__init__(text)
        self.status = status
        self.reason = reason
        self.message = message


class ApiUnavailable(ApiError, Unavailable):
    """No response (status 0), or a retryable one: 401, 408, 429 or 5xx."""


class Refused(ApiError):
    """An error response that a retry would not change."""


class Forbidden(Refused, BadInput):
    """A 403 from RBAC."""

    code = "forbidden"


class Stream:
    """A streamed response."""

    def __init__(self, response: Any) -> None:
        self._response = response

    def lines(self) -> Iterator[bytes]:
        """Lines, truncated at `LONGEST_LINE`. A broken stream raises `Unavailable` and yields no partial line."""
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
        """Unblock the thread that is reading."""
        with contextlib.suppress(ValueError, RuntimeError, OSError):  # The response is already closed or released.
            self._response.shutdown()


class Api:
    """One namespace of one cluster. Safe to share between threads."""

    def __init__(self, connection: Connection) -> None:
        self.namespace = connection.namespace
        self.connection = connection
        self._skew = timedelta()
        self._served = False
        """Whether a request has succeeded since the server was last unreachable."""

    def in_namespace(self, namespace: str) -> Self:
        """The same connection, for another namespace. With an empty one, lists and watches span the cluster."""
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def now(self) -> datetime:
        """The server's time, for comparing with the timestamps in objects."""
        return datetime.now(UTC) + self._skew

    def path(self, kind: Kind, name: str = "", subresource: str = "", /, **query: str) -> str:
        scope = f"/namespaces/{quote(self.namespace, safe='')}" if kind.namespaced and self.namespace else ""
        path = "/".join(filter(None, (kind.root + scope, kind.plural, quote(name, safe=""), subresource)))
        return f"{path}?{urlencode(query)}" if query else path

    def get(self, kind: Kind, name: str) -> Object | None:
        return self.read(self.path(kind, name))

    def pages(self, kind: Kind, *, only_metadata: bool = False, **selectors: str) -> Iterator[Object]:
        query = {**selectors, "limit": "250"}
        accept = _ONLY_METADATA if only_metadata else "application/json"
        while True:
            page = self._json("GET", self.path(kind, **query), accept=accept)
            yield page
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    def find(self, kind: Kind, labels: str, *, only_metadata: bool = False) -> list[Object]:
        pages = self.pages(kind, only_metadata=only_metadata, labelSelector=labels)
        return [item for page in pages for item in page["items"] or ()]

    def create(self, kind: Kind, body: Object, *, tries: int = TRIES) -> Object:
        """A 409 may come from our own retry after a lost response, so the caller must check what is stored."""
        return self._json("POST", self.path(kind, fieldValidation="Strict"), body, tries=tries)

    def dry_run(self, kind: Kind, body: Object) -> Object:
        """What `create` would store, after admission."""
        return self._json("POST", self.path(kind, fieldValidation="Strict", dryRun="All"), body)

    def dry_run_warnings(self, kind: Kind, body: Object) -> list[str]:
        """The warnings that `create` would return."""
        response = self._request("POST", self.path(kind, dryRun="All"), body)
        quoted = (header.partition(' "')[2].removesuffix('"') for header in response.headers.getlist("Warning"))
        return [text.replace('\\"', '"') for text in quoted]

    def read(self, path: str) -> Object | None:
        return self._json_or_none("GET", path)

    def replace(self, kind: Kind, body: Object, subresource: str = "", *, tries: int = TRIES) -> Object:
        return self._json("PUT", self.path(kind, body["metadata"]["name"], subresource), body, tries=tries)

    def patch(self, kind: Kind, name: str, changes: Object) -> Object:
        """A JSON merge patch."""
        return self._json("PATCH", self.path(kind, name), changes)

    def delete(self, kind: Kind, name: str, **options: Any) -> bool:
        """False if not found. Propagates in the background: in the foreground, Trainer recreates the dependents."""
        body = {"propagationPolicy": "Background", **options}
        return self._json_or_none("DELETE", self.path(kind, name), body) is not None

    def open(self, path: str, *, read_timeout: float = READ_SECONDS) -> Stream:
        """Open a stream, which breaks after `read_timeout` seconds with no data."""
        return Stream(self._request("GET", path, accept="*/*", stream_timeout=read_timeout))

    @staticmethod
    def headers(client: Any) -> dict[str, str]:
        """The client's own headers, and its credentials."""
        settings = client.configuration.auth_settings().values()
        return {**client.default_headers, **{each["key"]: each["value"] for each in settings if each["value"]}}

    def _json_or_none(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self._json(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _json(self, method: str, path: str, body: Object | None = None, **options: Any) -> Object:
        response = self._request(method, path, body, **options)
        document = _document(response.data)
        if not document:
            raise ApiUnavailable(
                f"The reply from {self._host} to {_describe(method, path)} is not from a Kubernetes API server. "
                "Check the kubeconfig's `server`, and any proxy on the way."
            )
        return document

    def _request(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        accept: str = "application/json",
        *,
        stream_timeout: float | None = None,
        tries: int = TRIES,
    ) -> Any:
        """With a `stream_timeout`, the response's body is left unread."""
        backoff = Backoff(0.2, tries=tries)
        while True:
            retry_after = 0.0
            try:
                response = self._send(method, path, body, accept, stream_timeout)
                if 200 <= response.status < 300:
                    self._served = True
                    return response
                failure = self._error_for(method, path, response)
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
                self.connection.reload()

    def _send(self, method: str, path: str, body: Object | None, accept: str, stream_timeout: float | None) -> Any:
        client = self.connection.client()
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {**self.headers(client), "Accept": accept, "Content-Type": content_type}
        headers["User-Agent"] = "mpiflow"  # Also the field manager's name on what we write.
        response = client.rest_client.pool_manager.request(
            method,
            client.configuration.host.rstrip("/") + path,
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=stream_timeout or READ_SECONDS),
            retries=False,
            redirect=False,
            preload_content=stream_timeout is None,
        )
        if stream_timeout is None:
            self._set_clock(response.headers.get("Date", ""))
        return response

    @property
    def _host(self) -> str:
        return str(self.connection.client().configuration.host)

    def _set_clock(self, date: str) -> None:
        with contextlib.suppress(TypeError, ValueError):
            skew = parsedate_to_datetime(date) - datetime.now(UTC)
            self._skew = skew if abs(skew) > timedelta(seconds=5) else timedelta()

    def _is_starting(self) -> bool:
        """Until it has loaded RBAC, a starting server denies every request, at first even this one."""
        status: int = self._send("GET", "/readyz", None, "*/*", None).status
        return status >= 500 or (status == 403 and not self._served)

    def _error_for(self, method: str, path: str, response: Any) -> ApiError:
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
                f"Kubernetes refused (403): {message}. Check the namespace ({self.namespace}), and that this account "
                "has the role mpiflow-user there. For reading, mpiflow-viewer is enough.",
                *details,
            )
        text = f"Kubernetes answered {_describe(method, path)} with {status} {reason}: {message}"
        return (ApiUnavailable if status in (408, 429) or status >= 500 else Refused)(text, *details)


def _describe(method: str, path: str) -> str:
    return f"{method} {path.partition('?')[0]}"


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
