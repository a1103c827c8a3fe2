"""Uploads to S3 that the store verifies, and that continue from the parts it already has."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple, TypeVar

from mpiflow_initializers import checksums, files
from mpiflow_initializers.errors import Corrupt, MpiflowError, SourceChanged
from mpiflow_initializers.http import batch
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.s3 import multipart
from mpiflow_initializers.s3.bucket import Bucket, Reply, Strings, etag_of, refuses_feature
from mpiflow_initializers.s3.checksums import asking, offered
from mpiflow_initializers.stores.base import ABSENT, Refused, Upload, UploadResult, in_the_way
from mpiflow_initializers.thread_pool import ThreadPool

R = TypeVar("R")

MIB = 1024 * 1024
MULTIPART_ABOVE = 8 * MIB
MAX_PARTS = 10_000

_CRC = "crc64nvme"
_HEADERS = {_CRC: "x-amz-checksum-crc64nvme", "md5": "content-md5"}
_NAMES = {_CRC: "s3-crc64nvme", "md5": "content-md5"}
_MISMATCH = ("BadDigest", "XAmzContentChecksumMismatch", "IncompleteBody")


class Preempted(MpiflowError):
    """A conditional write found another version. If it was `repeated`, that may be its own first try."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key} was changed by another writer.")
        self.repeated = False


class _Dropped(MpiflowError):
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


def upload(bucket: Bucket, key: str, file: Upload, pool: ThreadPool, progress: Progress) -> UploadResult:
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
                return _in_parts(bucket, key, descriptor, file, pool, progress, expect)
            data = b"".join(files.read_span(descriptor, 0, file.size))
            checked, version = put(bucket, key, data, expect)
            progress.moved(len(data))
            return UploadResult(hashlib.sha256(data).hexdigest(), checked, version)
        except Preempted:
            if same := _already_there(bucket, key, descriptor, file.size):
                return same
            raise in_the_way(f"s3://{bucket.name}/{key}") from None


def _in_parts(
    bucket: Bucket, key: str, descriptor: int, file: Upload, pool: ThreadPool, progress: Progress, expect: str
) -> UploadResult:
    """An upload vanishes when it has been completed, by a try whose answer was lost or by another uploader, and when
    the store has given up on it."""
    for _ in range(3):
        with suppress(_Dropped):
            return _Multipart(bucket, key, descriptor, file, progress).send(pool, expect)
        if _version(bucket, key) != expect:
            raise Preempted(key)
    raise MpiflowError(f"{bucket.endpoint} dropped the upload of s3://{bucket.name}/{key} three times. Run again.")


def upload_many(bucket: Bucket, prefix: str, uploads: Sequence[Upload], progress: Progress) -> dict[str, UploadResult]:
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
        if (version := etag_of(answer.headers.get("etag"))) and not answer.data:
            sent[file.name] = UploadResult(hashes.pop(file.name), _NAMES[algorithm], version)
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
    headers, tries = _checksum(data, algorithm), 0

    def body() -> bytes:
        nonlocal tries
        tries += 1
        return data

    try:
        return _write(
            bucket, key, expect, lambda condition: bucket.call("PUT", key, {}, {**headers, **condition}, body)
        )
    except Preempted as lost:
        lost.repeated = tries > 1
        raise


def _checksum(data: bytes, algorithm: str) -> dict[str, str]:
    digest = checksums.hasher(algorithm)
    digest.update(data)
    return {_HEADERS[algorithm]: checksums.to_base64(digest.digest())}


def _write(bucket: Bucket, key: str, expect: str | None, send: Callable[[Strings], R]) -> R:
    """A write that holds only while the object is at the version `expect`, where the store can enforce that."""

    def attempt(condition: Strings) -> R:
        try:
            return _checked(bucket, key, lambda: send(condition))
        except Refused as refusal:
            if refusal.status == 412 or refusal.code in ("NoSuchKey", "PreconditionFailed"):
                raise Preempted(key) from refusal
            raise

    if expect is None or not bucket.conditions:
        return attempt({})
    try:
        return _if_match(bucket, key, expect, attempt) if expect else attempt({"if-none-match": "*"})
    except Refused as refusal:
        if refusal.status != 501 and refusal.code not in ("NotImplemented", "InvalidArgument"):
            raise
    result = attempt({})
    bucket.conditions = False
    return result


def _if_match(bucket: Bucket, key: str, version: str, attempt: Callable[[Strings], R]) -> R:
    """Ceph compares the header with the bare ETag, so it refuses the standard form although nothing has changed."""
    if bucket.quotes_etags:
        try:
            return attempt({"if-match": f'"{version}"'})
        except Preempted:
            if _version(bucket, key) != version:
                raise
    result = attempt({"if-match": version})
    bucket.quotes_etags = False
    return result


def _checked(bucket: Bucket, key: str, send: Callable[[], R]) -> R:
    """Send again what the store found damaged."""
    for _ in range(3):
        try:
            return send()
        except Refused as refusal:
            if refusal.code not in _MISMATCH:
                raise
    raise Corrupt(f"s3://{bucket.name}/{key} arrived damaged three times. Check the network and any proxy.")


def _head(bucket: Bucket, key: str) -> Strings | None:
    try:
        return bucket.call("HEAD", key, headers=asking(bucket)).headers
    except Refused as refusal:
        if refusal.status == 404:
            return None
        raise


def _version(bucket: Bucket, key: str) -> str:
    headers = _head(bucket, key)
    return ABSENT if headers is None else etag_of(headers.get("etag"))


