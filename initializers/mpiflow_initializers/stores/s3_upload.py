"""Uploads to S3 that the store verifies, and that continue from the parts it already has."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from html import escape
from typing import NamedTuple

from mpiflow_initializers import batch, checks, files
from mpiflow_initializers.errors import Corrupt, MpiflowError, SourceChanged
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.stores import s3_checks
from mpiflow_initializers.stores.base import ABSENT, Sent, Upload, in_the_way
from mpiflow_initializers.stores.s3_client import Body, Bucket, Refused, Reply, Strings, etag_of, refuses_feature
from mpiflow_initializers.workers import Crew

MIB = 1024 * 1024
MULTIPART_ABOVE = 8 * MIB
MAX_PARTS = 10_000

_CRC = "crc64nvme"
_HEADERS = {_CRC: "x-amz-checksum-crc64nvme", "md5": "content-md5"}
_NAMES = {_CRC: "s3-crc64nvme", "md5": "content-md5"}
_MISMATCH = ("BadDigest", "XAmzContentChecksumMismatch", "IncompleteBody")


class Preempted(MpiflowError):
    """A conditional write found another version. If it was `repeated`, that may be its own first try."""

    def __init__(self, key: str, repeated: bool) -> None:
        super().__init__(f"{key} was changed by another writer.")
        self.repeated = repeated


class _Part(NamedTuple):
    number: int
    start: int
    end: int
    digest: bytes


def part_size(size: int) -> int:
    """Small enough to lose little when killed, and large enough for S3's limit on the number of parts."""
    usual = 8 * MIB if size < 2048 * MIB else 16 * MIB
    return max(usual, -(-size // (MAX_PARTS * MIB)) * MIB)


def upload(bucket: Bucket, key: str, file: Upload, crew: Crew, progress: Progress) -> Sent:
    with file.path.open("rb", buffering=0) as stream:
        descriptor = stream.fileno()
        if file.there and (same := _already_there(bucket, key, descriptor, file.size)):
            progress.kept(file.size)
            return same
        if file.there and not file.ours:
            raise in_the_way(f"s3://{bucket.name}/{key}")
        expect = file.there.version if file.there else ABSENT
        try:
            if file.size > MULTIPART_ABOVE:
                return _Multipart(bucket, key, descriptor, file, progress).send(crew, expect)
            data = b"".join(files.read_span(descriptor, 0, file.size))
            checked, version = put(bucket, key, data, expect)
            progress.moved(len(data))
            return Sent(hashlib.sha256(data).hexdigest(), checked, version)
        except Preempted:
            if same := _already_there(bucket, key, descriptor, file.size):
                return same
            raise in_the_way(f"s3://{bucket.name}/{key}") from None


def upload_many(bucket: Bucket, prefix: str, uploads: Sequence[Upload], progress: Progress) -> dict[str, Sent]:
    """Small files that the store does not have yet. An earlier `put` has shown which checksum it takes."""
    algorithm, hashes, sent = _CRC if bucket.checksums else "md5", dict[str, str](), {}
    condition = {"if-none-match": "*"} if bucket.conditions else {}

    def request(file: Upload) -> tuple[str, Strings, bytes]:
        with open(file.path, "rb", buffering=0) as stream:
            data = stream.read(file.size)
        if len(data) != file.size:
            raise ValueError("a short read")
        hashes[file.name] = hashlib.sha256(data).hexdigest()
        return prefix + file.name, _checksum(data, algorithm) | condition, data

    small = [file for file in uploads if file.size <= batch.LARGEST and not file.there]
    for file, answer in bucket.many("PUT", small, request):
        sent[file.name] = Sent(hashes.pop(file.name), _NAMES[algorithm], etag_of(answer.headers.get("etag")))
        progress.moved(file.size)
    return sent


def put(bucket: Bucket, key: str, data: bytes, expect: str | None) -> tuple[str, str]:
    """Write an object in one request. Gives the name of the digest that the store checked, and the new version."""
    if bucket.checksums:
        try:
            reply = _put(bucket, key, data, expect, _CRC)
        except Refused as refusal:
            if not refuses_feature(refusal.status, refusal.code):
                raise
        else:
            if _HEADERS[_CRC] in reply.headers:
                return _NAMES[_CRC], etag_of(reply.headers.get("etag"))
            bucket.checksums = False
            return _NAMES["md5"], _confirmed(bucket, key, data, etag_of(reply.headers.get("etag")))
        bucket.checksums = False
    return _NAMES["md5"], etag_of(_put(bucket, key, data, expect, "md5").headers.get("etag"))


def _confirmed(bucket: Bucket, key: str, data: bytes, version: str) -> str:
    """The store ignored the checksum. Unless its ETag vouches for the data, send it again under Content-MD5."""
    if version != hashlib.md5(data, usedforsecurity=False).hexdigest():
        with suppress(Preempted):
            return etag_of(_put(bucket, key, data, version, "md5").headers.get("etag"))
    return version


def _put(bucket: Bucket, key: str, data: bytes, expect: str | None, algorithm: str) -> Reply:
    return _write(bucket, "PUT", key, {}, _checksum(data, algorithm), data, expect)


def _checksum(data: bytes, algorithm: str) -> dict[str, str]:
    digest = checks.hasher(algorithm)
    digest.update(data)
    return {_HEADERS[algorithm]: checks.to_base64(digest.digest())}


def _write(
    bucket: Bucket, method: str, key: str, query: Strings, headers: Strings, data: bytes, expect: str | None
) -> Reply:
    """A write that holds only while the object is at the version `expect`, where the store can enforce that."""
    tries = 0

    def body() -> bytes:
        nonlocal tries
        tries += 1
        return data

    condition = {}
    if expect is not None and bucket.conditions:
        condition = {"if-match": f'"{expect}"'} if expect else {"if-none-match": "*"}
    try:
        return _checked(bucket, method, key, query, {**headers, **condition}, body)
    except Refused as refusal:
        if refusal.status == 412 or refusal.code in ("NoSuchKey", "NoSuchUpload", "PreconditionFailed"):
            raise Preempted(key, repeated=tries > 1) from refusal
        if not (condition and refusal.status == 501 and _HEADERS[_CRC] not in headers):
            raise
    reply = _checked(bucket, method, key, query, headers, data)
    bucket.conditions = False
    return reply


def _checked(bucket: Bucket, method: str, key: str, query: Strings, headers: Strings, body: Body) -> Reply:
    """Send again what the store found damaged."""
    for _ in range(3):
        try:
            return bucket.call(method, key, query, headers, body)
        except Refused as refusal:
            if refusal.code not in _MISMATCH:
                raise
    raise Corrupt(f"s3://{bucket.name}/{key} arrived damaged three times. Check the network and any proxy.")


def _already_there(bucket: Bucket, key: str, descriptor: int, size: int) -> Sent | None:
    try:
        headers = bucket.call("HEAD", key, headers=s3_checks.asking(bucket)).headers
    except Refused as refusal:
        if refusal.status == 404:
            return None
        raise
    etag = etag_of(headers.get("etag"))
    if int(headers["content-length"]) != size:
        return None
    check = s3_checks.offered(bucket, key, size, headers) or _as_we_would_send(etag, size)
    verifier = checks.Verifier(check, size)
    for chunk in files.read_span(descriptor, 0, size):
        verifier.update(chunk)
    return Sent(verifier.sha256, check.name, etag) if verifier.matches else None


def _as_we_would_send(etag: str, size: int) -> checks.Check:
    """What a multipart ETag means if the parts were ours. A match proves the content; a mismatch proves nothing."""
    step = part_size(size)
    parts = tuple(min(step, size - start) for start in range(0, size, step))
    return checks.Check(_NAMES["md5"], "md5", etag.partition("-")[0], parts)


def open_uploads(bucket: Bucket, key: str) -> list[str]:
    """Oldest first. Asked by whole key, since MinIO finds none by prefix."""
    try:
        page = bucket.call("GET", "", {"uploads": "", "prefix": key}).xml()
    except Refused as refusal:
        if refusal.status in (403, 404, 501):
            return []
        raise
    found = [upload for upload in page.findall("Upload") if upload.findtext("Key") == key]
    return [upload.findtext("UploadId", "") for upload in sorted(found, key=lambda u: u.findtext("Initiated", ""))]


def abort(bucket: Bucket, key: str, upload_id: str) -> None:
    with suppress(Refused):
        bucket.call("DELETE", key, {"uploadId": upload_id})


class _Multipart:
    """One pass over the file hashes it; each part is then streamed from the page cache, under its checksum."""

    def __init__(self, bucket: Bucket, key: str, descriptor: int, file: Upload, progress: Progress) -> None:
        self._bucket, self._key, self._descriptor, self._file, self._progress = bucket, key, descriptor, file, progress
        self._algorithm = _CRC if bucket.checksums else "md5"
        self._stored: dict[int, tuple[str, str]] = {}
        self._sha256 = hashlib.sha256()
        self._id = (self._resume() if file.ours else None) or self._create()

    def send(self, crew: Crew, expect: str) -> Sent:
        # A kill loses the parts that are under way, so they are kept to a twelfth of a large file.
        window = max(2, min(8, self._file.size // part_size(self._file.size) // 12))
        with closing(crew.ahead(self._send_part, self._parts(crew), window)) as results:
            sent = list(results)
        parts = "".join(self._part_xml(part, etag) for part, etag in sent)
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        headers = self._whole_checksum([part for part, _ in sent]) if self._algorithm == _CRC else {}
        try:
            reply = _write(self._bucket, "POST", self._key, {"uploadId": self._id}, headers, body, expect)
        except (Preempted, Refused, Corrupt):
            abort(self._bucket, self._key, self._id)
            raise
        return Sent(self._sha256.hexdigest(), _NAMES[self._algorithm], etag_of(reply.xml().findtext("ETag")))

    def _create(self) -> str:
        if self._algorithm == _CRC:
            headers = {"x-amz-checksum-algorithm": "CRC64NVME", "x-amz-checksum-type": "FULL_OBJECT"}
            try:
                return (
                    self._bucket.call("POST", self._key, {"uploads": ""}, headers, b"").xml().findtext("UploadId", "")
                )
            except Refused as refusal:
                if not refuses_feature(refusal.status, refusal.code):
                    raise
                self._algorithm = "md5"
        return self._bucket.call("POST", self._key, {"uploads": ""}, {}, b"").xml().findtext("UploadId", "")

    def _resume(self) -> str | None:
        """Take up the newest unfinished upload, if it has parts to show which checksum it was begun with."""
        found = open_uploads(self._bucket, self._key)
        for older in found[:-1]:
            abort(self._bucket, self._key, older)
        if not found:
            return None
        with suppress(Refused):
            self._stored = self._list_parts(found[-1])
        if not self._stored:
            return None
        self._algorithm = _CRC if any(crc for _, crc in self._stored.values()) else "md5"
        return found[-1]

    def _list_parts(self, upload_id: str) -> dict[int, tuple[str, str]]:
        query, stored = {"uploadId": upload_id}, {}
        while True:
            page = self._bucket.call("GET", self._key, query).xml()
            for part in page.findall("Part"):
                number = int(part.findtext("PartNumber", "0"))
                stored[number] = etag_of(part.findtext("ETag")), part.findtext("ChecksumCRC64NVME", "")
            if page.findtext("IsTruncated") != "true":
                return stored
            query["part-number-marker"] = page.findtext("NextPartNumberMarker", "")

    def _parts(self, crew: Crew) -> Iterator[_Part]:
        size, step = self._file.size, part_size(self._file.size)
        for number, start in enumerate(range(0, size, step), 1):
            end, digest = min(start + step, size), checks.hasher(self._algorithm)
            for chunk in self._read(start, end):
                crew.check()
                self._sha256.update(chunk)
                digest.update(chunk)
            yield _Part(number, start, end, digest.digest())

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        for chunk in files.read_span(self._descriptor, start, end):
            start += len(chunk)
            yield chunk
        if start < end:
            raise SourceChanged(f"{self._file.path} shrank during the upload.")

    def _send_part(self, part: _Part) -> tuple[_Part, str]:
        encoded, size = checks.to_base64(part.digest), part.end - part.start
        etag, crc = self._stored.get(part.number, ("", ""))
        if encoded == crc or part.digest.hex() == etag:
            self._progress.kept(size)
            return part, etag
        query = {"partNumber": str(part.number), "uploadId": self._id}
        headers = {_HEADERS[self._algorithm]: encoded, "content-length": str(size)}
        try:
            reply = _checked(self._bucket, "PUT", self._key, query, headers, lambda: self._read(part.start, part.end))
        except Refused as refusal:
            if refusal.code == "NoSuchUpload":  # Another uploader has completed it.
                raise Preempted(self._key, repeated=False) from refusal
            raise
        self._progress.moved(size)
        return part, etag_of(reply.headers.get("etag"))

    def _part_xml(self, part: _Part, etag: str) -> str:
        crc = f"<ChecksumCRC64NVME>{checks.to_base64(part.digest)}</ChecksumCRC64NVME>"
        fields = f'<PartNumber>{part.number}</PartNumber><ETag>"{escape(etag)}"</ETag>'
        return f"<Part>{fields}{crc if self._algorithm == _CRC else ''}</Part>"

    def _whole_checksum(self, parts: list[_Part]) -> dict[str, str]:
        from awscrt.checksums import combine_crc64nvme

        whole = 0
        for part in parts:
            whole = combine_crc64nvme(whole, int.from_bytes(part.digest), part.end - part.start)
        return {_HEADERS[_CRC]: checks.to_base64(whole.to_bytes(8)), "x-amz-checksum-type": "FULL_OBJECT"}
