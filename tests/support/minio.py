"""A real MinIO server for tests."""

import base64
import json
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
import urllib3

from support.needs import missing
from support.waiting import until

KMS_KEY = "test-key"
SETTING_PREFIXES = ("AWS_", "S3_", "MPIFLOW_S3_")
SETTINGS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT", "REGION", "ROLE_ARN", "MPIFLOW_MIRRORS")


@dataclass
class Minio:
    endpoint: str
    access_key: str = "mpiflow-test"
    secret_key: str = "mpiflow-test-secret"
    ca: Path | None = None

    @property
    def env(self):
        """What a client needs to reach this server, and nothing beyond it."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/nonexistent/config",
            "AWS_SHARED_CREDENTIALS_FILE": "/nonexistent/credentials",
        }

    @cached_property
    def client(self):
        return self.connect("s3")

    def connect(self, service):
        import boto3
        from botocore.config import Config

        session = boto3.Session(self.access_key, self.secret_key, region_name="us-east-1")
        config = Config(defaults_mode="legacy", max_pool_connections=32, proxies={})
        return session.client(service, endpoint_url=self.endpoint, verify=self.ca and str(self.ca), config=config)

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def allow_anyone(self, bucket):
        resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
        statement = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:*"], "Resource": resources}
        self.client.put_bucket_policy(
            Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        )

    def keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]


def minio_program():
    places = [os.environ.get("MPIFLOW_TEST_MINIO"), shutil.which("minio")]
    places += [Path.home() / ".cache" / cache / "bin/minio" for cache in ("mpiflow-minio", "mpiflow-cluster/env")]
    for place in places:
        if place and os.access(place, os.X_OK):
            return str(place)
    return missing("MinIO is not installed: put `minio` (conda-forge: minio-server) on PATH, or set MPIFLOW_TEST_MINIO")


def free_port(host="127.0.0.1"):
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]


@contextmanager
def running_minio(folder, host="127.0.0.1", certs=None):
    """With `certs` (a folder holding public.crt, private.key and ca.pem) it serves TLS."""
    folder = Path(folder)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    address = f"{host}:{free_port(host)}"
    server = Minio(f"{'https' if certs else 'http'}://{address}", ca=certs and certs / "ca.pem")
    env = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": server.access_key,
        "MINIO_ROOT_PASSWORD": server.secret_key,
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [minio_program(), "server", "--quiet", "--address", address, "--certs-dir", certs or folder / "certs"]
    with (folder / "minio.log").open("wb") as log:
        process = subprocess.Popen([*command, folder / "data"], env=env, stdout=log, stderr=log)
    http = urllib3.PoolManager(ca_certs=server.ca, retries=False, timeout=5)

    def ready():
        assert process.poll() is None, (folder / "minio.log").read_text()
        try:
            return http.request("GET", f"{server.endpoint}/minio/health/cluster").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    try:
        until(ready, "MinIO to start")
        yield server
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    with running_minio(folder) as server:
        yield server
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture
def s3_env(minio, monkeypatch):
    """Points this process and its children at the test server, whatever the developer's own settings are."""
    for name in [name for name in os.environ if name.startswith(SETTING_PREFIXES) or name in SETTINGS]:
        monkeypatch.delenv(name)
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    return minio.env
