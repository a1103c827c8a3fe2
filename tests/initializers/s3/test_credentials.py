"""Credentials, endpoints, CAs and proxies, and the message for each wrong setting."""

import json
import socket
import sys

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.staging.stage import stage
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish
from support.fault_servers import Reply, Server, file_reply, forwarding_to, s3_error
from support.folders import contents, write
from support.hub import Hub
from support.minio import running_minio

FILES = {"a": b"1"}


@pytest.fixture
def no_keys(s3_env, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    "names",
    [
        ("AWS_S3_ENDPOINT", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"),
        ("ENDPOINT", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION"),
    ],
    ids=["openshift-ai", "trainer"],
)
def test_a_secret_outranks_the_environment(put, minio, dest, tmp_path, monkeypatch, closed_port, names):
    values = minio.endpoint + "/", minio.access_key, minio.secret_key, "auto" if "REGION" in names else ""
    secret = write(
        tmp_path / "secret", {name: f"{value}\n".encode() for name, value in zip(names, values, strict=True)}
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_port)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    stage(put(FILES), dest, credentials=Credentials.from_secret(secret))
    assert contents(dest) == FILES


def test_a_public_bucket_needs_no_keys_and_a_private_one_says_so(put, minio, bucket, dest, no_keys):
    with pytest.raises(MpiflowError, match=r"Access denied.*No credentials are set"):
        stage(put(FILES), dest)
    minio.allow_anyone(bucket)
    stage(put(FILES), dest)
    assert contents(dest) == FILES


def test_expiring_credentials_of_a_profile_are_renewed_during_a_transfer(
    put, proxy, minio, dest, tmp_path, no_keys, monkeypatch
):
    """Each set is about to expire, so botocore's chain must ask the program again for each request."""
    sts = minio.connect("sts")
    issued = [sts.assume_role(RoleArn="arn:x:y:z:::role/any", RoleSessionName="test")["Credentials"] for _ in range(3)]
    for index, keys in enumerate(issued):
        document = keys | {"Version": 1, "Expiration": "SOON"}
        write(tmp_path / "issued", {str(index): json.dumps(document).encode()})
    program = """import datetime as d, pathlib, sys
queue = sorted(pathlib.Path(sys.argv[1]).iterdir())
print(queue[0].read_text().replace("SOON", (d.datetime.now(d.UTC) + d.timedelta(minutes=5)).isoformat()))
queue[1:] and queue[0].unlink()"""
    config = f"[default]\ncredential_process = {sys.executable} {tmp_path}/issue.py {tmp_path}/issued\n"
    write(tmp_path, {"issue.py": program.encode(), "config": config.encode()})
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    stage(put(FILES), dest)
    assert contents(dest) == FILES
    assert len({request.headers["x-amz-security-token"] for request in proxy.requests}) > 1


def test_trainers_role_is_assumed(put, proxy, minio, dest, monkeypatch):
    monkeypatch.setenv("ROLE_ARN", "arn:minio:iam:::role/any")
    stage(put(FILES), dest)
    assert minio.access_key not in proxy.requests[-1].headers["authorization"]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("AWS_ACCESS_KEY_ID", "wrong-value", "does not know the access key"),
        ("AWS_SECRET_ACCESS_KEY", "wrong-value", "the secret key is wrong"),
        ("AWS_SECRET_ACCESS_KEY", "", "AWS_SECRET_ACCESS_KEY is not"),
        ("AWS_ENDPOINT_URL", "{closed}", "^Cannot reach http://127.0.0.1.*NetworkPolicy"),
        ("AWS_ENDPOINT_URL", "{tls}", "does not speak TLS"),
        ("AWS_ENDPOINT_URL", "{console}", "does not answer as S3 does"),
    ],
)
def test_each_wrong_setting_has_its_message(put, minio, dest, monkeypatch, serve, closed_port, setting, value, message):
    console = serve(Server(lambda _: Reply(body=b"<!doctype html><title>Console</title>")))
    places = {"closed": closed_port, "tls": minio.endpoint.replace("http", "https"), "console": console.url}
    monkeypatch.setenv(setting, value.format(**places))
    monkeypatch.setenv("MPIFLOW_RETRY_SECONDS", "0.1")
    with pytest.raises(MpiflowError, match=message) as caught:
        stage(put(FILES).rstrip("/"), dest)
    assert "wrong-value" not in str(caught.value)


def test_a_missing_bucket_is_named(s3_env, dest):
    with pytest.raises(MpiflowError, match="bucket 'no-such-bucket' does not exist"):
        stage("s3://no-such-bucket/data", dest)


def test_a_store_that_keeps_failing_is_given_up_on(put, proxy, dest, monkeypatch):
    monkeypatch.setenv("MPIFLOW_RETRY_SECONDS", "0.1")
    proxy.fault = lambda *_: s3_error(503, "SlowDown")
    with pytest.raises(MpiflowError, match=r"HTTP 503.*Tried \d+ times"):
        stage(put(FILES), dest)


def test_a_bucket_is_followed_to_its_region(put, proxy, dest):
    def elsewhere(request, answer):
        if "/eu-west-1/" in request.headers["authorization"]:
            return answer(request)
        return Reply(301, headers={"x-amz-bucket-region": "eu-west-1"})

    proxy.fault = elsewhere
    stage(put(FILES), dest)
    assert contents(dest) == FILES


def test_one_setting_gives_a_private_ca_to_every_client(certs, serve, s3_env, tmp_path, monkeypatch):
    files = {str(index): b"%d" % index for index in range(20)}
    hub, site = serve(Hub(certs)), serve(Server(lambda request: file_reply(request, b"1"), certs))
    hub.commit(FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    with running_minio(tmp_path / "minio", certs=certs) as secure:
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.endpoint)
        prefix = f"s3://{secure.new_bucket()}/data"
        sources = {prefix: files, "hf://org/name": FILES, f"{site.url}/a": FILES}
        for uri in sources:
            with pytest.raises(MpiflowError, match=r"is not trusted.*MPIFLOW_CA_BUNDLE"):
                stage(uri, tmp_path / "dest")

        monkeypatch.setenv("MPIFLOW_CA_BUNDLE", str(certs / "ca.pem"))
        publish(write(tmp_path / "source", files), open_store(prefix))
        for uri, expected in sources.items():
            stage(uri, tmp_path / "dest")
            assert contents(tmp_path / "dest") == expected


@pytest.mark.parametrize(("no_proxy", "proxied"), [("", True), ("127.0.0.1", False), ("10.0.0.0/8,127.0.0.0/8", False)])
def test_proxy_variables_are_obeyed(put, minio, serve, dest, monkeypatch, no_proxy, proxied):
    files = {str(index): b"%d" % index for index in range(20)}
    uri, gateway = put(files), serve(Server(forwarding_to(minio.endpoint)))
    monkeypatch.setenv("http_proxy", gateway.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("no_proxy", no_proxy)
    stage(uri, dest)
    assert contents(dest) == files
    assert [request.headers["proxy-authorization"] for request in gateway.requests] == [
        "Basic bWU6cEBzcw=="
    ] * 21 * proxied


def test_a_secret_whose_keys_have_unknown_names_is_told_so(put, dest, no_keys):
    with pytest.raises(MpiflowError, match="The secret has no AWS_ACCESS_KEY_ID, only accesskey") as raised:
        stage(put(FILES), dest, credentials=Credentials({"accesskey": "hunter2"}))

    assert "hunter2" not in str(raised.value)
