"""Writes that the store verifies by checksum and applies on a condition, as far as it supports either.

`expect` is the ETag that the object must have, "" if it must not exist, or None for an unconditional write.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from mpiflow_initializers import checksums
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.s3.bucket import Bucket
from mpiflow_initializers.s3.checksums import etag_of
from mpiflow_initializers.s3.errors import PreconditionFailed, Refused, is_unsupported
from mpiflow_initializers.s3.protocol import Headers

R = TypeVar("R")

CRC, MD5 = "crc64nvme", "md5"
PARAMETER = {CRC: "ChecksumCRC64NVME", MD5: "ContentMD5"}
MANIFEST_NAME = {CRC: "s3-crc64nvme", MD5: "content-md5"}

_MISMATCH = ("BadDigest", "XAmzContentChecksumMismatch", "IncompleteBody")


def put(bucket: Bucket, key: str, data: bytes, expect: str | None) -> tuple[str, str]:
    """Write an object in one request. Returns the name of the checksum that the store verified, and the ETag."""
    result = None
    if bucket.accepts_checksums:
        try:
            result = _put(bucket, key, data, expect, CRC)
        except Refused as refusal:
            if not is_unsupported(refusal.status, refusal.s3_code):
                raise
        if result and PARAMETER[CRC] in result:
            return MANIFEST_NAME[CRC], etag_of(result["ETag"])
        bucket.accepts_checksums = False
    if result is None:
        result = _put(bucket, key, data, expect, MD5)
    elif (etag := etag_of(result["ETag"])) != hashlib.md5(data, usedforsecurity=False).hexdigest():
        with suppress(PreconditionFailed):  # The store ignored the CRC, and its ETag does not verify the data either.
            result = _put(bucket, key, data, etag, MD5)
    return MANIFEST_NAME[MD5], etag_of(result["ETag"])


def _put(bucket: Bucket, key: str, data: bytes, expect: str | None, algorithm: str) -> dict[str, Any]:
    checksum, tries = checksum_parameter(data, algorithm), 0

    def body() -> bytes:
        nonlocal tries
        tries += 1
        return data

    def send(condition: dict[str, Any]) -> dict[str, Any]:
        return bucket.call("PutObject", Key=key, Body=body, **checksum, **condition)

    try:
        return write_if(bucket, key, expect, send)
    except PreconditionFailed as failure:
        failure.retried = tries > 1
        raise


def checksum_parameter(data: bytes, algorithm: str) -> dict[str, str]:
    digest = checksums.hasher(algorithm)
    digest.update(data)
    return {PARAMETER[algorithm]: checksums.to_base64(digest.digest())}


def write_if(bucket: Bucket, key: str, expect: str | None, send: Callable[[dict[str, Any]], R]) -> R:
    """Call `send` with the parameters for `expect`, or with none if the store rejects conditions."""

    def attempt(**condition: str) -> R:
        try:
            return resend_if_damaged(bucket, key, lambda: send(condition))
        except Refused as refusal:
            if refusal.status == 412 or refusal.s3_code in ("NoSuchKey", "PreconditionFailed"):
                raise PreconditionFailed(key) from refusal
            raise

    if expect is None or not bucket.accepts_conditions:
        return attempt()
    try:
        return _if_match(bucket, key, expect, attempt) if expect else attempt(IfNoneMatch="*")
    except Refused as refusal:
        if refusal.status != 501 and refusal.s3_code not in ("NotImplemented", "InvalidArgument"):
            raise
    result = attempt()
    bucket.accepts_conditions = False
    return result


def _if_match(bucket: Bucket, key: str, etag: str, attempt: Callable[..., R]) -> R:
    """Ceph compares the header with the bare ETag, so it refuses the standard form although nothing has changed."""
    if bucket.accepts_quoted_etags:
        try:
            return attempt(IfMatch=f'"{etag}"')
        except PreconditionFailed:
            if etag_of(head(bucket, key).get("etag")) != etag:
                raise
    result = attempt(IfMatch=etag)
    bucket.accepts_quoted_etags = False
    return result


def resend_if_damaged(bucket: Bucket, key: str, send: Callable[[], R]) -> R:
    for _ in range(3):
        try:
            return send()
        except Refused as refusal:
            if refusal.s3_code not in _MISMATCH:
                raise
    raise Corrupt(f"s3://{bucket.name}/{key} arrived damaged three times. Check the network and any proxy.")


def head(bucket: Bucket, key: str) -> Headers:
    """Empty if there is no such object."""
    try:
        return bucket.fetch("HeadObject", Key=key, ChecksumMode=bucket.checksum_mode)[0]
    except Refused as refusal:
        if refusal.status == 404:
            return {}
        raise
