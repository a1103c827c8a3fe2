"""Disconnected sites."""

import json
import shutil

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.mirrors.seed import MirrorWriter
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.stage import stage
from support.fault_servers import Reply, Server, file_reply, flipped
from support.folders import MIB, contents, mpiflow, noise, write
from support.hub import Hub

FILES = {"config.json": b"{}", "model.bin": noise(MIB), "onnx/a.txt": b"a"}
EXAMPLE = """offline: true  # never contact an origin
mirrors:
  - {prefix: "hf://", to: ["https://hub.corp.example", "s3://mirror/hf"]}
"""


def rules(*to, prefix="hf://", **settings):
    return Mirrors.from_text(json.dumps({"offline": True, "mirrors": [{"prefix": prefix, "to": to}]} | settings))


def mirror(source, to, include=()):
    (copy,) = MirrorWriter(str(to), Credentials(), Credentials()).copy([str(source)], Globs(include))
    return copy


@pytest.fixture
def internal(serve):
    server = serve(Hub())
    server.commit(FILES)
    return server


def test_a_repository_crosses_the_gap_and_keeps_its_uri_and_digest(hub, s3_env, bucket, tmp_path, dest):
    commit = hub.commit(FILES)
    origin = stage("hf://org/name", tmp_path / "direct")
    copied = mpiflow("mirror", "hf://org/name", "--to", tmp_path / "out", "-o", "json")
    assert json.loads(copied.stdout)[0]["digest"] == origin.digest
    shutil.move(tmp_path / "out", tmp_path / "carried")
    hub.requests.clear()
    mirror(tmp_path / "carried", f"s3://{bucket}/hf")

    for index, to in enumerate((str(tmp_path / "carried"), f"s3://{bucket}/hf")):
        for uri in ("hf://org/name", f"hf://org/name@{commit}", f"hf://org/name@{commit[:8]}"):
            staged = stage(uri, dest / str(index), mirrors=rules(to))
            assert (staged.digest, staged.source) == (origin.digest, origin.source)
        stage("hf://org/name/onnx", dest / str(index), mirrors=rules(to))
        assert contents(dest / str(index)) == {"a.txt": b"a"}
    assert hub.requests == []


def test_a_partial_copy_is_never_taken_for_the_whole_and_can_be_completed(hub, s3_env, bucket, dest):
    hub.commit(FILES)
    to = f"s3://{bucket}/hf"
    copy = mirror("hf://org/name", to, include=["*.json"])
    assert stage("hf://org/name", dest, include=["*.json"], mirrors=rules(to)).digest == copy.digest
    with pytest.raises(MpiflowError, match=r"model\.bin was left out"):
        stage("hf://org/name", dest, mirrors=rules(to))

    mirror("hf://org/name/onnx", to)
    mirror("hf://org/name/model.bin", to)
    stage("hf://org/name", dest, mirrors=rules(to))
    assert contents(dest) == FILES
    assert mirror("hf://org/name", to).bytes_transferred == 0


def test_an_s3_prefix_resolves_from_its_mirror_once_the_origin_is_gone(put, minio, bucket, tmp_path, dest):
    uri = put(FILES)
    digest = stage(uri, tmp_path / "direct").digest
    copy = mirror(uri, f"s3://{minio.new_bucket()}")
    for name in FILES:
        minio.client.delete_object(Bucket=bucket, Key=f"data/{name}")
    mirrors = rules(copy.to, prefix=copy.prefix)

    assert stage(uri, dest, mirrors=mirrors).digest == digest
    stage(f"{uri}onnx/a.txt", dest, mirrors=mirrors)
    assert contents(dest) == {"a.txt": b"a"}
    with pytest.raises(MpiflowError, match="only parts of"):
        stage(f"s3://{bucket}", dest, mirrors=mirrors)


