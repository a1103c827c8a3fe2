"""The strongest checksum that S3 offers for an object."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mpiflow_initializers.checksums import Checksum, base64_to_hex
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.thread_pool import STREAMS, ThreadPool

if TYPE_CHECKING:  # The URL source needs no botocore.
    from mpiflow_initializers.s3.bucket import Bucket

_STRONGEST_FIRST = ("sha256", "sha1", "crc64nvme", "crc32c", "crc32")
_MD5 = re.compile(r"[0-9a-f]{32}")


def etag_of(text: str | None) -> str:
    return (text or "").removeprefix("W/").strip('"')


def stored_checksum(
    bucket: "Bucket", key: str, size: int, headers: Mapping[str, str], exact: bool = False
) -> Checksum | None:
    """From the headers of a HEAD or of a whole GET. Unless `exact`, parts are taken to be as large as the first."""
    etag = etag_of(headers.get("etag"))
    for algorithm in _STRONGEST_FIRST:
        encoded, _, count = headers.get(f"x-amz-checksum-{algorithm}", "").partition("-")
        if not (encoded and (value := base64_to_hex(encoded))):
            continue
        if not count and headers.get("x-amz-checksum-type") == "COMPOSITE":
            count = etag.partition("-")[2]
        if not count.isdigit():
            return Checksum(f"s3-{algorithm}", algorithm, value)
        if parts := _part_sizes(bucket, key, etag, size, int(count), exact):
            return Checksum(f"s3-composite-{algorithm}", algorithm, value, parts)
    return md5_etag(headers, bucket.credentials)


def md5_etag(headers: Mapping[str, str], credentials: Credentials) -> Checksum | None:
    """An ETag is not an MD5 for multipart uploads, nor under KMS or customer keys."""
    etag = etag_of(headers.get("etag"))
    is_md5 = (
        _MD5.fullmatch(etag) is not None
        and headers.get("x-amz-server-side-encryption", "AES256") == "AES256"
        and "x-amz-server-side-encryption-customer-algorithm" not in headers
        and credentials.flag("MPIFLOW_S3_ETAG_IS_MD5", default=True)
    )
    return Checksum("etag-md5", "md5", etag) if is_md5 else None


def _part_sizes(bucket: "Bucket", key: str, etag: str, size: int, count: int, exact: bool) -> tuple[int, ...]:
    """Empty if the store does not report them."""

    def size_of(number: int) -> tuple[int, int]:
        headers, _ = bucket.fetch("HeadObject", Key=key, PartNumber=number, IfMatch=f'"{etag}"')
        return number, int(headers["content-length"])

    if count == 1:
        return (size,)
    first = size_of(1)[1]
    if not exact and 0 < size - first * (count - 1) <= first:
        return (first,) * (count - 1) + (size - first * (count - 1),)
    sizes = tuple(size for _, size in sorted(ThreadPool().each(size_of, range(1, count + 1), STREAMS)))
    return sizes if sum(sizes) == size else ()
