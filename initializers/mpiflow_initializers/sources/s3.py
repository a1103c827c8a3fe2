"""An object or a prefix in S3 as a source."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mpiflow_initializers import manifest
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import NotFound, SourceChanged
from mpiflow_initializers.http import batch, client
from mpiflow_initializers.locations import S3Location
from mpiflow_initializers.s3.bucket import Bucket
from mpiflow_initializers.s3.checksums import etag_of, stored_checksum
from mpiflow_initializers.s3.errors import Refused
from mpiflow_initializers.sources.base import Body, Listing, RemoteFile, Source, Span, apply_manifest
from mpiflow_initializers.sources.ranges import range_header, require_span
from mpiflow_initializers.stores.s3 import S3Store


class S3Source(Source):
    def __init__(self, location: S3Location, credentials: Credentials) -> None:
        self._location, self._bucket = location, Bucket(location.bucket, credentials)

    def listing(self) -> Listing:
        """The object with exactly this key if it is not empty, and otherwise the objects below the key and a slash."""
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
            return apply_manifest(listing, lambda: self._bucket.fetch("GetObject", Key=store.prefix + manifest.PATH)[1])
        if single and single.key:
            return Listing(str(self._location), [single])
        hint = "To choose files by a pattern, use `include`." if "*" in store.prefix else "Check the spelling."
        raise NotFound(f"There are no files at {self._location} ({self._bucket.endpoint}). {hint}")

    def _object(self) -> RemoteFile | None:
        key = self._location.key
        if not key or key.endswith("/"):
            return None
        try:
            headers, _ = self._bucket.fetch("HeadObject", Key=key)
        except Refused:  # The response to HEAD has no body, so the listing is left to report the cause.
            return None
        if "directory" in headers.get("content-type", "") or "content-length" not in headers or "etag" not in headers:
            return None
        etag = etag_of(headers["etag"])
        return RemoteFile(key.rpartition("/")[2], int(headers["content-length"]), etag, key, etag)

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        wants_checksum = span is None and file.check is None
        mode = self._bucket.checksum_mode if wants_checksum else None
        try:
            response = self._bucket.stream(
                "GetObject", **_pinned(file), ChecksumMode=mode, Range=range_header(span).get("range")
            )
        except Refused as refusal:
            raise self._changed(file) if refusal.status in (404, 412, 416) else refusal from None
        try:
            if etag_of(response.headers.get("etag", file.pin)) != file.pin:
                raise self._changed(file)
            require_span(response, span, file)
            check = stored_checksum(self._bucket, file.key, file.size, response.headers) if wants_checksum else None
            yield Body(self._bucket.http.chunks(response, self._bucket.endpoint), check)
        finally:
            client.discard(response)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        try:
            headers, _ = self._bucket.fetch("HeadObject", **_pinned(file), ChecksumMode=self._bucket.checksum_mode)
            if etag_of(headers.get("etag", file.pin)) != file.pin:
                raise self._changed(file)
            return stored_checksum(self._bucket, file.key, file.size, headers, exact)
        except Refused as refusal:
            raise self._changed(file) if refusal.status in (404, 412) else refusal from None

    def read_many(self, files: list[RemoteFile]) -> Iterator[tuple[RemoteFile, bytes, Checksum | None]]:
        bucket, mode = self._bucket, self._bucket.checksum_mode
        small = [file for file in files if file.size <= batch.MAX_BODY]
        for file, (headers, data) in bucket.batch("GetObject", small, lambda f: {"Key": f.key, "ChecksumMode": mode}):
            if etag_of(headers.get("etag")) == file.pin and len(data) == file.size:
                with suppress(Refused):
                    yield file, data, file.check or stored_checksum(bucket, file.key, file.size, headers)

    def _changed(self, file: RemoteFile) -> SourceChanged:
        return SourceChanged(f"s3://{self._bucket.name}/{file.key} was replaced or removed during the download.")


def _pinned(file: RemoteFile) -> dict[str, str | None]:
    return {"Key": file.key, "IfMatch": f'"{file.pin}"' if file.pin else None}
