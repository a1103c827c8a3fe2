"""A prefix in S3 as a store."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any

from mpiflow_initializers import files
from mpiflow_initializers.checksums import Verifier
from mpiflow_initializers.http import batch
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.s3 import multipart, writes
from mpiflow_initializers.s3.bucket import Bucket, check_key
from mpiflow_initializers.s3.checksums import etag_of, stored_checksum
from mpiflow_initializers.s3.errors import PreconditionFailed, Refused
from mpiflow_initializers.stores.base import ABSENT, Blob, Changed, Item, Upload, UploadResult, overwrite_error
from mpiflow_initializers.thread_pool import STREAMS, ThreadPool


class S3Store:
    def __init__(self, bucket: Bucket, key: str) -> None:
        self.bucket = bucket
        self.prefix = f"{key.rstrip('/')}/" if key.strip("/") else ""

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket.name}/{self.prefix}".rstrip("/")

    def child(self, name: str) -> "S3Store":
        return S3Store(self.bucket, self.prefix + name.strip("/"))

    def folders(self) -> list[str]:
        found = (folder for page in self.bucket.pages(self.prefix, "/") for folder in page.prefixes)
        return sorted({folder[len(self.prefix) : -1] for folder in found} - {"", files.OURS})

    def list(self) -> Iterator[Item]:
        for page in self.bucket.pages(self.prefix):
            for item in page.objects:
                if not (key := item["Key"]).endswith("/"):  # A console's marker for a folder.
                    modified = datetime.fromisoformat(text).timestamp() if (text := item.get("LastModified")) else 0
                    yield Item(key[len(self.prefix) :], item.get("Size", 0), etag_of(item.get("ETag")), modified)

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            check_key(self.prefix + name)

    def read(self, name: str) -> Blob | None:
        try:
            headers, data = self.bucket.fetch("GetObject", Key=self.prefix + name)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise
        return Blob(data, etag_of(headers.get("etag")))

    def put(self, name: str, data: bytes, expect: str | None = None) -> str:
        # MinIO lets If-Match pass on a missing key, and some stores ignore conditions, so read first.
        if expect is not None:
            current = self.read(name)
            if (current.version if current else ABSENT) != expect:
                raise Changed(f"{self.uri}/{name} was changed by another writer.")
        try:
            return writes.put(self.bucket, self.prefix + name, data, expect)[1]
        except PreconditionFailed as failure:
            current = self.read(name)
            if failure.retried and current and current.data == data:  # Only the first response was lost.
                return current.version
            raise Changed(f"{self.uri}/{name} was changed by another writer.") from None

    def enforces_conditions(self) -> bool:
        """No store says whether it does, so the conditions are tried on a scratch object."""
        name = f"{files.OURS}/probe-{os.urandom(8).hex()}"

        def passes(expect: str) -> bool:
            try:
                writes.put(self.bucket, self.prefix + name, os.urandom(8), expect)
            except PreconditionFailed:
                return False
            return True

        try:
            version = self.put(name, b"probe", ABSENT)
        except Refused as refusal:
            if refusal.status == 403:  # Credentials for single files have nothing but conditions to rely on.
                return True
            raise
        try:
            if passes(ABSENT) or passes("0" * 32):
                return False
            # A write whose response was lost looks refused, but has changed the version.
            return passes(version) or ((blob := self.read(name)) is not None and blob.version != version)
        finally:
            with suppress(Refused):
                self.delete([name])

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            try:
                self.bucket.fetch("DeleteObject", Key=self.prefix + name)
            except Refused as refusal:
                if refusal.status != 404:
                    raise

        ThreadPool().each(remove, tuple(names), STREAMS * 2)

    def upload(self, upload: Upload, pool: ThreadPool, progress: Progress) -> UploadResult:
        key, size = self.prefix + upload.name, upload.size
        with upload.path.open("rb", buffering=0) as stream:
            descriptor = stream.fileno()
            if upload.existing and (same := self._identical(key, descriptor, size)):
                progress.kept(size)
                return same
            if upload.existing and not upload.ours:
                raise overwrite_error(f"{self.uri}/{upload.name}")
            expect = upload.existing.version if upload.existing else ABSENT
            try:
                if size > multipart.THRESHOLD:
                    parts = multipart.MultipartUpload(self.bucket, key, upload.path, descriptor, size, pool, progress)
                    return UploadResult(*parts.run(expect, resume=upload.ours))
                data = b"".join(files.read_span(descriptor, 0, size))
                checked, version = writes.put(self.bucket, key, data, expect)
                progress.moved(len(data))
                return UploadResult(hashlib.sha256(data).hexdigest(), checked, version)
            except PreconditionFailed:
                if same := self._identical(key, descriptor, size):
                    return same
                raise overwrite_error(f"{self.uri}/{upload.name}") from None

    def _identical(self, key: str, descriptor: int, size: int) -> UploadResult | None:
        """The result, if the object's checksum shows that it has the file's content."""
        headers = writes.head(self.bucket, key)
        if headers.get("content-length") != str(size):
            return None
        etag = etag_of(headers.get("etag"))
        check = stored_checksum(self.bucket, key, size, headers) or multipart.etag_checksum(etag, size)
        verifier = Verifier(check, size)
        for chunk in files.read_span(descriptor, 0, size):
            verifier.update(chunk)
        return UploadResult(verifier.sha256, check.name, etag) if verifier.matches else None

    def upload_many(self, uploads: Sequence[Upload], progress: Progress) -> dict[str, UploadResult]:
        """Small files that the store does not have yet. An earlier `put` has shown which checksum it accepts."""
        algorithm = writes.CRC if self.bucket.accepts_checksums else writes.MD5
        condition = "*" if self.bucket.accepts_conditions else None
        hashes, sent = dict[str, str](), {}

        def parameters(file: Upload) -> dict[str, Any]:
            with open(file.path, "rb", buffering=0) as stream:
                data = stream.read(file.size)
            if len(data) != file.size:
                raise ValueError("short read")
            hashes[file.name] = hashlib.sha256(data).hexdigest()
            checksum = writes.checksum_parameter(data, algorithm)
            return {"Key": self.prefix + file.name, "Body": data, "IfNoneMatch": condition, **checksum}

        small = [file for file in uploads if file.size <= batch.MAX_BODY and not file.existing]
        for file, response in self.bucket.batch("PutObject", small, parameters):
            if (version := etag_of(response.headers.get("etag"))) and not response.data:
                sent[file.name] = UploadResult(hashes.pop(file.name), writes.MANIFEST_NAME[algorithm], version)
                progress.moved(file.size)
        return sent

    def abort_uploads(self, names: Sequence[str]) -> None:
        ThreadPool().each(lambda name: multipart.abort_all(self.bucket, self.prefix + name), names, STREAMS)

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()
