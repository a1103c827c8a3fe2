"""Stores and bucket policies that differ from MinIO's defaults. A proxy in front of MinIO adds each difference."""

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.staging.stage import stage
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish, published, unpublish
from support.fault_servers import Reply, like_ceph, refusing_conditions, s3_error
from support.folders import MIB, contents, noise, write
from support.minio import KMS_KEY

LARGE = {"weights": noise(9 * MIB)}
FILES = {f"n/{index}": b"%d" % index for index in range(20)} | LARGE
"""Enough to use every upload path: single writes, a batch, and parts."""

SSE, SSE_KEY = "x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id"
PROLOGUE = b'<?xml version="1.0" encoding="UTF-8"?>\n   '


@pytest.fixture
def uri(bucket):
    return f"s3://{bucket}/team/model"


@pytest.fixture
def round_trip(tmp_path, uri, dest):
    def publish_and_stage(files, credentials=None, **options):
        publish(write(tmp_path / "source", files), open_store(uri, credentials), **options)
        stage(uri, dest, credentials=credentials)
        assert contents(dest) == files

    return publish_and_stage


def call_of(request):
    if request.method == "POST":
        return "create" if "uploads" in request.query else "complete"
    if request.method == "PUT":
        return "part" if "partNumber" in request.query else "put"
    return "list" if "list-type" in request.query else request.method


def test_on_ceph_a_folder_is_published_replaced_and_removed(proxy, round_trip, uri, minio, bucket):
    proxy.fault = like_ceph
    round_trip(FILES)
    round_trip(FILES | {"n/1": b"other", "weights": noise(9 * MIB, seed=1)}, replace=True)
    unpublish(open_store(uri))
    assert minio.keys(bucket) == []


@pytest.mark.parametrize("may_list", [True, False])
def test_a_key_that_may_not_be_read_is_never_taken_for_a_missing_one(proxy, uri, may_list):
    store = open_store(uri)
    store.put("file", b"1")
    store.put("file2", b"2")
    proxy.fault = lambda request, answer: (
        answer(request) if may_list and call_of(request) == "list" else s3_error(403, "AccessDenied")
    )
    with pytest.raises(MpiflowError, match=r"may not read s3://.*/team/model/file "):
        store.read("file")
    assert not may_list or store.read("fil") is None


def test_a_store_that_takes_checksums_but_no_conditions_takes_large_files(proxy, round_trip):
    proxy.fault = refusing_conditions
    round_trip(LARGE)


