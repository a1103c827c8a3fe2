"""Xet downloads: the real hf-xet against a Xet server on loopback."""

import subprocess
import sys

import pytest

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.staging.stage import stage
from support.fault_servers import Reply, flipped
from support.folders import MIB, checked, contents, noise
from support.hub import Xet

FILES = {"config.json": b"{}", "model.bin": noise(17 * MIB + 5), "small.bin": noise(MIB, 1)}


@pytest.fixture
def xet(hub, serve, monkeypatch, tmp_path):
    """The loopback Hub takes the public one's place."""
    monkeypatch.setattr("mpiflow_initializers.sources.hub.PUBLIC_HUB", hub.url)
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    hub.commit(FILES)
    hub.xet = serve(Xet())
    return hub.xet


def by_http(hub):
    return {request.path.rpartition("/")[2] for request in hub.requests if "/resolve/" in request.path}


def token_requests(hub):
    return sum("/xet-read-token/" in request.path for request in hub.requests)


def test_large_files_come_by_xet_which_never_sees_the_hubs_token(hub, xet, dest, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    staged = stage("hf://org/name", dest)

    assert (contents(dest), staged.bytes_transferred) == (FILES, staged.bytes)
    assert checked(dest)["model.bin"] == "lfs-sha256"
    assert (by_http(hub), token_requests(hub)) == ({"config.json"}, 1)
    assert {request.headers.get("authorization") for request in xet.requests} == {"Bearer for-xet", None}


def test_a_xet_token_is_renewed_before_it_expires(hub, xet, dest):
    xet.lifetime = 100
    stage("hf://org/name", dest)
    assert by_http(hub) == {"config.json"}
    assert token_requests(hub) > 1


def damage(request, answer):
    reply = answer(request)
    reply.body = flipped(reply.body) if "/xorbs/" in request.path else reply.body
    return reply


def cut(request, answer):
    reply = answer(request)
    reply.cut_at = 1000 if "/xorbs/" in request.path else None
    return reply


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda *_: Reply(403), id="blocked"),
        pytest.param(lambda *_: Reply(503), id="failing"),
        pytest.param(lambda *_: Reply(body=b"<html>Blocked</html>"), id="proxy-page"),
        pytest.param(lambda *_: Reply(body=b"{}", cut_at=0, hold=True), id="silent"),
        cut,
        damage,
    ],
)
def test_whatever_goes_wrong_with_xet_the_files_come_by_http(hub, xet, dest, monkeypatch, fault):
    monkeypatch.setenv("MPIFLOW_RETRY_SECONDS", "1")
    xet.fault = fault
    stage("hf://org/name", dest)
    assert (contents(dest), by_http(hub)) == (FILES, set(FILES))
    assert xet.requests


def test_an_untrusted_xet_host_is_reported_once(hub, xet, serve, certs, dest, capsys):
    hub.xet = serve(Xet(certs))
    stage("hf://org/name", dest)
    assert (contents(dest), hub.xet.requests) == (FILES, [])
    assert capsys.readouterr().err.count("Going on over HTTP") == 1


def test_an_unwritable_cache_costs_neither_the_download_nor_a_clean_stdout(hub, xet, dest, monkeypatch):
    monkeypatch.setenv("HF_XET_CACHE", "/dev/null/cache")
    monkeypatch.delenv("HF_XET_LOG_DEST", raising=False)
    script = (
        "from mpiflow_initializers.sources import hub; from mpiflow_initializers.__main__ import main;"
        f"hub.PUBLIC_HUB = {hub.url!r}; main([])"
    )
    monkeypatch.setenv("STORAGE_URI", "hf://org/name")
    monkeypatch.setenv("MPIFLOW_DEST", str(dest))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (contents(dest), done.stdout, token_requests(hub)) == (FILES, "", 1)


def test_a_hub_that_gives_no_xet_token_is_asked_once(hub, xet, dest):
    hub.fault = lambda request, answer: Reply(403) if "xet" in request.path else answer(request)
    stage("hf://org/name", dest)
    assert (contents(dest), token_requests(hub)) == (FILES, 1)


def test_a_download_goes_on_by_xet_from_the_middle_of_a_part(hub, xet, dest, monkeypatch):
    def break_once(request, answer):
        if "/resolve/" not in request.path:
            return answer(request)
        hub.fault = lambda *_: Reply(404)
        reply = answer(request)
        reply.cut_at = MIB // 2
        return reply

    hub.fault = break_once
    with pytest.raises(MpiflowError):
        stage("hf://org/name/small.bin", dest, credentials=Credentials({"HF_HUB_DISABLE_XET": "1"}))
    assert xet.requests == []
    hub.fault = None
    hub.requests.clear()

    assert stage("hf://org/name/small.bin", dest).bytes_transferred == MIB // 2
    assert (contents(dest), by_http(hub)) == ({"small.bin": FILES["small.bin"]}, set())


def test_neither_a_mirror_nor_a_private_hub_is_read_by_xet(hub, xet, dest, monkeypatch):
    stage("hf://org/name", dest / "a", mirrors=Mirrors.from_text(f"mirrors: [{{prefix: 'hf://', to: '{hub.url}'}}]"))
    monkeypatch.setattr("mpiflow_initializers.sources.hub.PUBLIC_HUB", "https://huggingface.co")
    stage("hf://org/name", dest / "b")
    assert (token_requests(hub), xet.requests) == (0, [])
