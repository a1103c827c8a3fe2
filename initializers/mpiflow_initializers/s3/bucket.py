"""Signed requests to one bucket, and what its refusals mean."""

import hashlib
import hmac
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote_plus, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.http import batch
from mpiflow_initializers.http.client import HttpClient, Response
from mpiflow_initializers.locations import host_of, redacted
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.retries import Transient, retrying
from mpiflow_initializers.s3 import encryption
from mpiflow_initializers.s3.settings import Keys, settings
from mpiflow_initializers.stores.base import Item, Refused

T = TypeVar("T")
Body = bytes | Callable[[], bytes | Iterable[bytes]] | None
Strings = Mapping[str, str]

_NONE: Strings = {}
_LONGEST_KEY = 1024
_EMPTY = hashlib.sha256().hexdigest()
_PASSING = (
    "RequestTimeout",
    "SlowDown",
    "InternalError",
    "ServiceUnavailable",
    "ConditionalRequestConflict",
    "OperationAborted",
)
_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the secret that holds them."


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
    def __init__(self, name: str, credentials: Credentials) -> None:
        self.name, self.credentials = name, credentials
        self._settings = settings(credentials)
        self.http = HttpClient(credentials, options=self._settings.connection)
        self._encryption = encryption.configured(credentials)
        self._encrypts_parts = False
        """AWS refuses a part that asks for encryption. Set once a policy turns out to demand it of parts too."""
        self._unconfirmed = False
        self._payer = {"x-amz-request-payer": "requester"} if credentials.flag("MPIFLOW_S3_REQUESTER_PAYS") else {}
        self._aim(self._settings.region)
        self.checksums = credentials.get("AWS_REQUEST_CHECKSUM_CALCULATION") != "when_required"
        """Cleared once the store refuses or ignores checksum headers."""
        self.tells_checksums = True
        """Cleared once the store refuses to be asked for checksums."""
        self.conditions = True
        """Cleared once the store refuses conditional writes."""
        self.quotes_etags = True
        """Cleared once the store turns out to compare a write's If-Match with the bare ETag."""

    def _aim(self, region: str) -> None:
        aws = f"https://s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
        parts = urlsplit(self._settings.endpoint or aws)
        scheme, _, host = host_of(parts.geturl()).partition("://")
        fits_a_host = self.name == self.name.lower() and not {".", "_"} & set(self.name)
        style = self._settings.addressing_style
        if style == "virtual" or (style != "path" and self._settings.endpoint is None and fits_a_host):
            self._target = scheme, f"{self.name}.{host}", parts.path, region
        else:
            self._target = scheme, host, f"{parts.path}/{self.name}", region
        self.endpoint = redacted(parts.geturl())

    def send(
        self, method: str, key: str, query: Strings = _NONE, headers: Strings = _NONE, body: Body = None
    ) -> Response:
        """One try, with the body of a success left unread."""
        check_key(key or query.get("prefix", ""))
        encrypted = bool(self._encryption_for(method, query))
        try:
            return self._send(method, key, query, headers, body)
        except Refused as refusal:
            if _creates(method, query) and not encrypted and _may_demand_encryption(refusal):
                return self._send_encrypted(method, key, query, headers, body, refusal)
            if refusal.status == 403 and self._encryption and not encrypted and method in ("PUT", "POST"):
                response = self._send(method, key, query, {**headers, **self._encryption}, body)
                self._encrypts_parts = True
                return response
            if refusal.status == 403 and method != "PUT" and key and not query and self._lacks(key):
                raise Refused(f"There is no s3://{self.name}/{key} at {self.endpoint}.", 404, "NoSuchKey") from None
            if refusal.status == 403 and method == "GET" and key and not query:  # It may have been written just now.
                return self._send(method, key, query, headers, body)
            raise

    def _lacks(self, key: str) -> bool:
        """Whether a listing shows that there is no such key.

        Ceph and AWS answer 403 for a missing key to those who may not list the whole bucket.
        """
        with suppress(Refused):
            items = next((items for items, _ in self.pages(key, most=1) if items), [])
            return all(item.path != key for item in items)
        return False

    def _send_encrypted(
        self, method: str, key: str, query: Strings, headers: Strings, body: Body, denial: Refused
    ) -> Response:
        """A policy that demands an encryption header gives no reason for its denial, so the usual ones are tried."""
        default = None
        with suppress(Refused, NotFound):
            default = self.call("GET", "", {"encryption": ""}).xml()
        for offer in encryption.candidates(default):
            try:
                response = self._send(method, key, query, {**headers, **offer}, body)
            except Refused as refusal:
                if refusal.status == 412:
                    raise
                if refusal.status != 403 and not re.search(r"(?i)encrypt|kms", refusal.reason):
                    denial = refusal  # Past the policy, and refused for something that the caller may mend.
            else:
                if not self._encryption:
                    note(f"s3://{self.name} demands encryption, so uploads ask for {' '.join(offer.values())}")
                self._encryption = offer
                return response
        raise denial

    def _send(self, method: str, key: str, query: Strings, headers: Strings, body: Body) -> Response:
        for _ in range(3):
            scheme, host, _, region = self._target
            target, sent = self._signed(method, key, query, headers, body is not None)
            url = f"{scheme}://{host}{target}"
            response = self.http.send(method, url, sent, body() if callable(body) else body)
            if response.status < 300:
                return response
            error = Reply(response.headers, self.http.content(response, url)).xml()
            home = response.headers.get("x-amz-bucket-region") or error.findtext("Region")
            if response.status in (301, 307, 400) and home and home != region and home.replace("-", "").isalnum():
                self._aim(home)
            elif "x-amz-checksum-mode" in headers and refuses_feature(response.status, error.findtext("Code", "")):
                headers = {name: value for name, value in headers.items() if name != "x-amz-checksum-mode"}
                response = self._send(method, key, query, headers, body)
                self.tells_checksums = False
                return response
            else:
                break
        raise self._refusal(method, key or query.get("prefix", ""), response.status, error)

    def _encryption_for(self, method: str, query: Strings) -> Strings:
        asks = _creates(method, query) or (self._encrypts_parts and method in ("PUT", "POST"))
        return self._encryption if asks else _NONE

    def _signed(
        self, method: str, key: str, query: Strings, headers: Strings, body: bool
    ) -> tuple[str, dict[str, str]]:
        _, host, base, region = self._target
        path = f"{base}/{quote(key)}" if key else base or "/"
        text = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        encrypt = _NONE if encryption.ALGORITHM in headers else self._encryption_for(method, query)
        sent = {"host": host, **self._payer, **encrypt, **headers}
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

        if len(items) >= batch.FEWEST and (dial := self.http.dialler("://".join(self._target[:2]))):
            yield from batch.Batch(dial, items, encode).answers()

    def call(self, method: str, key: str, query: Strings = _NONE, headers: Strings = _NONE, body: Body = None) -> Reply:
        """A request with a small answer, retried."""
        return retrying(lambda: self.request(method, key, query, headers, body))

    def request(
        self, method: str, key: str, query: Strings = _NONE, headers: Strings = _NONE, body: Body = None
    ) -> Reply:
        """One try of a request with a small answer. A write can fail with status 200."""
        response = self.send(method, key, query, headers, body)
        reply = Reply(response.headers, self.http.content(response, self.endpoint))
        if method in ("PUT", "POST") and reply.data and (error := reply.xml()).tag == "Error":
            raise self._refusal(method, key, 400, error)
        if method == "PUT" and not reply.headers.get("etag"):
            raise self._not_s3() if "html" in reply.headers.get("content-type", "") else self.incomplete(key)
        if method == "PUT" and not query and self._encryption and encryption.ALGORITHM not in reply.headers:
            if not self._unconfirmed:  # No proof of the opposite: some stores encrypt everything and never say so.
                note(f"Warning: {self.endpoint} does not confirm the encryption that was asked of it")
            self._unconfirmed = True
        return reply

    def incomplete(self, key: str) -> Transient:
        return self.http.fault(
            f"{self.endpoint} gave an incomplete answer for s3://{self.name}/{key}. Try again later."
        )

    def pages(self, prefix: str, delimiter: str = "", most: int = 0) -> Iterator[tuple[list[Item], list[str]]]:
        """Objects and common prefixes, a page at a time, by whole key."""
        query = {"list-type": "2", "prefix": prefix, "encoding-type": "url"}
        if delimiter:
            query["delimiter"] = delimiter
        if most:
            query["max-keys"] = str(most)
        while True:
            page = retrying(lambda: self._page(query))
            decode: Callable[[str], str] = unquote_plus if page.findtext("EncodingType") == "url" else str
            folders = [decode(element.text or "") for element in page.findall("CommonPrefixes/Prefix")]
            yield [_item(element, decode) for element in page.findall("Contents")], folders
            if page.findtext("IsTruncated") != "true":
                return
            token = page.findtext("NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                raise MpiflowError(f"{self.endpoint} cut the listing short. The store must support ListObjectsV2.")
            query["continuation-token"] = token

    def _page(self, query: Strings) -> Element:
        reply = self.request("GET", "", query)
        if (page := reply.xml()).tag == "ListBucketResult":
            return page
        if page.tag == "Error":
            raise self._refusal("GET", query["prefix"], 400, page)
        if b"<ListBucketResult" in reply.data or re.fullmatch(rb"\s*<\?xml[^>]*>\s*", reply.data):
            raise self.incomplete(query["prefix"])
        raise self._not_s3()

    def _not_s3(self) -> MpiflowError:
        return MpiflowError(f"{self.endpoint} does not answer as S3 does. Is it the console's address?")

    def _refusal(self, method: str, key: str, status: int, error: Element) -> MpiflowError:
        code, uri, at = error.findtext("Code", ""), f"s3://{self.name}/{key}", self.endpoint
        if code == "NoSuchBucket":
            return NotFound(f"The bucket {self.name!r} does not exist at {at}. Check its name and the endpoint.")
        keys = _KEYS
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
        detail = f"{code or f'HTTP {status}'}: {error.findtext('Message', 'no reason given').rstrip('.')}"
        reason = error.findtext("Message", "")
        verb = "read" if method in ("GET", "HEAD") else "write"
        no_kms_key = code == "InvalidAccessKeyId" and "kms" in reason  # As Ceph puts it.
        if code in messages and not no_kms_key:
            return Refused(messages[code], status, code)
        if code in _PASSING:
            return self.http.fault(f"{at} could not {verb} {uri} ({detail}). Try again later.")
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
        elif self._encryption and verb == "write" and refuses_feature(status, code):
            hint = " Check that the store supports MPIFLOW_S3_ENCRYPTION and has the key MPIFLOW_S3_KMS_KEY_ID."
        return Refused(f"{at} refused to {verb} {uri} ({detail}).{hint}", status, code, reason)


def _creates(method: str, query: Strings) -> bool:
    """Whether a request begins an object."""
    return (method == "PUT" and not query) or (method == "POST" and "uploads" in query)


def _may_demand_encryption(refusal: Refused) -> bool:
    """A denied KMS action, such as kms:GenerateDataKey, is no demand: another cipher would get around the key."""
    if refusal.status == 403:
        return refusal.code == "AccessDenied" and not re.search(r"kms:[A-Z]", refusal.reason)
    return refusal.status == 400 and "encrypt" in refusal.reason.lower() and not refusal.code.startswith("KMS")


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