@pytest.mark.parametrize(
    ("call", "body", "done"),
    [
        ("complete", PROLOGUE, False),
        ("complete", b"", False),
        ("complete", b"<CompleteMultipartUploadResult><ETag>1", False),
        ("complete", b"<CompleteMultipartUploadResult/>", False),
        ("complete", PROLOGUE + b"<Error><Code>InternalError</Code></Error>", False),
        ("complete", b"<CompleteMultipartUploadResult><ETag/></CompleteMultipartUploadResult>", False),
        ("complete", PROLOGUE, True),
        ("create", PROLOGUE, False),
        ("part", b"", False),
        ("put", b"", False),
        ("list", b"<ListBucketResult><Contents>", False),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_200_that_does_not_confirm_success_is_retried(proxy, round_trip, call, body, done):
    seen = set()

    def cut_once(request, answer):
        what = request.path, request.query.get("partNumber")
        if call_of(request) != call or what in seen:
            return answer(request)
        seen.add(what)
        if done:
            answer(request)
        return Reply(body=body)

    proxy.fault = cut_once
    round_trip(FILES if call == "put" else LARGE)
    assert seen


def test_an_upload_that_is_never_completed_is_never_published(proxy, round_trip, uri, monkeypatch):
    monkeypatch.setenv("MPIFLOW_RETRY_SECONDS", "0.1")
    proxy.fault = lambda request, answer: Reply(body=PROLOGUE) if call_of(request) == "complete" else answer(request)
    with pytest.raises(MpiflowError, match=r"incomplete answer for s3://.*/weights"):
        round_trip(LARGE)
    assert published(open_store(uri)) is None

    proxy.fault = None
    proxy.requests.clear()
    round_trip(LARGE)
    assert "part" not in map(call_of, proxy.requests)


def test_an_upload_that_the_store_has_dropped_starts_again(proxy, round_trip, minio, bucket):
    def drop_once(request, answer):
        if call_of(request) == "complete":
            proxy.fault = None
            key, upload = "team/model/weights", request.query["uploadId"]
            minio.client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload)
        return answer(request)

    proxy.fault = drop_once
    round_trip(LARGE)


def demanding(headers):
    """As AWS does under a policy that denies uploads without these headers."""

    def policy(request, answer):
        if call_of(request) not in ("put", "create"):
            return s3_error(400, "InvalidArgument") if SSE in request.headers else answer(request)
        return answer(request) if headers.items() <= request.headers.items() else s3_error(403, "AccessDenied")

    return policy


def encryption_in(minio, bucket):
    heads = (minio.client.head_object(Bucket=bucket, Key=key) for key in minio.keys(bucket))
    return {head.get("ServerSideEncryption") for head in heads}


def encrypt_by_default(minio, bucket):
    rule = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": KMS_KEY}}
    minio.client.put_bucket_encryption(Bucket=bucket, ServerSideEncryptionConfiguration={"Rules": [rule]})


@pytest.mark.parametrize(
    ("secret", "headers"),
    [
        ({"MPIFLOW_S3_ENCRYPTION": "AES256"}, {SSE: "AES256"}),
        ({}, {SSE: "aws:kms", SSE_KEY: KMS_KEY}),
    ],
    ids=["secret", "environment"],
)
def test_every_object_is_encrypted_as_set(proxy, round_trip, minio, bucket, monkeypatch, secret, headers):
    monkeypatch.setenv("MPIFLOW_S3_KMS_KEY_ID", KMS_KEY)
    proxy.fault = demanding(headers)
    round_trip(FILES, Credentials(secret))
    assert encryption_in(minio, bucket) == {headers[SSE]}
    assert all(SSE in request.headers for request in proxy.requests if call_of(request) in ("put", "create"))


@pytest.mark.parametrize("headers", [{SSE: "AES256"}, {SSE: "aws:kms"}, {SSE: "aws:kms", SSE_KEY: KMS_KEY}], ids=str)
def test_a_bucket_that_demands_encryption_needs_no_setting(proxy, round_trip, minio, bucket, headers):
    if SSE_KEY in headers:
        encrypt_by_default(minio, bucket)
    proxy.fault = demanding(headers)
    round_trip(FILES)
    assert encryption_in(minio, bucket) == {headers[SSE]}


def test_parts_ask_for_encryption_where_a_policy_demands_it_of_them(proxy, round_trip, minio, bucket):
    proxy.fault = lambda request, answer: (
        s3_error(403, "AccessDenied")
        if request.method in ("PUT", "POST") and SSE not in request.headers
        else answer(request)
    )
    round_trip(LARGE)
    assert encryption_in(minio, bucket) == {"AES256"}


def test_a_store_that_does_not_confirm_the_encryption_is_reported(proxy, uri, capsys):
    def silent(request, answer):
        reply = answer(request)
        reply.headers.pop(SSE)
        return reply

    store = open_store(uri, Credentials({"MPIFLOW_S3_ENCRYPTION": "AES256"}))
    store.put("a", b"1")
    assert capsys.readouterr().err == ""
    proxy.fault = silent
    store.put("a", b"1")
    assert "does not confirm the encryption" in capsys.readouterr().err


@pytest.mark.parametrize("key_is", ["set", "the bucket's", "denied"])
def test_a_kms_key_is_never_traded_for_other_encryption(proxy, round_trip, minio, bucket, monkeypatch, key_is):
    def only_aes(request, answer):
        if call_of(request) == "put" and request.headers.get(SSE) != "AES256":
            return s3_error(403, "AccessDenied", "no kms:GenerateDataKey" if key_is == "denied" else "Access Denied")
        return answer(request)

    if key_is == "set":
        monkeypatch.setenv("MPIFLOW_S3_KMS_KEY_ID", KMS_KEY)
    elif key_is == "the bucket's":
        encrypt_by_default(minio, bucket)
    proxy.fault = only_aes
    with pytest.raises(MpiflowError, match=r"Access denied.*MPIFLOW_S3_KMS_KEY_ID"):
        round_trip({"a": b"1"})
    assert minio.keys(bucket) == []


def test_a_requester_pays_only_after_agreeing_to(proxy, round_trip, uri, minio, bucket):
    proxy.fault = lambda request, answer: (
        answer(request) if request.headers.get("x-amz-request-payer") == "requester" else s3_error(403, "AccessDenied")
    )
    with pytest.raises(MpiflowError, match="MPIFLOW_S3_REQUESTER_PAYS=true"):
        round_trip(FILES)
    assert not any("x-amz-request-payer" in request.headers for request in proxy.requests)

    proxy.requests.clear()
    credentials = Credentials({"MPIFLOW_S3_REQUESTER_PAYS": "true"})
    round_trip(FILES, credentials)
    unpublish(open_store(uri, credentials))
    assert minio.keys(bucket) == []
    assert all("x-amz-request-payer" in request.headers for request in proxy.requests)


@pytest.mark.parametrize(
    "secret",
    [
        {"MPIFLOW_S3_ENCRYPTION": "yes"},
        {"MPIFLOW_S3_KMS_KEY_ID": "key", "MPIFLOW_S3_ENCRYPTION": "AES256"},
        {"MPIFLOW_S3_KMS_KEY_ID": "two\nlines"},
        {"MPIFLOW_S3_PROXIES": "http://proxy"},
        {"MPIFLOW_S3_READ_TIMEOUT": "-1"},
    ],
    ids=str,
)
def test_a_setting_that_makes_no_sense_is_named(s3_env, uri, secret):
    with pytest.raises(BadInput, match=next(iter(secret))):
        open_store(uri, Credentials(secret))