def test_a_bucket_that_another_tool_filled_serves_as_a_mirror(put, dest):
    mirrors = rules(put(FILES, prefix="public-data/set/").removesuffix("set/"), prefix="s3://public-data")
    assert stage("s3://public-data/set", dest, mirrors=mirrors).source == "s3://public-data/set"
    assert contents(dest) == FILES
    assert stage(put({"own": b"1"}), dest, mirrors=mirrors).files == 1


def test_a_url_resolves_from_a_folder(serve, tmp_path, dest):
    site = serve(Server(lambda request: file_reply(request, b"1")))
    copy = mirror(f"{site.url}/sets/a.csv", tmp_path / "mirror")
    site.requests.clear()
    assert stage(f"{site.url}/sets/a.csv", dest, mirrors=rules(copy.to, prefix=copy.prefix)).digest == copy.digest
    assert (contents(dest), site.requests) == ({"a.csv": b"1"}, [])


def test_mirrors_are_tried_in_order_and_each_failure_is_reported(hub, internal, tmp_path, dest, capsys):
    def damage(request, answer):
        reply = answer(request)
        reply.body = flipped(reply.body) if request.path.endswith(".bin") else reply.body
        return reply

    hub.commit(FILES)
    internal.fault, places = damage, (str(tmp_path / "empty"), internal.url)
    with pytest.raises(MpiflowError) as caught:
        stage("hf://org/name", dest, mirrors=rules(*places))
    _, first, second, last = str(caught.value).splitlines()
    assert f"{places[0]}: It has no copy" in first
    assert f"{places[1]}: model.bin does not match" in second
    assert "origin was not asked" in last
    assert hub.requests == []

    stage("hf://org/name", dest, mirrors=rules(*places, offline=False))
    assert contents(dest) == FILES
    assert f"The mirror {internal.url} failed" in capsys.readouterr().err


def test_a_stale_mirror_is_passed_over_for_one_with_the_pinned_digest(hub, internal, dest, tmp_path):
    hub.commit(FILES | {"config.json": b"[]"})
    digest = stage("hf://org/name", tmp_path / "direct").digest
    assert stage("hf://org/name", dest, digest=digest, mirrors=rules(internal.url, offline=False)).digest == digest


def test_offline_follows_neither_paging_links_nor_redirects_to_the_origin(hub, internal, serve, dest):
    internal.links_to = hub.url
    stage("hf://org/name", dest / "paged", mirrors=rules(internal.url))
    assert contents(dest / "paged") == FILES

    blobs = serve(Server(internal.answer))
    for target in (hub, blobs):
        internal.fault = lambda request, _, target=target: Reply(302, headers={"location": target.url + request.target})
        with pytest.raises(MpiflowError, match="`offline: true` forbids"):
            stage("hf://org/name", dest / "redirected", mirrors=rules(internal.url))
    with pytest.raises(MpiflowError, match="No mirror is set"):
        stage("hf://org/name", dest / "unruled", mirrors=rules(internal.url, prefix="hf://or"))
    assert hub.requests == blobs.requests == []

    stage("hf://org/name", dest / "allowed", mirrors=rules(internal.url, allow_hosts=[blobs.url]))
    assert contents(dest / "allowed") == FILES


def test_a_secrets_binary_key_is_an_error_only_if_it_is_read(hub, internal, tmp_path, dest):
    keys = {"keystore.p12": b"\x30\x82\xff", "GOOD": "\ufeffgood\n".encode(), "BAD": b"hunter\xe9"}
    credentials = Credentials.from_secret(write(tmp_path / "corp", keys))

    stage("hf://org/name", dest, credentials=credentials, mirrors=rules({"url": internal.url, "token_env": "GOOD"}))
    assert {request.headers["authorization"] for request in internal.requests} == {"Bearer good"}
    with pytest.raises(MpiflowError, match="The key BAD of the secret 'corp' is not UTF-8") as caught:
        stage("hf://org/name", dest, credentials=credentials, mirrors=rules({"url": internal.url, "token_env": "BAD"}))
    assert "hunter" not in str(caught.value)


