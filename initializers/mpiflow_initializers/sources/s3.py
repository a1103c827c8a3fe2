"""An object or a prefix in S3 as a source."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mpiflow_initializers import manifest
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import NotFound, SourceChanged
from mpiflow_initializers.http import batch, client
from mpiflow_initializers.locations import S3Location
from mpiflow_initializers.s3 import checksums
from mpiflow_initializers.s3.bucket import Bucket, etag_of
from mpiflow_initializers.sources.base import Body, Listing, RemoteFile, Source, Span, as_published
from mpiflow_initializers.sources.ranges import range_header, require_span
from mpiflow_initializers.stores.base import Refused
from mpiflow_initializers.stores.s3 import S3Store


class S3Source(Source):
    def __init__(self, location: S3Location, credentials: Credentials) -> None:
        self._location, self._bucket = location, Bucket(location.bucket, credentials)

    def listing(self) -> Listing:
        """The object of this very name if it has content, and else what lies below the name and a slash."""
        single = self._object()
        if single and single.size:
            return Listing(str(self._location), [single])
        store = S3Store(self._bucket, self._location.key)
        files = [
            RemoteFile(item.path, item.size, item.version, store.prefix + item.path, item.version)
            for item in store.list()
            if item.size or not item.path.endswith("_$folder$")  # Hadoop's marker for a folder.
        ]
        if files:
            listing = Listing(store.uri, files)
            return as_published(listing, lambda: self._bucket.call("GET", store.prefix + manifest.PATH).data)
        if single and single.key:
            return Listing(str(self._location), [single])
        hint = "To choose files by a pattern, use `include`." if "*" in store.prefix else "Check the spelling."
        raise NotFound(f"There are no files at {self._location} ({self._bucket.endpoint}). {hint}")

    def _object(self) -> RemoteFile | None:
        key = self._location.key
        if not key or key.endswith("/"):
            return None
        try:
            headers = self._bucket.call("HEAD", key).headers
        except Refused:  # The answer to HEAD has no body. If something is wrong, the listing will say what.
            return None
        if "directory" in headers.get("content-type", "") or "content-length" not in headers or "etag" not in headers:
            return None
        etag = etag_of(headers["etag"])
        return RemoteFile(key.rpartition("/")[2], int(headers["content-length"]), etag, key, etag)

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        asks = span is None and file.check is None
        headers = _pinned(file) | (checksums.asking(self._bucket) if asks else range_header(span))
        try:
            response = self._bucket.send("GET", file.key, headers=headers)
        except Refused as refusal:
            raise self._changed(file) if refusal.status in (404, 412, 416) else refusal from None
        try:
            if etag_of(response.headers.get("etag", file.pin)) != file.pin:
                raise self._changed(file)
            require_span(response, span, file)
            check = checksums.offered(self._bucket, file.key, file.size, response.headers) if asks else None
            yield Body(self._bucket.http.chunks(response, self._bucket.endpoint), check)
        finally:
            client.discard(response)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        try:
            reply = self._bucket.call("HEAD", file.key, headers=_pinned(file) | checksums.asking(self._bucket))
            if etag_of(reply.headers.get("etag", file.pin)) != file.pin:
                raise self._changed(file)
            return checksums.offered(self._bucket, file.key, file.size, reply.headers, exact)
        except Refused as refusal:
            raise self._changed(file) if refusal.status in (404, 412) else refusal from None

    def read_many(self, files: list[RemoteFile]) -> Iterator[tuple[RemoteFile, bytes, Checksum | None]]:
        bucket, asking = self._bucket, checksums.asking(self._bucket)
        small = [file for file in files if file.size <= batch.LARGEST]
        for file, (headers, data) in bucket.many("GET", small, lambda file: (file.key, asking, None)):
            if etag_of(headers.get("etag")) == file.pin and len(data) == file.size:
                with suppress(Refused):
                    yield file, data, file.check or checksums.offered(bucket, file.key, file.size, headers)

    def _changed(self, file: RemoteFile) -> SourceChanged:
        return SourceChanged(f"s3://{self._bucket.name}/{file.key} was replaced or removed during the download.")


def _pinned(file: RemoteFile) -> dict[str, str]:
    return {"if-match": f'"{file.pin}"'} if file.pin else {}
