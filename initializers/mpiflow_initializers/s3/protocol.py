"""S3's wire format, serialised, signed and parsed by Amazon's libraries. `bucket` does the sending.

A botocore client is not used, because it cannot share `HttpClient`'s trust, proxy and retry rules, and takes
longer to start.
"""

import copy
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

from awscrt import auth
from awscrt.http import HttpHeaders, HttpRequest
from botocore import loaders, model, parsers, serialize, utils

from mpiflow_initializers.s3.settings import Keys

Headers = Mapping[str, str]

_SERIALIZER = serialize.create_serializer("rest-xml", include_validation=False)
# Timestamps stay text: botocore's parser for them would take nine tenths of a listing's parse time.
_PARSER: Any = parsers.RestXMLParser(timestamp_parser=str)


class Request(NamedTuple):
    operation: str
    key: str
    """Or the prefix of a listing."""
    method: str
    path: str
    """Below the bucket, encoded."""
    query: str
    headers: Headers
    """By lower-case name."""
    body: bytes | Callable[[], bytes | Iterable[bytes]] | None
    """A function is called once for each try."""

    def with_headers(self, headers: Headers) -> "Request":
        return self._replace(headers={**self.headers, **headers})


def build(operation: str, **parameters: Any) -> Request:
    """Operations and parameters are named as in boto3, without `Bucket`. A parameter of None is left out."""
    message = _SERIALIZER.serialize_to_request({"Bucket": "", **parameters}, _operation(operation))
    path, _, subresource = message["url_path"][1:].partition("?")
    query = "&".join(filter(None, (subresource, utils.percent_encode_sequence(message["query_string"]))))
    headers = {name.lower(): str(value) for name, value in message["headers"].items()}
    body = message["body"] if message["method"] in ("PUT", "POST") else None
    key = parameters.get("Key") or parameters.get("Prefix", "")
    return Request(operation, key, message["method"], path, query, headers, body)


def signature(request: Request, target: str, headers: Headers, keys: Keys, region: str) -> Headers:
    """The headers of Signature Version 4. A body is not hashed: its checksum header is signed instead.

    This is the signer that botocore's clients use when awscrt is installed.
    """
    signed = [header for header in headers.items() if header[0].startswith(("x-amz-", "host", "content-md5"))]
    config = _signing_config(keys, region, request.body is not None, int(time.time()))
    result = auth.aws_sign_request(HttpRequest(request.method, target, HttpHeaders(signed)), config).result()
    return {name.lower(): value for name, value in result.headers}


@lru_cache(maxsize=8)
def _signing_config(keys: Keys, region: str, has_body: bool, now: int) -> Any:
    return auth.AwsSigningConfig(
        algorithm=auth.AwsSigningAlgorithm.V4,
        signature_type=auth.AwsSignatureType.HTTP_REQUEST_HEADERS,
        credentials_provider=auth.AwsCredentialsProvider.new_static(*keys),
        region=region,
        service="s3",
        date=datetime.fromtimestamp(now, UTC),
        use_double_uri_encode=False,
        should_normalize_uri_path=False,
        signed_body_value=auth.AwsSignedBodyValue.UNSIGNED_PAYLOAD if has_body else None,
        signed_body_header_type=auth.AwsSignedBodyHeaderType.X_AMZ_CONTENT_SHA_256,
    )


def parse(operation: str, headers: Headers, body: bytes, only: Iterable[str] = ()) -> dict[str, Any] | None:
    """The fields of a response, or `only` some of them. None if the body is cut short or is not XML."""
    shape = _operation(operation).output_shape
    if only:
        shape = copy.copy(shape)
        shape.members = {name: shape.members[name] for name in only}
    try:
        return dict(_PARSER.parse({"status_code": 200, "headers": headers, "body": body.strip()}, shape))
    except parsers.ResponseParserError:
        return None


def parse_error(body: bytes) -> dict[str, str]:
    """The fields of an error response, such as Code and Message. Empty if it is not S3's."""
    parsed = _PARSER.parse({"status_code": 400, "headers": {}, "body": body.strip()}, None)
    fields = parsed["Error"] if isinstance(parsed["Error"], dict) else {}
    if fields.get("Code") == "400":  # botocore's stand-in for a body that is not XML.
        return {}
    fields |= parsed  # Under a namespace they are at the top level.
    return {name: value for name, value in fields.items() if value and isinstance(value, str)}


@cache
def _operation(name: str) -> Any:
    return _service().operation_model(name)


@cache
def _service() -> model.ServiceModel:
    """Loaded by path, since loading by name first scans the folders of all 400 services."""
    description = loaders.Loader().load_data("s3/2006-03-01/service-2")
    listed = description["shapes"]["Object"]  # The parser looks for every member in every object of a listing.
    listed["members"] = {name: listed["members"][name] for name in ("Key", "Size", "ETag", "LastModified")}
    return model.ServiceModel(description)
