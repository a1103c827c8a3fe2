"""One file at an http(s) URL as a source."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote, unquote, urlsplit

from mpiflow_initializers.checksums import Checksum, base64_to_hex
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError, NotFound, SourceChanged
from mpiflow_initializers.http import client
from mpiflow_initializers.locations import host_of, redacted, s3_link
from mpiflow_initializers.retries import retrying
from mpiflow_initializers.s3.checksums import md5_etag
from mpiflow_initializers.sources.base import UNKNOWN_SIZE, Body, Listing, RemoteFile, Source, Span
from mpiflow_initializers.sources.ranges import range_header, require_span

# Strongest first: the name in the manifest, the algorithm, the header, and the pattern of its value.
_DIGESTS = (
    ("http-sha256", "sha256", "repr-digest", r"sha-256=:([^:]+):"),
    ("http-sha256", "sha256", "digest", r"(?i)sha-256=([^,\s]+)"),
    ("http-sha256", "sha256", "x-checksum-sha256", r"^([0-9a-f]{64})$"),
    ("http-sha1", "sha1", "x-checksum-sha1", r"^([0-9a-f]{40})$"),
    ("http-md5", "md5", "x-goog-hash", r"md5=([^,\s]+)"),
    ("http-md5", "md5", "x-ms-blob-content-md5", r"(\S+)"),
    ("http-crc32c", "crc32c", "x-goog-hash", r"crc32c=([^,\s]+)"),
)


class UrlSource(Source):
    def __init__(
        self, url: str, token: str | None, credentials: Credentials, allowed: Callable[[str], bool] | None = None
    ) -> None:
        self._url, self._credentials = quote(url, safe="%/:?&=@!$'()*+,;[]"), credentials
        self._tokens = {host_of(url): token} if token else {}
        self._http = client.HttpClient(credentials, allowed)

    @classmethod
    def at_origin(cls, url: str, credentials: Credentials) -> "UrlSource":
        """A token in the environment would go to every URL, so it counts only in the source's own secret."""
        token, host = (credentials.secret.get(f"MPIFLOW_HTTP_{key}", "").strip() for key in ("TOKEN", "HOST"))
        is_meant = not host or urlsplit(url).hostname == urlsplit(host if "://" in host else f"//{host}").hostname
        return cls(url, token if is_meant else None, credentials)

    def listing(self) -> Listing:
        """Requests the first byte, since a presigned URL refuses HEAD."""
        name = unquote(urlsplit(self._url).path.rpartition("/")[2])
        response = retrying(lambda: self._get({"range": "bytes=0-0"}))
        client.discard(response)
        if response.status == 416:  # An empty file has no first byte, and the 416 response does not describe it.
            response = retrying(lambda: self._get({}))
            client.discard(response)
        headers = response.headers
        if not name or ("text/html" in headers.get("content-type", "") and not name.endswith((".html", ".htm"))):
            raise MpiflowError(f"{redacted(self._url)} is a web page or a folder, not a file. Give the file's own URL.")
        size = headers.get("content-length", "") if response.status == 200 else headers.get("content-range", "")
        size = size.rpartition("/")[2]
        pin, check = _validator(headers), self._checksum(headers, whole=response.status == 200)
        version = f"{hashlib.sha256(redacted(self._url).encode()).hexdigest()[:16]} {pin}" if pin else ""
        if not pin.startswith('"') and version:  # A date does not tell two files behind one path apart.
            version += hashlib.sha256(self._url.encode()).hexdigest()[:16]
        file = RemoteFile(name, int(size) if size.isdigit() else UNKNOWN_SIZE, version, name, pin, check)
        return Listing(redacted(self._url), [file])

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        response = self._get(range_header(span))
        try:
            if response.status == 416 or _validator(response.headers) != file.pin:
                raise SourceChanged(f"{redacted(self._url)} was replaced during the download.")
            require_span(response, span, file)
            yield Body(self._http.chunks(response, self._url), None if span else self._checksum(response.headers, True))
        finally:
            client.discard(response)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        return None

    def _get(self, headers: dict[str, str]) -> client.Response:
        response = self._http.get(self._url, headers, self._tokens)
        if response.status < 300 or response.status == 416:
            return response
        client.discard(response)
        where = f"{redacted(self._url)} (HTTP {response.status})"
        if response.status in (404, 410):
            raise NotFound(f"There is no file at {where}. Check the URL.")
        if response.status in (401, 403) and "?" not in self._url and (location := s3_link(self._url)):
            raise MpiflowError(f"Access denied to {where}. To read it with S3 credentials, write it as {location}.")
        if response.status in (401, 403):
            raise MpiflowError(f"Access denied to {where}. Renew the link, or give a secret with MPIFLOW_HTTP_TOKEN.")
        raise MpiflowError(f"Cannot download {where}.")

    def _checksum(self, headers: Mapping[str, str], whole: bool) -> Checksum | None:
        of_this_body = [("http-md5", "md5", "content-md5", r"(\S+)")] if whole else []
        for name, algorithm, header, pattern in (*_DIGESTS, *of_this_body):
            if found := re.search(pattern, headers.get(header, "")):
                value = found[1] if header.startswith("x-checksum") else base64_to_hex(found[1])
                if value:
                    return Checksum(name, algorithm, value)
        if "x-amz-request-id" in headers:
            return md5_etag(headers, self._credentials)
        return None


def _validator(headers: Mapping[str, str]) -> str:
    etag = headers.get("etag", "")
    return etag if etag.startswith('"') else f"{etag} {headers.get('last-modified', '')}".strip()