def test_a_mirror_gets_its_own_token_and_never_the_origins(hub, internal, dest, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "for-the-origin")
    monkeypatch.setenv("CORP_TOKEN", "for-the-mirror")
    stage("hf://org/name", dest, mirrors=rules(internal.url))
    assert {request.headers.get("authorization") for request in internal.requests} == {None}
    stage("hf://org/name", dest, mirrors=rules({"url": internal.url, "token_env": "CORP_TOKEN"}))
    assert internal.requests[-1].headers["authorization"] == "Bearer for-the-mirror"


@pytest.mark.parametrize(
    "data",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        f"---\n{EXAMPLE}---\n".replace("true", '"Yes"').replace("  - ", "\t- ").encode(),
        EXAMPLE.replace("s3://mirror/hf", "s3a://mirror/hf/").encode(),
    ],
)
def test_a_mirrors_file_is_read_as_people_save_it(tmp_path, data):
    (tmp_path / "mirrors.yaml").write_bytes(data)
    assert Mirrors.from_file(tmp_path / "mirrors.yaml") == Mirrors.from_text(EXAMPLE)


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("utf-16", "line 1: not UTF-8"), ("cp1252", "line 4: not UTF-8"), ("utf-16-le", "zero bytes")],
)
def test_a_mirrors_file_in_another_encoding_is_refused(tmp_path, encoding, cause):
    (tmp_path / "mirrors.yaml").write_bytes((EXAMPLE + ("# café" if encoding == "cp1252" else "")).encode(encoding))
    with pytest.raises(BadInput, match=f"{cause}.*Save the file as UTF-8"):
        Mirrors.from_file(tmp_path / "mirrors.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXAMPLE.replace("offline", "ofline"), "line 1: unknown key `ofline`. Did you mean `offline`"),
        (EXAMPLE.replace("true", ""), "line 1: expected one value"),
        (EXAMPLE + "offline: false\n", "line 4: `offline` is given twice"),
        (EXAMPLE.replace("hf://", "hf"), "line 3: a prefix starts with"),
        (EXAMPLE.replace("https://", "https://me:pw@"), "line 3: a mirror's address holds no login"),
        (EXAMPLE.replace("]}", ""), "not YAML"),
    ],
)
def test_a_typo_in_a_mirrors_file_is_named_and_never_means_online(text, message):
    with pytest.raises(BadInput, match=message):
        Mirrors.from_text(text)


def test_the_command_line_prints_the_mirrors_file_that_finds_its_copy(hub, tmp_path, dest, monkeypatch):
    hub.commit(FILES)
    printed = mpiflow("mirror", "hf://org/name", "--to", tmp_path / "mirror", "--exclude", "onnx").stdout
    digest = printed.split("digest: ")[1].split()[0]
    (tmp_path / "mirrors.yaml").write_text("offline: true\n" + printed.partition("mirrors file:")[2])
    hub.requests.clear()

    done = mpiflow(
        "stage", "hf://org/name", dest, "--mirrors", tmp_path / "mirrors.yaml", "--exclude=onnx", "--digest", digest
    )
    assert done.returncode == 0, done.stderr
    monkeypatch.setenv("MPIFLOW_MIRRORS", str(tmp_path / "mirrors.yaml"))
    assert stage("hf://org/name", tmp_path / "again", exclude=["onnx"]).digest == digest
    assert (set(contents(dest)), hub.requests) == ({"config.json", "model.bin"}, [])


def test_a_folder_that_was_damaged_on_its_way_across_the_gap_is_not_loaded(hub, tmp_path):
    commit = hub.commit(FILES)
    mirror("hf://org/name", tmp_path / "carried")
    (tmp_path / "carried/org/name" / commit / "model.bin").write_bytes(flipped(FILES["model.bin"]))
    with pytest.raises(MpiflowError, match=r"model\.bin: content differs"):
        mirror(tmp_path / "carried", tmp_path / "inside")
    assert contents(tmp_path / "inside") == {}


def test_an_empty_mirrors_file_does_not_mean_online():
    with pytest.raises(BadInput, match="is empty"):
        Mirrors.from_text("# to be filled in\n")
