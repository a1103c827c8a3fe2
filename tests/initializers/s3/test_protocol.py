"""Requests and responses that MinIO does not accept or send, but Amazon's S3 does."""

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.s3 import protocol
from mpiflow_initializers.s3.settings import Keys
from mpiflow_initializers.stores import open_store
from support.fault_servers import Reply, Server, s3_error

KEYS = Keys("access", "secret", "token")


@pytest.mark.parametrize("key", ["a", "/leading", "a//b", "a/../b", "./a", "a b+c", "100%41", "q?x=1&y#z", "é~*"])
@pytest.mark.parametrize(("operation", "parameter"), [("GetObject", "Key"), ("ListObjectsV2", "Prefix")])
def test_the_signature_is_the_one_that_botocores_own_signer_computes(operation, parameter, key):
    request = protocol.build(operation, **{parameter: key})
    target = (request.path or "/") + (f"?{request.query}" if request.query else "")
    headers = dict(protocol.signature(request, target, {"host": "bucket.example"}, KEYS, "eu-west-1"))
    authorization = headers.pop("authorization")

    reference = AWSRequest("GET", f"https://bucket.example{target}", headers)
    reference.context["timestamp"] = headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials(*KEYS), "s3", "eu-west-1")
    text = signer.string_to_sign(reference, signer.canonical_request(reference))
    assert authorization.endswith(f"Signature={signer.signature(text, reference)}")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b'\n<?xml version="1.0"?><Error><Code>SlowDown</Code><Message/></Error>', "SlowDown"),
        (b'<Error xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Code>SlowDown</Code></Error>', "SlowDown"),
        (b"<html><body><p>a</p><p>b</p></body></html>", None),
        (b"<Response><Error>Forbidden</Error></Response>", None),
        (b"Forbidden \xff", None),
        (b"", None),
    ],
)
def test_any_error_body_is_read(body, code):
    assert protocol.parse_error(body).get("Code") == code


@pytest.mark.parametrize(
    ("second", "message"), [(None, "cut the listing short"), (s3_error(403, "AccessDenied"), "Access denied")]
)
def test_a_listing_that_fails_after_its_first_page_is_an_error(s3_env, serve, monkeypatch, second, message):
    first = Reply(
        body=b"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>"
        b"<Contents><Key>a</Key></Contents></ListBucketResult>"
    )
    server = serve(Server(lambda request: second if second and "continuation-token" in request.query else first))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    with pytest.raises(MpiflowError, match=message):
        list(open_store("s3://bucket").list())
