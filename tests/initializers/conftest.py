import datetime
import ipaddress
import os

import pytest

from support.fault_servers import Server, forwarding_to
from support.hub import Hub


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """The developer's tokens and mirrors stay out, and no proxy is asked for loopback."""
    for name in [name for name in os.environ if name.startswith("MPIFLOW_") and not name.startswith("MPIFLOW_TEST")]:
        monkeypatch.delenv(name)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MPIFLOW_HOME", str(tmp_path / "home"))


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "dest"


@pytest.fixture
def serve():
    """Closes, after the test, the servers that it is given."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.close()


@pytest.fixture
def put(minio, bucket, s3_env):
    def put_objects(files, prefix="data/", **options):
        for name, data in files.items():
            minio.client.put_object(Bucket=bucket, Key=prefix + name, Body=data, **options)
        return f"s3://{bucket}/{prefix}"

    return put_objects


@pytest.fixture
def proxy(minio, s3_env, serve, monkeypatch):
    """Stands between mpiflow and MinIO."""
    server = serve(Server(forwarding_to(minio.endpoint)))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server


@pytest.fixture
def hub(serve, monkeypatch):
    """The origin of hf:// URIs."""
    server = serve(Hub())
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    return server


@pytest.fixture(scope="session")
def certs(tmp_path_factory):
    """A private CA, and its certificate for 127.0.0.1."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    folder, now = tmp_path_factory.mktemp("certs"), datetime.datetime.now(datetime.UTC)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def issue(file, name, subject_key, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("Test CA", name))
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, subject_key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        (folder / file).write_bytes(builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))

    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    issue("ca.pem", "Test CA", ca_key, x509.BasicConstraints(True, None), signs_certificates)
    issue("public.crt", "server", key, x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "private.key").write_bytes(key.private_bytes(*form))
    return folder
