"""A connection overrides the worker's environment, and none of its fields is silently ignored."""

import json
import socket
from urllib.parse import parse_qsl

import pytest

from airflow_tests.gated import Gated
from initializers.conftest import certs, serve  # noqa: F401
from mpiflow import MPIJob, Source
from mpiflow.airflow import MPIFlowHook
from mpiflow.errors import BadInput, MpiflowError
from support.fault_servers import Server, forwarding_to
from support.hub import Hub
from support.minio import KMS_KEY
from support.waiting import until

ROLE = "arn:minio:iam:::role/training"


@pytest.fixture
def store(minio, s3_env, serve):  # noqa: F811
    return serve(Server(forwarding_to(minio.endpoint)))


@pytest.fixture(autouse=True)
def worker(s3_env, monkeypatch, tmp_path):
    """A worker with an identity, an endpoint and a region of its own, none of which works."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{held.getsockname()[1]}"
        (tmp_path / "identity").write_text("token")
        for name, value in {
            "AWS_ACCESS_KEY_ID": "worker",
            "AWS_SESSION_TOKEN": "worker",
            "AWS_ROLE_ARN": "arn:aws:iam::1:role/worker",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "identity"),
            "ROLE_ARN": "arn:aws:iam::1:role/worker",
            "AWS_ENDPOINT_URL": closed,
            "AWS_ENDPOINT_URL_S3": closed,
            "AWS_REGION": "worker-1",
            "HF_ENDPOINT": closed,
            "MPIFLOW_HOME": str(tmp_path / "home"),
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        yield closed


@pytest.fixture
def client(monkeypatch):
    def connect(**fields):
        monkeypatch.setenv("AIRFLOW_CONN_DATA", json.dumps({"conn_type": "aws", **fields}))
        return MPIFlowHook("local", aws_conn_id="data").get_conn()

    return connect


@pytest.fixture
def data(minio, bucket):
    minio.client.put_object(Bucket=bucket, Key="data/a", Body=b"1")
    return f"s3://{bucket}/data/"


@pytest.fixture
def keys(minio):
    return {"login": minio.access_key, "password": minio.secret_key}


@pytest.mark.parametrize("identity", ["keys", "profile", "unsigned"])
def test_identity_endpoint_and_region_are_the_connections(
    client, store, data, keys, minio, bucket, tmp_path, monkeypatch, identity
):
    profile = f"aws_access_key_id = {minio.access_key}\naws_secret_access_key = {minio.secret_key}"
    (tmp_path / "config").write_text(f"[profile training]\n{profile}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    minio.allow_anyone(bucket)
    extra = {"profile": {"profile_name": "training"}, "unsigned": {"config_kwargs": {"signature_version": "unsigned"}}}
    extra = extra.get(identity, {}) | {"endpoint_url": store.url, "region_name": "eu-north-1"}

    client(**(keys if identity == "keys" else {}), extra=extra).stage(data)

    signatures = [request.headers.get("authorization", "unsigned") for request in store.requests]
    expected = ["unsigned"] if identity == "unsigned" else [f"={minio.access_key}/", "/eu-north-1/"]
    assert signatures
    assert all(part in signature for signature in signatures for part in expected)


def tokens(requests):
    return {request.headers.get("x-amz-security-token") for request in requests}


@pytest.fixture
def sts(minio, serve):  # noqa: F811
    return serve(Server(forwarding_to(minio.endpoint)))


@pytest.fixture
def role(store, sts):
    def extra(**options):
        endpoints = {"endpoint_url": store.url, "service_config": {"sts": {"endpoint_url": sts.url}}}
        return {"role_arn": ROLE, "assume_role_kwargs": options, **endpoints}

    return extra


@pytest.mark.oldest_airflow
@pytest.mark.parametrize("keys_of", ["connection", "worker"])
def test_the_role_is_assumed_once_with_its_options(client, store, sts, role, data, keys, minio, monkeypatch, keys_of):
    if keys_of == "worker":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.access_key)
        monkeypatch.delenv("AWS_SESSION_TOKEN")

    client(**(keys if keys_of == "connection" else {}), extra=role(ExternalId="team-a")).stage(data)

    [asked] = (dict(parse_qsl(request.body.decode())) for request in sts.requests)
    assert (asked["RoleArn"], asked["ExternalId"]) == (ROLE, "team-a")
    [token] = tokens(store.requests)
    assert token


def test_a_role_that_is_about_to_run_out_is_assumed_again_within_a_transfer(client, store, role, data, keys):
    client(**keys, extra=role(DurationSeconds=900)).stage(data)  # Within the time in which botocore renews.
    assert None not in tokens(store.requests)
    assert len(tokens(store.requests)) > 1


def test_a_run_outlasts_the_keys_that_it_started_with_and_keeps_none(client, store, role, data, keys, bucket, tmp_path):
    gate = Gated(tmp_path)
    gate.edit(dataset=data, checkpoints=f"s3://{bucket}/out")
    run = client(**keys, extra=role(DurationSeconds=900)).submit(gate.job)
    until(lambda: gate.alive, "the rank to start")
    early = tokens(store.requests)
    gate.open()
    run.wait()

    assert store.requests[-1].headers["x-amz-security-token"] not in early
    shown = run.record().to_json() + run.report_html() + "".join(line.text for line in run.logs())
    assert not [secret for secret in (keys["password"], *tokens(store.requests)) if secret in shown]


def test_a_role_that_cannot_be_assumed_is_an_error_and_nothing_is_read_unsigned(
    client, store, role, data, keys, minio, bucket, monkeypatch
):
    minio.allow_anyone(bucket)
    with pytest.raises(MpiflowError, match=r"Cannot get S3 credentials.*AssumeRole"):
        client(login=keys["login"], password="wrong", extra=role()).stage(data)

    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ROLE_ARN", "WEB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(f"AWS_{name}")
    with pytest.raises(BadInput, match=f"no credentials with which to assume {ROLE}"):
        client(extra=role()).stage(data)
    assert store.requests == []


def test_a_sources_own_secret_is_used_without_the_connections_role(client, store, sts, role, data, minio, tmp_path):
    (secret := tmp_path / "home/secrets/own").mkdir(parents=True)
    (secret / "AWS_ACCESS_KEY_ID").write_text(minio.access_key)
    (secret / "AWS_SECRET_ACCESS_KEY").write_text(minio.secret_key)

    client(login="other", password="other", extra=role()).stage(Source(uri=data, secret="own"))

    assert (sts.requests, tokens(store.requests)) == ([], {None})


def test_verify_decides_which_certificate_is_trusted(client, data, keys, minio, serve, certs):  # noqa: F811
    extra = {"endpoint_url": serve(Server(forwarding_to(minio.endpoint), certs)).url}
    with pytest.raises(MpiflowError, match="is not trusted"):
        client(**keys, extra=extra).stage(data)
    for verify in (False, str(certs / "ca.pem")):
        client(**keys, extra=extra | {"verify": verify}).stage(data)


def test_the_proxy_and_the_addressing_style_are_the_connections(client, store, data, keys, worker, monkeypatch):
    monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "virtual")
    config = {"proxies": {"http": store.url}, "s3": {"addressing_style": "path"}, "read_timeout": 30}
    client(**keys, extra={"endpoint_url": worker, "config_kwargs": config}).stage(data)
    assert store.requests[0].target.startswith(f"{worker}/test-")


def test_encryption_and_requester_pays_reach_the_store(client, store, keys, bucket, tmp_path):
    s3 = {"extra_args": {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": KMS_KEY}, "requester_pays": True}
    job = MPIJob(name="sealed", command='echo 1 > "$MPIFLOW_OUTPUT/weights"', checkpoints={"to": f"s3://{bucket}/out"})
    client(**keys, extra={"endpoint_url": store.url, "service_config": {"s3": s3}}).submit(job).wait()

    writes = [request.headers for request in store.requests if request.method == "PUT"]
    assert {headers.get("x-amz-server-side-encryption-aws-kms-key-id") for headers in writes} == {KMS_KEY}
    assert {request.headers.get("x-amz-request-payer") for request in store.requests} == {"requester"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"login": "only-a-key"}, "only part of its credentials"),
        ({"extra": {"config_kwargs": {"use_fips_endpoint": True}}}, "config_kwargs.use_fips_endpoint"),
        ({"extra": {"config_kwargs": {"signature_version": "s3"}}}, "config_kwargs.signature_version"),
        ({"extra": {"role_arn": ROLE, "assume_role_method": "assume_role_with_saml"}}, "assume_role_method"),
        ({"extra": {"role_arn": ROLE, "assume_role_kwargs": "hunter2"}}, "assume_role_kwargs is not a JSON object"),
        ({"extra": {"aws_iam_role": "training"}}, "aws_iam_role"),
        ({"extra": {"config_kwargs": "fast"}}, "config_kwargs is not a JSON object"),
        ({"extra": {"service_config": {"s3": {"extra_args": {"SSECustomerKey": "hunter2"}}}}}, "SSECustomerKey"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, fields, message):
    with pytest.raises(BadInput, match=message) as raised:
        client(**fields)
    assert "hunter2" not in str(raised.value)


def test_fields_that_have_no_effect_are_named(client, caplog):
    client(extra={"config_kwargs": {"retries": {"mode": "standard"}}, "region": "eu-north-1"})
    assert "connection data: config_kwargs.retries, region" in caplog.text


@pytest.mark.oldest_airflow
def test_the_workers_token_does_not_go_to_the_connections_hub(serve, monkeypatch):  # noqa: F811
    hub = serve(Hub())
    hub.commit({"a": b"1"})
    monkeypatch.setenv("HF_TOKEN", "hf_worker")
    monkeypatch.setenv("AIRFLOW_CONN_HUB", json.dumps({"conn_type": "http", "host": hub.url}))
    MPIFlowHook("local", hub_conn_id="hub").get_conn().stage("hf://org/name")
    assert {request.headers.get("authorization") for request in hub.requests} == {None}
