"""Signed requests to one bucket, and what its refusals mean."""

import hashlib
import hmac
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote_plus, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from mpiflow_initializers import batch
from mpiflow_initializers.access import Access
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.locations import host_of, shown
from mpiflow_initializers.progress import some
from mpiflow_initializers.retries import retrying
from mpiflow_initializers.stores.base import Item
from mpiflow_initializers.stores.s3_settings import Keys, settings
from mpiflow_initializers.web import Response, Web

T = TypeVar("T")
Body = bytes | Callable[[], bytes | Iterable[bytes]] | None
Strings = Mapping[str, str]

_NONE: Strings = {}
_LONGEST_KEY = 1024
_EMPTY = hashlib.sha256().hexdigest()
_PASSING = ("RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict", "OperationAborted")
_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the secret that holds them."


class Refused(MpiflowError):
    """The store answered with an error."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Reply(NamedTuple):
    headers: Strings
    data: bytes

    def xml(self) -> Element:
        try:
            root = ElementTree.fromstring(self.data.strip())
        except ElementTree.ParseError:
            root = Element("html")
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root


class Bucket:
    def __init__(self, name: str, access: Access) -> None:
        self.name, self.access = name, access
        self.web = Web(access)
        self._settings = settings(access)
        self._aim(self._settings.region)
        self.checksums = access.get("AWS_REQUEST_CHECKSUM_CALCULATION") != "when_required"
        """Cleared once the store refuses or ignores checksum headers."""
        self.tells_checksums = True
        """Cleared once the store refuses to be asked for checksums."""
        self.conditions = True
        """Cleared once the store refuses conditional writes."""

    def _aim(self, region: str) -> None:
        aws = f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
        parts = urlsplit(self._settings.endpoint or aws)
        scheme, _, host = host_of(parts.geturl()).partition("://")
        fits_a_host = self.name == self.name.lower() and not {".", "_"} & set(self.name)
        if self._settings.virtual_hosts or (self._settings.endpoint is None and fits_a_host):
            self._target = scheme, f"{self.name}.{host}", parts.path, region
        else:
            self._target = scheme, host, f"{parts.path}/{self.name}", region
        self.endpoint = shown(parts.geturl())

    def send(
        self, method: str, key: str, query: Strings = _NONE, headers: Strings = _NONE, body: Body = None
    ) -> Response:
        """One try, with the body of a success left unread."""
        check_key(key or query.get("prefix", ""))
        for _ in range(3):
            scheme, host, _, region = self._target
            target, sent = self._signed(method, key, query, headers, body is not None)
            url = f"{scheme}://{host}{target}"
            response = self.web.send(method, url, sent, body() if callable(body) else body)
            if response.status < 300:
                return response
            error = Reply(response.headers, self.web.content(response, url)).xml()
            home = response.headers.get("x-amz-bucket-region") or error.findtext("Region")
            if response.status in (301, 307, 400) and home and home != region and home.replace("-", "").isalnum():
                self._aim(home)
            elif "x-amz-checksum-mode" in headers and refuses_feature(response.status, error.findtext("Code", "")):
                headers = {name: value for name, value in headers.items() if name != "x-amz-checksum-mode"}
                response = self.send(method, key, query, headers, body)
                self.tells_checksums = False
                return response
            else:
                break
        raise self._refusal(method, key or query.get("prefix", ""), response.status, error)

    def _signed(
        self, method: str, key: str, query: Strings, headers: Strings, body: bool
    ) -> tuple[str, dict[str, str]]:
        _, host, base, region = self._target
        path = f"{base}/{quote(key)}" if key else base or "/"
        text = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        sent = {"host": host, **headers}
        if self._settings.keys:
            _sign(method, path, text, sent, self._settings.keys(), region, unsigned=body)
        return f"{path}?{text}" if text else path, sent

    def many(
        self, method: str, items: Sequence[T], request: Callable[[T], tuple[str, Strings, bytes | None]]
    ) -> Iterator[tuple[T, batch.Answer]]:
        """One try of a small request (key, headers, body) for each item. Those that do not succeed are left out."""

        def encode(item: T) -> bytes:
            key, headers, body = request(item)
            return batch.request_bytes(method, *self._signed(method, key, _NONE, headers, body is not None), body)

        if len(items) >= batch.FEWEST and (dial := self.web.dialler("://".join(self._target[:2]))):
            yield from batch.Batch(dial, items, encode).answers()

    def call(self, method: str, key: str, query: Strings = _NONE, headers: Strings = _NONE, body: Body = None) -> Reply:
        """A request with a small answer, retried."""

        def attempt() -> Reply:
            response = self.send(method, key, query, headers, body)
            reply = Reply(response.headers, self.web.content(response, self.endpoint))
            if method == "POST" and (error := reply.xml()).tag == "Error":  # Completing an upload can fail with 200.
                raise self._refusal(method, key, 400, error)
            return reply

        return retrying(attempt)

    def pages(self, prefix: str, delimiter: str = "") -> Iterator[tuple[list[Item], list[str]]]:
        """Objects and common prefixes, a page at a time, by whole key."""
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        if delimiter:
            query["delimiter"] = delimiter
        while True:
            page = self.call("GET", "", query).xml()
            if page.tag != "ListBucketResult":
                raise MpiflowError(f"{self.endpoint} does not answer as S3 does. Is it the console's address?")
            decode: Callable[[str], str] = unquote_plus if page.findtext("EncodingType") == "url" else str
            folders = [decode(element.text or "") for element in page.findall("CommonPrefixes/Prefix")]
            yield [_item(element, decode) for element in page.findall("Contents")], folders
            if page.findtext("IsTruncated") != "true":
                return
            token = page.findtext("NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                raise MpiflowError(f"{self.endpoint} cut the listing short. The store must support ListObjectsV2.")
            query["continuation-token"] = token

    def _refusal(self, method: str, key: str, status: int, error: Element) -> MpiflowError:
        code, uri, at = error.findtext("Code", ""), f"s3://{self.name}/{key}", self.endpoint
        if code == "NoSuchBucket":
            return NotFound(f"The bucket {self.name!r} does not exist at {at}. Check its name and the endpoint.")
        keys = _KEYS
        if self.access.secret and not self.access.secret.keys() & {"AWS_ACCESS_KEY_ID", "ACCESS_KEY_ID"}:
            keys = f"The secret has no AWS_ACCESS_KEY_ID, only {some(sorted(self.access.secret))}. Rename its keys."
        messages = {
            "InvalidAccessKeyId": f"{at} does not know the access key. {keys}",
            "SignatureDoesNotMatch": f"{at} rejected the signature: the secret key is wrong. {keys}",
            "ExpiredToken": f"The session token for {at} has expired. Renew the credentials and run again.",
            "RequestTimeTooSkewed": f"This machine's clock is too far from that of {at}. Set the clock.",
            "InvalidObjectState": f"{uri} is archived. Restore it, or leave it out with `exclude`.",
        }
        detail = f"{code or f'HTTP {status}'}: {error.findtext('Message', 'no reason given').rstrip('.')}"
        verb = "read" if method in ("GET", "HEAD") else "write"
        if code in messages:
            return Refused(messages[code], status, code)
        if code in _PASSING:
            return self.web.fault(f"{at} could not {verb} {uri} ({detail}). Try again later.")
        if status in (401, 403):
            advice = "Give these credentials that right." if self._settings.keys else f"No credentials are set. {keys}"
            return Refused(f"Access denied: may not {verb} {uri} at {at} ({detail}). {advice}", status, code)
        hint = ""
        if status == 400 and not code and at.startswith("http://"):
            hint = " If that port speaks TLS, start the endpoint with https://."
        elif code == "NoSuchKey" and urlsplit(at).path.strip("/"):
            hint = " The endpoint has a path; it should not name the bucket."
        return Refused(f"{at} refused to {verb} {uri} ({detail}).{hint}", status, code)


def check_key(key: str) -> None:
    try:
        length = len(key.encode())
    except UnicodeEncodeError:
        name = os.fsencode(key).decode(errors="backslashreplace")
        raise BadInput(f"S3 cannot store {name}, because the name is not valid UTF-8. Rename it.") from None
    if length > _LONGEST_KEY:
        raise BadInput(f"S3 cannot store {key[:100]}...: the name is over {_LONGEST_KEY} bytes long. Shorten it.")


def refuses_feature(status: int, code: str) -> bool:
    """Whether an error is how some store turns down a header that it does not know."""
    return status == 501 or (status == 400 and code not in ("ExpiredToken", "InvalidToken", "InvalidBucketName"))


def etag_of(text: str | None) -> str:
    return (text or "").removeprefix("W/").strip('"')


def _item(element: Element, decode: Callable[[str], str]) -> Item:
    modified = element.findtext("LastModified")
    return Item(
        decode(element.findtext("Key", "")),
        int(element.findtext("Size", "0")),
        etag_of(element.findtext("ETag")),
        datetime.fromisoformat(modified).timestamp() if modified else 0,
    )


def _sign(method: str, path: str, query: str, headers: dict[str, str], keys: Keys, region: str, unsigned: bool) -> None:
    """Signature Version 4. botocore's signer costs more CPU than all the rest of a small transfer.

    A body is not hashed for the signature: its checksum header is signed, and the store checks that.
    """
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    payload = "UNSIGNED-PAYLOAD" if unsigned else _EMPTY
    headers.update({"x-amz-date": now, "x-amz-content-sha256": payload})
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names = sorted(name for name in headers if name.startswith("x-amz-") or name in ("host", "content-md5"))
    signed, scope = ";".join(names), f"{now[:8]}/{region}/s3/aws4_request"
    request = "\n".join([method, path, query, *(f"{name}:{headers[name]}" for name in names), "", signed, payload])
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.new(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hexdigest()
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, SignedHeaders={signed}, Signature={signature}"
    )


@lru_cache(maxsize=8)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
