"""A prefix in S3 as a store."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

from mpiflow_initializers import files
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.s3 import multipart
from mpiflow_initializers.s3 import upload as s3_upload
from mpiflow_initializers.s3.bucket import Bucket, check_key, etag_of
from mpiflow_initializers.stores.base import ABSENT, Blob, Changed, Item, Refused, Upload, UploadResult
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
        found = (folder for _, folders in self.bucket.pages(self.prefix, "/") for folder in folders)
        return sorted({folder[len(self.prefix) : -1] for folder in found} - {"", ".mpiflow"})

    def list(self) -> Iterator[Item]:
        for items, _ in self.bucket.pages(self.prefix):
            for key, size, version, modified in items:
                if not key.endswith("/"):  # A console's marker for a folder.
                    yield Item(key[len(self.prefix) :], size, version, modified)

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            check_key(self.prefix + name)

    def read(self, name: str) -> Blob | None:
        try:
            reply = self.bucket.call("GET", self.prefix + name)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise
        return Blob(reply.data, etag_of(reply.headers.get("etag")))

    def put(self, name: str, data: bytes, expect: str | None = None) -> str:
        # MinIO lets If-Match pass on a missing key, and some stores know no conditions at all, so look first.
        if expect is not None:
            current = self.read(name)
            if (current.version if current else ABSENT) != expect:
                raise Changed(f"{self.uri}/{name} was changed by another writer.")
        try:
            return s3_upload.put(self.bucket, self.prefix + name, data, expect)[1]
        except s3_upload.Preempted as lost:
            current = self.read(name)
            if lost.repeated and current and current.data == data:  # The first try arrived; its answer did not.
                return current.version
            raise Changed(f"{self.uri}/{name} was changed by another writer.") from None

    def enforces_conditions(self) -> bool:
        """No store says whether it does, so the conditions are tried on a scratch object."""
        name = f"{files.OURS}/probe-{os.urandom(8).hex()}"

        def passes(expect: str) -> bool:
            try:
                s3_upload.put(self.bucket, self.prefix + name, os.urandom(8), expect)
            except s3_upload.Preempted:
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
            # A write whose answer was lost looks refused, but has changed the version.
            return passes(version) or ((blob := self.read(name)) is not None and blob.version != version)
        finally:
            with suppress(Refused):
                self.delete([name])

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            try:
                self.bucket.call("DELETE", self.prefix + name)
            except Refused as refusal:
                if refusal.status != 404:
                    raise

        ThreadPool().each(remove, tuple(names), STREAMS * 2)

    def upload(self, upload: Upload, pool: ThreadPool, progress: Progress) -> UploadResult:
        return s3_upload.upload(self.bucket, self.prefix + upload.name, upload, pool, progress)

    def upload_many(self, uploads: Sequence[Upload], progress: Progress) -> dict[str, UploadResult]:
        return s3_upload.upload_many(self.bucket, self.prefix, uploads, progress)

    def abandon(self, names: Sequence[str]) -> None:
        def abort(name: str) -> None:
            for upload_id in multipart.open_uploads(self.bucket, self.prefix + name):
                multipart.abort(self.bucket, self.prefix + name, upload_id)

        ThreadPool().each(abort, names, STREAMS)

    def writing(self) -> AbstractContextManager[None]:
        return nullcontext()
