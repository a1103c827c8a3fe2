"""awscrt's S3 client as a peer. Usage: awscrt_client.py SOURCE DESTINATION"""

import base64
import hashlib
import io
import os
import threading
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

from awscrt import auth, http, s3
from common import REQUESTS, UPLOAD_PART, Sink, is_present, run, sha256_of

HOST, REGION = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc, os.environ["AWS_DEFAULT_REGION"]
KEYS = auth.AwsCredentialsProvider.new_static(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
CRC = s3.S3ChecksumConfig(s3.S3ChecksumAlgorithm.CRC64NVME, s3.S3ChecksumLocation.HEADER)

client = s3.S3Client(
    region=REGION,
    tls_mode=s3.S3RequestTlsMode.DISABLED,
    signing_config=s3.create_default_s3_signing_config(region=REGION, credential_provider=KEYS),
    part_size=UPLOAD_PART,
    memory_limit=256 * 1024 * 1024,
    max_active_connections_override=REQUESTS,
)
slots = threading.Semaphore(2 * REQUESTS)


def start(operation, method, path, headers=(), body=None, split=False, **options):
    """Gives a function that waits for the response's headers and body. With `split`, the client sends parts."""
    received, chunks = {}, []
    split_type = s3.S3RequestType.GET_OBJECT if method == "GET" else s3.S3RequestType.PUT_OBJECT
    options.setdefault("on_body", lambda chunk, **_: chunks.append(chunk))
    slots.acquire()
    future = client.make_request(
        type=split_type if split else s3.S3RequestType.DEFAULT,
        operation_name=operation,
        request=http.HttpRequest(method, path, http.HttpHeaders([("Host", HOST), *headers]), body),
        on_headers=lambda headers, **_: received.update((name.lower(), value) for name, value in headers),
        on_done=lambda **_: slots.release(),
        **options,
    ).finished_future
    return lambda: future.result() or (received, b"".join(chunks))


def objects(bucket, prefix):
    query = {"list-type": "2", "prefix": prefix}
    while True:
        page = ElementTree.fromstring(start("ListObjectsV2", "GET", f"/{bucket}?{urlencode(query)}")()[1])
        for item in page.iterfind("{*}Contents"):
            yield item.findtext("{*}Key"), int(item.findtext("{*}Size")), item.findtext("{*}ETag")
        if not (token := page.findtext("{*}NextContinuationToken")):
            return
        query["continuation-token"] = token


def download(bucket, prefix, folder):
    """The client checks no CRC of an object that it reads in ranges, so that is done here."""

    def fetch(key, size, etag):
        sink, path = Sink(folder / key.removeprefix(prefix)), f"/{bucket}/{quote(key)}"
        headers, split = [("If-Match", etag), ("x-amz-checksum-mode", "ENABLED")], size > UPLOAD_PART
        get = start("GetObject", "GET", path, headers, split=split, on_body=lambda chunk, **_: sink.write(chunk))
        head = start("HeadObject", "HEAD", path, headers) if split else get

        def finish():
            get()
            assert not size or base64.b64decode(head()[0]["x-amz-checksum-crc32"].partition("-")[0]) == sink.crc()
            sink.close()

        return finish

    pending = []
    for key, size, etag in list(objects(bucket, prefix)):
        if not is_present(folder / key.removeprefix(prefix), size):
            pending.append(fetch(key, size, etag))
        if len(pending) > 4 * REQUESTS:
            pending.pop(0)()
    for finish in pending:
        finish()


def upload(bucket, prefix, files):
    for key, _, _ in objects(bucket, prefix):
        del files[key]
    pending, large = [], []
    for key, path in files.items():
        size, target = path.stat().st_size, f"/{bucket}/{quote(key)}"
        headers = [("Content-Length", str(size)), ("If-None-Match", "*")]
        if size > UPLOAD_PART:
            large.append(path)
            options = {"split": True, "send_filepath": str(path)}
        else:
            hashlib.sha256(data := path.read_bytes())
            options = {"body": io.BytesIO(data)}
        pending.append(start("PutObject", "PUT", target, headers, checksum_config=CRC, **options))
    for path in large:
        sha256_of(path)
    for finish in pending:
        finish()


if __name__ == "__main__":
    run(download, upload)