def _already_there(bucket: Bucket, key: str, descriptor: int, size: int) -> UploadResult | None:
    headers = _head(bucket, key)
    if headers is None or int(headers["content-length"]) != size:
        return None
    etag = etag_of(headers.get("etag"))
    check = offered(bucket, key, size, headers) or _as_we_would_send(etag, size)
    verifier = checksums.Verifier(check, size)
    for chunk in files.read_span(descriptor, 0, size):
        verifier.update(chunk)
    return UploadResult(verifier.sha256, check.name, etag) if verifier.matches else None


def _as_we_would_send(etag: str, size: int) -> checksums.Checksum:
    """What a multipart ETag means if the parts were ours. A match proves the content; a mismatch proves nothing."""
    step = part_size(size)
    parts = tuple(min(step, size - start) for start in range(0, size, step))
    return checksums.Checksum(_NAMES["md5"], "md5", etag.partition("-")[0], parts)


class _Multipart:
    """One pass over the file hashes it; each part is then streamed from the page cache, under its checksum."""

    def __init__(self, bucket: Bucket, key: str, descriptor: int, file: Upload, progress: Progress) -> None:
        self._bucket, self._key, self._descriptor, self._file, self._progress = bucket, key, descriptor, file, progress
        self._algorithm = _CRC if bucket.checksums else "md5"
        self._stored: dict[int, tuple[str, str]] = {}
        self._sha256 = hashlib.sha256()
        self._id = (self._resume() if file.ours else None) or self._create()

    def send(self, pool: ThreadPool, expect: str) -> UploadResult:
        # A kill loses the parts that are under way, so they are kept to a twelfth of a large file.
        window = max(2, min(8, self._file.size // part_size(self._file.size) // 12))
        try:
            with closing(pool.ahead(self._send_part, self._parts(pool), window)) as results:
                sent = list(results)
            return UploadResult(self._sha256.hexdigest(), _NAMES[self._algorithm], self._complete(sent, expect))
        except Refused as refusal:
            if refusal.code in ("NoSuchUpload", "InvalidPart"):
                raise _Dropped from refusal
            raise

    def _complete(self, sent: list[tuple[_Part, str]], expect: str) -> str:
        bucket, key = self._bucket, self._key
        parts = {"Parts": [self._listed(part, etag) for part, etag in sent]}
        checksum = self._whole_checksum([part for part, _ in sent]) if self._algorithm == _CRC else {}

        def complete(condition: Strings) -> str:
            return multipart.complete(bucket, key, self._id, condition, MultipartUpload=parts, **checksum)

        try:
            version = _write(bucket, key, expect, complete)
        except (Preempted, Refused, Corrupt):
            multipart.abort(bucket, key, self._id)
            raise
        if version:
            return version
        headers = _head(bucket, key) or {}
        version = etag_of(headers.get("etag"))
        if headers.get("content-length") != str(self._file.size) or version == expect:
            multipart.abort(bucket, key, self._id)
            raise _Dropped
        return version

    def _create(self) -> str:
        if self._algorithm == _CRC:
            try:
                return multipart.create(
                    self._bucket, self._key, ChecksumAlgorithm="CRC64NVME", ChecksumType="FULL_OBJECT"
                )
            except Refused as refusal:
                if not refuses_feature(refusal.status, refusal.code):
                    raise
                self._algorithm = "md5"
        return multipart.create(self._bucket, self._key)

    def _resume(self) -> str | None:
        """Take up the newest unfinished upload, if it has parts to show which checksum it was begun with."""
        found = multipart.open_uploads(self._bucket, self._key)
        for older in found[:-1]:
            multipart.abort(self._bucket, self._key, older)
        if not found:
            return None
        with suppress(Refused):
            self._stored = multipart.stored_parts(self._bucket, self._key, found[-1])
        if not self._stored:
            return None
        self._algorithm = _CRC if any(crc for _, crc in self._stored.values()) else "md5"
        return found[-1]

    def _parts(self, pool: ThreadPool) -> Iterator[_Part]:
        size, step = self._file.size, part_size(self._file.size)
        for number, start in enumerate(range(0, size, step), 1):
            end, digest = min(start + step, size), checksums.hasher(self._algorithm)
            for chunk in self._read(start, end):
                pool.check()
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
        encoded, size = checksums.to_base64(part.digest), part.end - part.start
        etag, crc = self._stored.get(part.number, ("", ""))
        if encoded == crc or part.digest.hex() == etag:
            self._progress.kept(size)
            return part, etag
        query = {"partNumber": str(part.number), "uploadId": self._id}
        headers = {_HEADERS[self._algorithm]: encoded, "content-length": str(size)}

        def send() -> Reply:
            return self._bucket.call("PUT", self._key, query, headers, lambda: self._read(part.start, part.end))

        reply = _checked(self._bucket, self._key, send)
        self._progress.moved(size)
        return part, etag_of(reply.headers.get("etag"))

    def _listed(self, part: _Part, etag: str) -> dict[str, int | str]:
        crc = {"ChecksumCRC64NVME": checksums.to_base64(part.digest)} if self._algorithm == _CRC else {}
        return {"PartNumber": part.number, "ETag": f'"{etag}"', **crc}

    def _whole_checksum(self, parts: list[_Part]) -> dict[str, str]:
        from awscrt.checksums import combine_crc64nvme

        whole = 0
        for part in parts:
            whole = combine_crc64nvme(whole, int.from_bytes(part.digest), part.end - part.start)
        return {"ChecksumCRC64NVME": checksums.to_base64(whole.to_bytes(8)), "ChecksumType": "FULL_OBJECT"}
