"""Multipart uploads that the store verifies, and that resume from the parts it already has."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from awscrt.checksums import combine_crc64nvme

from mpiflow_initializers import checksums, files
from mpiflow_initializers.errors import Corrupt, MpiflowError, SourceChanged
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.s3 import writes
from mpiflow_initializers.s3.bucket import Bucket
from mpiflow_initializers.s3.checksums import etag_of
from mpiflow_initializers.s3.errors import PreconditionFailed, Refused, is_unsupported
from mpiflow_initializers.s3.writes import CRC, MANIFEST_NAME, MD5, PARAMETER
from mpiflow_initializers.thread_pool import ThreadPool

MIB = 1024 * 1024
THRESHOLD = 8 * MIB
MAX_PARTS = 10_000


class _UploadGone(MpiflowError):
    """The store no longer has the multipart upload, or some of its parts."""


class _Part(NamedTuple):
    number: int
    start: int
    end: int
    digest: bytes


def part_size(size: int) -> int:
    """Small enough to lose little when killed, and large enough for S3's limit on the number of parts."""
    usual = 8 * MIB if size < 2048 * MIB else 16 * MIB
    return max(usual, -(-size // (MAX_PARTS * MIB)) * MIB)


def etag_checksum(etag: str, size: int) -> checksums.Checksum:
    """A multipart ETag as a checksum, assuming our part size. A match proves the content; a mismatch proves nothing."""
    step = part_size(size)
    parts = tuple(min(step, size - start) for start in range(0, size, step))
    return checksums.Checksum(MANIFEST_NAME[MD5], MD5, etag.partition("-")[0], parts)


def abort_all(bucket: Bucket, key: str) -> None:
    for upload_id in _unfinished_uploads(bucket, key):
        _abort(bucket, key, upload_id)


def _abort(bucket: Bucket, key: str, upload_id: str) -> None:
    with suppress(Refused):
        bucket.call("AbortMultipartUpload", Key=key, UploadId=upload_id)


def _unfinished_uploads(bucket: Bucket, key: str) -> list[str]:
    """Oldest first. Asked by whole key, since MinIO finds none by prefix."""
    try:
        uploads = bucket.call("ListMultipartUploads", Prefix=key).get("Uploads", [])
    except Refused as refusal:
        if refusal.status in (403, 404, 501):
            return []
        raise
    found = sorted((upload.get("Initiated", ""), upload["UploadId"]) for upload in uploads if upload["Key"] == key)
    return [upload_id for _, upload_id in found]


@dataclass
class MultipartUpload:
    """One pass over the file hashes it. Each part is then streamed from the page cache, with its checksum."""

    bucket: Bucket
    key: str
    path: Path
    descriptor: int
    size: int
    pool: ThreadPool
    progress: Progress

    def run(self, expect: str, resume: bool) -> tuple[str, str, str]:
        """Returns the SHA-256, the name of the checksum that the store verified, and the ETag.

        An upload disappears when the store expires it, or when another uploader, or a try whose response was lost,
        completes it.
        """
        for _ in range(3):
            with suppress(_UploadGone):
                return self._attempt(expect, resume)
            if etag_of(writes.head(self.bucket, self.key).get("etag")) != expect:
                raise PreconditionFailed(self.key)
        uri = f"s3://{self.bucket.name}/{self.key}"
        raise MpiflowError(f"{self.bucket.endpoint} dropped the upload of {uri} three times. Run again.")

    def _attempt(self, expect: str, resume: bool) -> tuple[str, str, str]:
        self._algorithm = CRC if self.bucket.accepts_checksums else MD5
        self._stored: dict[int, dict[str, Any]] = {}
        self._sha256 = hashlib.sha256()
        self._id = (self._resume() if resume else None) or self._create()
        # A kill loses the parts in flight, so they are kept to a twelfth of a large file.
        window = max(2, min(8, self.size // part_size(self.size) // 12))
        try:
            with closing(self.pool.ordered(self._send_part, self._parts(), window)) as results:
                sent = list(results)
            return self._sha256.hexdigest(), MANIFEST_NAME[self._algorithm], self._complete(sent, expect)
        except Refused as refusal:
            if refusal.s3_code in ("NoSuchUpload", "InvalidPart"):
                raise _UploadGone from refusal
            raise

    def _call(self, operation: str, required: str | None = None, **parameters: Any) -> dict[str, Any]:
        return self.bucket.call(operation, required, Key=self.key, **parameters)

    def _create(self) -> str:
        if self._algorithm == CRC:
            try:
                checksum = {"ChecksumAlgorithm": "CRC64NVME", "ChecksumType": "FULL_OBJECT"}
                return str(self._call("CreateMultipartUpload", "UploadId", **checksum)["UploadId"])
            except Refused as refusal:
                if not is_unsupported(refusal.status, refusal.s3_code):
                    raise
                self._algorithm = MD5
        return str(self._call("CreateMultipartUpload", "UploadId")["UploadId"])

    def _resume(self) -> str | None:
        """The newest unfinished upload, if it has parts that show which checksum it was created with."""
        found = _unfinished_uploads(self.bucket, self.key)
        for older in found[:-1]:
            _abort(self.bucket, self.key, older)
        with suppress(Refused):
            self._stored = self._list_parts(found[-1]) if found else {}
        if not self._stored:
            return None
        self._algorithm = CRC if any(part.get(PARAMETER[CRC]) for part in self._stored.values()) else MD5
        return found[-1]

    def _list_parts(self, upload_id: str) -> dict[int, dict[str, Any]]:
        parts: dict[int, dict[str, Any]] = {}
        while True:
            page = self._call("ListParts", UploadId=upload_id, PartNumberMarker=max(parts, default=None))
            parts |= {part["PartNumber"]: part for part in page.get("Parts", [])}
            if not (page.get("IsTruncated") and page.get("Parts")):
                return parts

    def _parts(self) -> Iterator[_Part]:
        step = part_size(self.size)
        for number, start in enumerate(range(0, self.size, step), 1):
            end, digest = min(start + step, self.size), checksums.hasher(self._algorithm)
            for chunk in self._read(start, end):
                self.pool.check()
                self._sha256.update(chunk)
                digest.update(chunk)
            yield _Part(number, start, end, digest.digest())

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        for chunk in files.read_span(self.descriptor, start, end):
            start += len(chunk)
            yield chunk
        if start < end:
            raise SourceChanged(f"{self.path} shrank during the upload.")

    def _send_part(self, part: _Part) -> tuple[_Part, str]:
        """Returns the part with its ETag."""
        encoded, size = checksums.to_base64(part.digest), part.end - part.start
        stored = self._stored.get(part.number, {})
        if encoded == stored.get(PARAMETER[CRC]) or part.digest.hex() == etag_of(stored.get("ETag")):
            self.progress.kept(size)
            return part, etag_of(stored.get("ETag"))
        parameters: dict[str, Any] = {
            "UploadId": self._id,
            "PartNumber": part.number,
            "ContentLength": size,
            "Body": lambda: self._read(part.start, part.end),
            PARAMETER[self._algorithm]: encoded,
        }
        result = writes.resend_if_damaged(self.bucket, self.key, lambda: self._call("UploadPart", **parameters))
        self.progress.moved(size)
        return part, etag_of(result["ETag"])

    def _complete(self, sent: list[tuple[_Part, str]], expect: str) -> str:
        parts = [{"PartNumber": part.number, "ETag": f'"{etag}"'} for part, etag in sent]
        parameters: dict[str, Any] = {"UploadId": self._id, "MultipartUpload": {"Parts": parts}}
        if self._algorithm == CRC:
            whole = 0
            for listed, (part, _) in zip(parts, sent, strict=True):
                listed[PARAMETER[CRC]] = checksums.to_base64(part.digest)
                whole = combine_crc64nvme(whole, int.from_bytes(part.digest), part.end - part.start)
            parameters |= {PARAMETER[CRC]: checksums.to_base64(whole.to_bytes(8)), "ChecksumType": "FULL_OBJECT"}

        def complete(condition: dict[str, Any]) -> str:
            # S3 sends its 200 before it has done the work, so only an ETag element in the body shows success.
            return etag_of(self._call("CompleteMultipartUpload", "ETag", **parameters, **condition)["ETag"])

        try:
            etag = writes.write_if(self.bucket, self.key, expect, complete)
        except (PreconditionFailed, Refused, Corrupt):
            _abort(self.bucket, self.key, self._id)
            raise
        if not etag:  # Ceph leaves the element empty.
            headers = writes.head(self.bucket, self.key)
            etag = etag_of(headers.get("etag"))
            if headers.get("content-length") != str(self.size) or etag == expect:
                _abort(self.bucket, self.key, self._id)
                raise _UploadGone
        return etag
