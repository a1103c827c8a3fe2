"""Requests to one bucket: addressing, retries, differences between stores, and messages for their errors."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_plus, urlsplit

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.http import batch
from mpiflow_initializers.http.client import HttpClient, Response
from mpiflow_initializers.locations import host_of, redacted
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.retries import Transient, retrying
from mpiflow_initializers.s3 import encryption, protocol
from mpiflow_initializers.s3.errors import Refused, is_unsupported
from mpiflow_initializers.s3.protocol import Headers, Request
from mpiflow_initializers.s3.settings import load_settings
from mpiflow_initializers.thread_pool import prefetch

T = TypeVar("T")

_MAX_KEY_BYTES = 1024
_CREATES_OBJECT = ("PutObject", "CreateMultipartUpload")
_TRANSIENT = (
    "RequestTimeout",
    "SlowDown",
    "InternalError",
    "ServiceUnavailable",
    "ConditionalRequestConflict",
    "OperationAborted",
)
_CHECK_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the secret that holds them."


class Page(NamedTuple):
    """One page of a listing, with whole, decoded keys."""

    objects: list[dict[str, Any]]
    prefixes: list[str]


class _Address(NamedTuple):
    scheme: str
    host: str
    path: str
    region: str

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host}"


class Bucket:
    """Operations and their parameters are named as in boto3. The flags are cleared as the store shows what it lacks."""

    def __init__(self, name: str, credentials: Credentials) -> None:
        self.name, self.credentials = name, credentials
        self._settings = load_settings(credentials)
        self.http = HttpClient(credentials, options=self._settings.connection)
        self._encryption = encryption.configured(credentials)
        self._encrypts_parts = False
        """AWS refuses a part that asks for encryption. Set once a policy turns out to demand it of parts too."""
        self._warned_of_encryption = False
        self._payer = {"x-amz-request-payer": "requester"} if credentials.flag("MPIFLOW_S3_REQUESTER_PAYS") else {}
        self._set_region(self._settings.region)
        self.accepts_checksums = credentials.get("AWS_REQUEST_CHECKSUM_CALCULATION") != "when_required"
        self.accepts_conditions = True
        self.accepts_quoted_etags = True
        self.checksum_mode: str | None = "ENABLED"
        """The ChecksumMode for reads."""

    def _set_region(self, region: str) -> None:
        aws = f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
        parts = urlsplit(self._settings.endpoint or aws)
        scheme, _, host = host_of(parts.geturl()).partition("://")
        is_dns_label = self.name == self.name.lower() and not {".", "_"} & set(self.name)
        style = self._settings.addressing_style
        if style == "virtual" or (style != "path" and self._settings.endpoint is None and is_dns_label):
            self._address = _Address(scheme, f"{self.name}.{host}", parts.path, region)
        else:
            self._address = _Address(scheme, host, f"{parts.path}/{self.name}", region)
        self.endpoint = redacted(parts.geturl())

    def call(self, operation: str, required: str | None = None, **parameters: Any) -> dict[str, Any]:
        """The parsed response. Retried until it is whole and has the field `required`."""
        request = _build(operation, parameters)

        def attempt() -> dict[str, Any]:
            headers, body = self._exchange(request)
            result = protocol.parse(operation, headers, body)
            if request.method == "PUT" and not (result and result.get("ETag")):
                raise self._not_s3() if "html" in headers.get("content-type", "") else self._incomplete(request)
            if result is None or (required and required not in result):
                raise self._incomplete(request)
            if operation == "PutObject" and self._encryption and "ServerSideEncryption" not in result:
                if not self._warned_of_encryption:  # Not an error: some stores encrypt everything and never say so.
                    note(f"Warning: {self.endpoint} does not confirm the encryption that was asked of it")
                self._warned_of_encryption = True
            return result

        return retrying(attempt)

    def fetch(self, operation: str, **parameters: Any) -> tuple[Headers, bytes]:
        """The headers and the body of a small response, unparsed. Retried."""
        request = _build(operation, parameters)
        return retrying(lambda: self._exchange(request))

    def stream(self, operation: str, **parameters: Any) -> Response:
        """One try, with the body left unread."""
        return self._send(_build(operation, parameters))

    def batch(
        self, operation: str, items: Sequence[T], parameters: Callable[[T], dict[str, Any]]
    ) -> Iterator[tuple[T, batch.Response]]:
        """One try of a small request for each item. Items that fail are left out."""

        def encode(item: T) -> bytes:
            request = protocol.build(operation, **parameters(item))
            assert not callable(request.body)
            return batch.request_bytes(request.method, *self._sign(request, self._address), request.body)

        if len(items) >= batch.MIN_REQUESTS and (dial := self.http.dialer(self._address.origin)):
            yield from batch.Batch(dial, items, encode).responses()

    def pages(self, prefix: str, delimiter: str | None = None) -> Iterator[Page]:
        """The store prepares the next page while this one is parsed."""
        return map(_parse_page, prefetch(self._list(Prefix=prefix, Delimiter=delimiter)))

    def _list(self, **parameters: Any) -> Iterator[bytes]:
        """The body of each page."""

        def attempt() -> tuple[bytes, dict[str, Any]]:
            request = _build("ListObjectsV2", {**parameters, "EncodingType": "url", "ContinuationToken": token})
            _, body = self._exchange(request)
            if b"<ListBucketResult" not in body and not re.fullmatch(rb"\s*<\?xml[^>]*>\s*", body):
                raise self._not_s3()
            paging = protocol.parse(request.operation, {}, body, only=("IsTruncated", "NextContinuationToken"))
            if paging is None:
                raise self._incomplete(request)
            return body, paging

        token = None
        while True:
            body, paging = retrying(attempt)
            yield body
            if not paging.get("IsTruncated"):
                return
            if paging.get("NextContinuationToken") in (None, "", token):
                raise MpiflowError(f"{self.endpoint} cut the listing short. The store must support ListObjectsV2.")
            token = paging["NextContinuationToken"]

    def _exchange(self, request: Request) -> tuple[Headers, bytes]:
        """One try, with the body read. S3 can report an error under status 200."""
        response = self._send(request)
        body = self.http.content(response, self.endpoint)
        if request.operation != "GetObject" and b"</Error>" in body:
            raise self._explain(request, 400, protocol.parse_error(body))
        return response.headers, body

    def _send(self, request: Request) -> Response:
        """One try, which also gets past a 403 that stands for a missing key or for a demand for encryption."""
        encrypted = bool(self._encryption_for(request))
        try:
            return self._send_signed(request)
        except Refused as refusal:
            if request.operation in _CREATES_OBJECT and not encrypted and encryption.may_be_demanded(refusal):
                return self._send_encrypted(request, refusal)
            if refusal.status != 403:
                raise
            if self._encryption and not encrypted and request.method in ("PUT", "POST"):
                response = self._send_signed(request.with_headers(self._encryption))
                self._encrypts_parts = True
                return response
            if request.method != "PUT" and not request.query and self._is_missing(request.key):
                message = f"There is no s3://{self.name}/{request.key} at {self.endpoint}."
                raise Refused(message, 404, "NoSuchKey") from None
            if request.operation == "GetObject":  # It may have been written just now.
                return self._send_signed(request)
            raise

    def _is_missing(self, key: str) -> bool:
        """Ceph and AWS answer 403 for a missing key to those who may not list the whole bucket. A listing tells."""
        with suppress(Refused):
            pages = map(_parse_page, self._list(Prefix=key, MaxKeys=1))
            return next((item["Key"] for page in pages for item in page.objects), None) != key
        return False

    def _send_encrypted(self, request: Request, denial: Refused) -> Response:
        """A policy that demands an encryption header gives no reason for its denial, so the usual ones are tried."""
        default = None
        with suppress(Refused, NotFound):
            default = protocol.parse("GetBucketEncryption", *self.fetch("GetBucketEncryption"))
        for headers in encryption.candidates(default or {}):
            try:
                response = self._send_signed(request.with_headers(headers))
            except Refused as refusal:
                if refusal.status == 412:
                    raise
                if refusal.status != 403 and not re.search(r"(?i)encrypt|kms", refusal.reason):
                    denial = refusal  # The policy passed it, and the caller may be able to handle this error.
            else:
                if not self._encryption:
                    note(f"s3://{self.name} demands encryption, so uploads ask for {' '.join(headers.values())}")
                self._encryption = headers
                return response
        raise denial

    def _send_signed(self, request: Request) -> Response:
        """Follows the bucket to its region, and drops ChecksumMode if the store rejects it."""
        for _ in range(3):
            address = self._address
            target, headers = self._sign(request, address)
            body = request.body() if callable(request.body) else request.body
            response = self.http.send(request.method, address.origin + target, headers, body)
            if response.status < 300:
                return response
            error = protocol.parse_error(self.http.content(response, self.endpoint))
            home = response.headers.get("x-amz-bucket-region") or error.get("Region", "")
            if response.status in (301, 307, 400) and home != address.region and home.replace("-", "").isalnum():
                self._set_region(home)
            elif "x-amz-checksum-mode" in headers and is_unsupported(response.status, error.get("Code", "")):
                headers = {name: value for name, value in request.headers.items() if name != "x-amz-checksum-mode"}
                response = self._send_signed(request._replace(headers=headers))
                self.checksum_mode = None
                return response
            else:
                break
        raise self._explain(request, response.status, error)

    def _sign(self, request: Request, address: _Address) -> tuple[str, Headers]:
        """The path with the query, and all headers."""
        target = (address.path + request.path or "/") + (f"?{request.query}" if request.query else "")
        encrypt = {} if encryption.ALGORITHM in request.headers else self._encryption_for(request)
        headers = {"host": address.host, **self._payer, **encrypt, **request.headers}
        if keys := self._settings.keys:
            headers |= protocol.signature(request, target, headers, keys(), address.region)
        return target, headers

    def _encryption_for(self, request: Request) -> Headers:
        asks = request.operation in _CREATES_OBJECT or (self._encrypts_parts and request.method in ("PUT", "POST"))
        return self._encryption if asks else {}

    def _incomplete(self, request: Request) -> Transient:
        uri = f"s3://{self.name}/{request.key}"
        return self.http.transient(f"{self.endpoint} gave an incomplete answer for {uri}. Try again later.")

    def _not_s3(self) -> MpiflowError:
        return MpiflowError(f"{self.endpoint} does not answer as S3 does. Is it the console's address?")

    def _explain(self, request: Request, status: int, error: Mapping[str, str]) -> MpiflowError:
        code, uri, at = error.get("Code", ""), f"s3://{self.name}/{request.key}", self.endpoint
        if code == "NoSuchBucket":
            return NotFound(f"The bucket {self.name!r} does not exist at {at}. Check its name and the endpoint.")
        keys = _CHECK_KEYS
        names = sorted(name for name in self.credentials.secret if not name.startswith("MPIFLOW_"))
        if names and not {"AWS_ACCESS_KEY_ID", "ACCESS_KEY_ID"}.intersection(names):
            keys = f"The secret has no AWS_ACCESS_KEY_ID, only {some(names)}. Rename its keys."
        messages = {
            "InvalidAccessKeyId": f"{at} does not know the access key. {keys}",
            "SignatureDoesNotMatch": f"{at} rejected the signature: the secret key is wrong. {keys}",
            "ExpiredToken": f"The session token for {at} has expired. Renew the credentials and run again.",
            "RequestTimeTooSkewed": f"This machine's clock is too far from that of {at}. Set the clock.",
            "InvalidObjectState": f"{uri} is archived. Restore it, or leave it out with `exclude`.",
        }
        detail = f"{code or f'HTTP {status}'}: {error.get('Message', 'no reason given').rstrip('.')}"
        reason = error.get("Message", "")
        verb = "read" if request.method in ("GET", "HEAD") else "write"
        no_kms_key = code == "InvalidAccessKeyId" and "kms" in reason  # Ceph's error for a missing KMS key.
        if code in messages and not no_kms_key:
            return Refused(messages[code], status, code)
        if code in _TRANSIENT:
            return self.http.transient(f"{at} could not {verb} {uri} ({detail}). Try again later.")
        if status in (401, 403):
            advice = "Give these credentials that right." if self._settings.keys else f"No credentials are set. {keys}"
            if self._settings.keys and verb == "write":
                advice += " If the bucket demands a KMS key, name it in MPIFLOW_S3_KMS_KEY_ID."
            if self._settings.keys and not self._payer:
                advice += " If the bucket is requester-pays, accept the charges with MPIFLOW_S3_REQUESTER_PAYS=true."
            return Refused(f"Access denied: may not {verb} {uri} at {at} ({detail}). {advice}", status, code, reason)
        hint = ""
        if status == 400 and not code and at.startswith("http://"):
            hint = " If that port speaks TLS, start the endpoint with https://."
        elif code == "NoSuchKey" and urlsplit(at).path.strip("/"):
            hint = " The endpoint has a path; it should not name the bucket."
        elif self._encryption and verb == "write" and is_unsupported(status, code):
            hint = " Check that the store supports MPIFLOW_S3_ENCRYPTION and has the key MPIFLOW_S3_KMS_KEY_ID."
        return Refused(f"{at} refused to {verb} {uri} ({detail}).{hint}", status, code, reason)


def check_key(key: str) -> None:
    try:
        length = len(key.encode())
    except UnicodeEncodeError:
        name = os.fsencode(key).decode(errors="backslashreplace")
        raise BadInput(f"S3 cannot store {name}, because the name is not valid UTF-8. Rename it.") from None
    if length > _MAX_KEY_BYTES:
        raise BadInput(f"S3 cannot store {key[:100]}...: the name is over {_MAX_KEY_BYTES} bytes long. Shorten it.")


def _build(operation: str, parameters: dict[str, Any]) -> Request:
    check_key(parameters.get("Key") or parameters.get("Prefix", ""))
    return protocol.build(operation, **parameters)


def _parse_page(body: bytes) -> Page:
    page = protocol.parse("ListObjectsV2", {}, body) or {}
    decode: Callable[[str], str] = unquote_plus if page.get("EncodingType") == "url" else str
    for item in (objects := page.get("Contents", [])):
        item["Key"] = decode(item.get("Key", ""))
    return Page(objects, [decode(folder.get("Prefix", "")) for folder in page.get("CommonPrefixes", [])])
