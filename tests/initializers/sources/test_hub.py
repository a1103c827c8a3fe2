"""The Hub and plain URLs. Faults come from a small Hub on loopback."""

import base64
import hashlib
import itertools
import json
import time

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import Corrupt, MpiflowError
from mpiflow_initializers.locations import parse
from mpiflow_initializers.staging.stage import stage
from support.fault_servers import Reply, Server, file_reply, flipped
from support.folders import MIB, checked, contents, mpiflow, noise, write
from support.hub import Hub
from support.needs import missing

FILES = {"config.json": b"{}", "model.bin": noise(MIB), "onnx/a b.txt": b"a", "onnx/b.txt": b"b", "onnx2/c": b"c"}


def test_a_real_model_arrives_as_the_hubs_own_client_has_it(dest, tmp_path):
    import huggingface_hub

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        theirs = huggingface_hub.hf_hub_download(repository, "config.json", cache_dir=tmp_path / "cache", token=False)
    except Exception as error:
        missing(f"The Hugging Face Hub is out of reach: {type(error).__name__}")

    done = mpiflow("stage", f"hf://{repository}", dest, "--include=/*.json", "--include=/*.safetensors", "-o", "json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["source"] == f"hf://{repository}@{theirs.split('/')[-2]}"
    with open(theirs, "rb") as config:
        assert (dest / "config.json").read_bytes() == config.read()
    assert checked(dest).items() >= {("config.json", "git-blob"), ("model.safetensors", "lfs-sha256")}


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("hf://org/name/", "hf://org/name@main"),
        ("hf://gpt2@v1/onnx", "hf://gpt2@v1/onnx"),
        ("hf://models/org/name/a@b", "hf://org/name@main/a@b"),
        ("hf://datasets/org/name@refs/convert/parquet/en", "hf://datasets/org/name@refs%2Fconvert%2Fparquet/en"),
        ("hf://org/name@feature%2Fx/onnx", "hf://org/name@feature%2Fx/onnx"),
        ("https://huggingface.co/org/name?library=transformers", "hf://org/name@main"),
        ("huggingface.co/org/name.git", "hf://org/name@main"),
        ("https://hf.co/org/name/tree/refs%2Fpr%2F1/onnx", "hf://org/name@refs%2Fpr%2F1/onnx"),
        ("https://huggingface.co/org/name/resolve/v1/a%20b.bin?download=true", "hf://org/name@v1/a b.bin"),
        ("https://huggingface.co/datasets/org/name/viewer/default/train", "hf://datasets/org/name@main"),
    ],
)
def test_addresses_are_read_as_people_paste_them(pasted, meant):
    assert str(parse(pasted, Credentials({}, {}))) == meant


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("hf://datasets/org/name", FILES),
        ("hf://org/name@main/onnx", {"a b.txt": b"a", "b.txt": b"b"}),
        ("{hub}/org/name/blob/main/onnx/a%20b.txt", {"a b.txt": b"a"}),
    ],
)
def test_a_repository_a_folder_or_a_file(hub, dest, uri, expected):
    hub.commit(FILES)
    stage(uri.format(hub=hub.url), dest)
    assert contents(dest) == expected


def test_a_branch_is_pinned_before_the_first_byte(hub, dest):
    first = hub.commit(FILES)

    def push_meanwhile(request, answer):
        reply = answer(request)
        hub.commit(FILES | {"config.json": b"[]"})
        return reply

    hub.fault = push_meanwhile
    assert stage("hf://org/name", dest).source == f"hf://org/name@{first}"
    assert contents(dest) == FILES
    assert stage("hf://org/name", dest).bytes_transferred == 2


@pytest.mark.parametrize("name", ["config.json", "model.bin"])
def test_a_flipped_bit_is_caught(hub, dest, name):
    def flip(request, answer):
        reply = answer(request)
        reply.body = flipped(reply.body) if request.path.endswith(name) else reply.body
        return reply

    hub.commit(FILES)
    hub.fault = flip
    with pytest.raises(Corrupt, match=name):
        stage("hf://org/name", dest)
    assert contents(dest) == {}


