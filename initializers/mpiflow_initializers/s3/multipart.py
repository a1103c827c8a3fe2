"""S3's calls that begin, list, complete and abort multipart uploads. botocore writes and parses their messages."""

from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from mpiflow_initializers.retries import retrying
from mpiflow_initializers.s3.bucket import Bucket, Strings, etag_of
from mpiflow_initializers.stores.base import Refused


def create(bucket: Bucket, key: str, **parameters: Any) -> str:
    return str(_call(bucket, "CreateMultipartUpload", key, "UploadId", Key=key, **parameters)["UploadId"])


def open_uploads(bucket: Bucket, key: str) -> list[str]:
    """Oldest first. Asked by whole key, since MinIO finds none by prefix."""
    try:
        uploads = _call(bucket, "ListMultipartUploads", "", None, Prefix=key).get("Uploads", [])
    except Refused as refusal:
        if refusal.status in (403, 404, 501):
            return []
        raise
    found = sorted((str(upload.get("Initiated")), upload["UploadId"]) for upload in uploads if upload["Key"] == key)
    return [upload_id for _, upload_id in found]


def stored_parts(bucket: Bucket, key: str, upload_id: str) -> dict[int, tuple[str, str]]:
    """The ETag and the CRC of each part, by its number."""
    stored, marker = {}, dict[str, int]()
    while True:
        page = _call(bucket, "ListParts", key, None, Key=key, UploadId=upload_id, **marker)
        for part in page.get("Parts", []):
            stored[part["PartNumber"]] = etag_of(part.get("ETag")), part.get("ChecksumCRC64NVME", "")
        if not (page.get("IsTruncated") and page.get("Parts")):
            return stored
        marker = {"PartNumberMarker": max(stored)}


def complete(bucket: Bucket, key: str, upload_id: str, condition: Strings, **parameters: Any) -> str:
    """S3 sends its 200 before it has done the work, so only the body tells of success.

    Gives the object's ETag, which Ceph leaves empty.
    """
    parameters |= {"Key": key, "UploadId": upload_id}
    return etag_of(_call(bucket, "CompleteMultipartUpload", key, "ETag", condition, **parameters)["ETag"])


def abort(bucket: Bucket, key: str, upload_id: str) -> None:
    with suppress(Refused):
        _call(bucket, "AbortMultipartUpload", key, None, Key=key, UploadId=upload_id)


def _call(
    bucket: Bucket, name: str, key: str, required: str | None, headers: Strings | None = None, /, **parameters: Any
) -> dict[str, Any]:
    """Repeated until the answer is whole and has the field `required`."""
    from botocore import parsers, serialize

    operation = _service().operation_model(name)
    request = serialize.create_serializer("rest-xml").serialize_to_request(
        {"Bucket": bucket.name, **parameters}, operation
    )
    method, body = request["method"], request["body"] if request["method"] == "POST" else None
    query = dict(parse_qsl(request["url_path"].partition("?")[2], keep_blank_values=True))
    query |= {field: str(value) for field, value in dict(request["query_string"]).items()}
    sent = {field.lower(): value for field, value in request["headers"].items()} | dict(headers or {})

    def attempt() -> dict[str, Any]:
        reply = bucket.request(method, key, query, sent, body)
        response = {"status_code": 200, "headers": dict(reply.headers), "body": reply.data.strip()}
        with suppress(parsers.ResponseParserError):
            result = parsers.create_parser("rest-xml").parse(response, operation.output_shape)
            if required is None or required in result:
                return dict(result)
        raise bucket.incomplete(key)

    return retrying(attempt)


@cache
def _service() -> Any:
    """Loaded on first use, so that a transfer of small files does not pay for it."""
    from botocore import loaders, model

    return model.ServiceModel(loaders.create_loader().load_service_model("s3", "service-2"))