def test_the_token_reaches_neither_a_download_host_nor_the_host_of_a_paging_link(hub, serve, dest, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    other = serve(Server(hub.answer))
    hub.commit(FILES)
    hub.links_to = other.url
    hub.fault = lambda request, answer: (
        Reply(302, headers={"location": other.url + request.target}) if "resolve" in request.path else answer(request)
    )

    stage("hf://org/name", dest)
    assert contents(dest) == FILES
    assert {request.headers["authorization"] for request in hub.requests} == {"Bearer hf_secret"}
    assert [request.headers.get("authorization") for request in other.requests] == [None] * len(FILES)


@pytest.mark.parametrize(
    ("uri", "refusal", "message"),
    [
        ("hf://org/typo", None, "not found.*If it is private"),
        ("hf://org/name@typo", None, "no revision 'typo'"),
        ("hf://org/name/typo", None, "no file or folder 'typo'"),
        ("hf://org/name", Reply(403, headers={"x-error-code": "GatedRepo"}), "is gated.*Accept its terms"),
        ("hf://org/name", Reply(401), "rejected the token"),
        ("hf://org/name", Reply(body=b"<html>Sign in</html>"), "does not answer as the Hub does"),
    ],
)
def test_each_refusal_has_its_message_although_the_folder_is_full(hub, dest, monkeypatch, uri, refusal, message):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.commit(FILES)
    stage("hf://org/name", dest)
    hub.fault = refusal and (lambda *_: refusal)
    with pytest.raises(MpiflowError, match=message):
        stage(uri, dest)
    assert contents(dest) == FILES


@pytest.mark.parametrize("call", ["/revision/", "/resolve/"])
def test_a_spent_quota_is_waited_for_without_further_requests(hub, dest, capsys, call):
    asked = []

    def limit(request, answer):
        if call in request.path:
            asked.append(time.monotonic())
            if len(asked) == 1:
                return Reply(429, headers={"ratelimit": '"api";r=0;t=1'})
        return answer(request)

    hub.commit({"a": b"1"})
    hub.fault = limit
    stage("hf://org/name", dest)
    assert contents(dest) == {"a": b"1"}
    assert asked[1] - asked[0] >= 1
    assert "is limiting requests. Waiting 2 s" in capsys.readouterr().err


@pytest.mark.parametrize(("link", "most"), [("lasts", 1), ("expires", 2), ("is for one range", 2), ("works once", 5)])
def test_the_parts_of_a_file_share_one_request_to_the_hub(hub, serve, dest, link, most):
    files, serials, used = {"model.bin": bytes(33 * MIB)}, itertools.count(), set()

    def download(request):
        serial, signed = request.query["serial"], request.query["range"]
        refused = {
            "expires": serial == "0" and serial in used,
            "is for one range": signed not in ("", request.headers["range"]),
            "works once": serial in used,
        }
        used.add(serial)
        return Reply(403) if refused.get(link) else hub.answer(request)

    def redirect(request, answer):
        if "/resolve/" not in request.path:
            return answer(request)
        query = f"serial={next(serials)}&range={request.headers.get('range', '')}"
        return Reply(302, headers={"location": f"{host.url}{request.target}?{query}"})

    host = serve(Server(download))
    hub.commit(files)
    hub.fault = redirect
    stage("hf://org/name", dest)
    assert contents(dest) == files
    assert sum("/resolve/" in request.path for request in hub.requests) <= most


def test_the_token_of_a_browser_login_is_renewed_and_goes_to_no_other_hub(hub, serve, dest, tmp_path, monkeypatch):
    def renew(request, answer):
        if request.method == "POST" and b"the-refresh-token" in request.body:
            return Reply(body=json.dumps({"access_token": "hf_new", "expires_in": 10**6}).encode())
        return answer(request) if request.headers.get("authorization") == "Bearer hf_new" else Reply(401)

    login = b"[browser]\nhf_token = hf_old\nrefresh_token = the-refresh-token\nexpires_at = 1\n"
    monkeypatch.setenv("HF_HOME", str(write(tmp_path / "hf", {"token": b"hf_old", "stored_tokens": login})))
    monkeypatch.delenv("HF_TOKEN_PATH", raising=False)
    monkeypatch.delenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")
    hub.commit({"a": b"1"})
    hub.fault = renew
    done = mpiflow("stage", "hf://org/name", dest)
    assert done.returncode == 0, done.stderr

    other = serve(Server(hub.answer))
    secret = write(tmp_path / "secret", {"HF_ENDPOINT": other.url.encode()})
    assert mpiflow("stage", "hf://org/name", dest, "--secret", secret).returncode == 0
    assert {request.headers.get("authorization") for request in other.requests} == {None}


def test_a_url_is_verified_resumed_and_its_signature_kept_secret(serve, dest):
    data = noise(2 * MIB)
    headers = {"etag": '"1"', "repr-digest": f"sha-256=:{base64.b64encode(hashlib.sha256(data).digest()).decode()}:"}

    def answer(request):
        reply = file_reply(request, data, headers)
        reply.cut_at = MIB if reply.status == 200 else None
        return reply

    url = f"{serve(Server(answer)).url}/files/my%20data.tar?signature=hunter2"
    staged = stage(url, dest)
    assert contents(dest) == {"my data.tar": data}
    assert checked(dest) == {"my data.tar": "http-sha256"}
    assert staged.bytes_transferred == 2 * MIB
    assert stage(url, dest).bytes_transferred == 0
    assert not any(b"hunter2" in path.read_bytes() for path in (dest / ".mpiflow").iterdir())


@pytest.mark.parametrize(
    "headers", [{"etag": '"1"'}, {}, {"content-length": None, "connection": "close"}], ids=["etag", "bare", "no-length"]
)
def test_a_server_that_knows_no_ranges_still_serves(serve, dest, headers):
    data = noise(17 * MIB)
    stage(f"{serve(Server(lambda _: Reply(200, data, headers))).url}/data", dest)
    assert contents(dest) == {"data": data}


def test_a_presigned_url_is_checked_against_its_etag(put, minio, bucket, dest):
    put({"a": noise(MIB), "empty": b""})
    for name in ("a", "empty"):
        stage(minio.client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": f"data/{name}"}), dest)
        assert checked(dest) == {name: "etag-md5"}


def test_a_login_page_is_not_taken_for_the_file(serve, dest):
    site = serve(Server(lambda _: Reply(200, b"<html>", {"content-type": "text/html"})))
    with pytest.raises(MpiflowError, match="is a web page"):
        stage(f"{site.url}/data.csv", dest)


def test_a_listing_that_repeats_a_page_is_an_error(hub, dest):
    hub.commit(FILES)
    again = Reply(body=b"[]", headers={"link": f'<{hub.url}/tree?cursor=2>; rel="next"'})
    hub.fault = lambda request, answer: again if "cursor" in request.query else answer(request)
    with pytest.raises(MpiflowError, match="repeats a page"):
        stage("hf://org/name", dest)


def test_a_new_process_asks_an_offline_mirror_alone_whatever_proxy_is_set(hub, serve, dest, tmp_path, monkeypatch):
    """huggingface-hub calls its default endpoint once in each process, and its client refuses a SOCKS proxy."""
    mirror = serve(Hub())
    mirror.commit(FILES)
    (tmp_path / "mirrors.yaml").write_text(f"offline: true\nmirrors: [{{prefix: 'hf://', to: '{mirror.url}'}}]")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("all_proxy", hub.url.replace("http", "socks5"))
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)

    done = mpiflow("stage", "hf://org/name", dest, "--mirrors", tmp_path / "mirrors.yaml")
    assert done.returncode == 0, done.stderr
    assert hub.requests == []


def test_a_secrets_ca_bundle_is_trusted_for_the_listing_and_the_files(serve, certs, dest):
    private = serve(Hub(certs))
    private.commit(FILES)
    secret = {"HF_ENDPOINT": private.url, "MPIFLOW_CA_BUNDLE": (certs / "ca.pem").read_text()}
    stage("hf://org/name", dest, credentials=Credentials(secret))
    assert contents(dest) == FILES
    with pytest.raises(MpiflowError, match="is not trusted"):
        stage("hf://org/name", dest, credentials=Credentials({"HF_ENDPOINT": private.url}))


def test_other_users_of_the_library_in_the_process_are_not_affected(hub, dest):
    import huggingface_hub

    hub.commit(FILES)
    stage("hf://org/name", dest)
    assert huggingface_hub.get_session().get(f"{hub.url}/org/name/resolve/main/config.json").content == b"{}"
