"""Who the server lets in, and what it serves beside the API."""

import json
import shlex
import socket
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import uvicorn

from mpiflow.web import server
from mpiflow.web.app import create_app
from mpiflow.web.logins import TokenLogin
from mpiflow.web.pool import Pool
from mpiflow.web.routes.context import Site
from support.local_runs import mpiflow
from support.waiting import until
from support.web_api import WebApi, served

REPOSITORY = Path(__file__).parents[2]
RUNS = "namespaces/local/runs"
JOB = {"job": {"name": "unwanted", "command": ["true"]}}
BROWSER = {"Accept": "text/html"}


@pytest.fixture
def pages(tmp_path):
    """A server whose app is whatever is in `tmp_path / "static"`, and which has no account to serve the API with."""
    (tmp_path / "static/assets").mkdir(parents=True)
    with server.listen(0) as listener:
        login, port = TokenLogin(None), listener.getsockname()[1]
        running = uvicorn.Server(uvicorn.Config(create_app(Site(login, Pool(), tmp_path / "static")), log_config=None))
        (thread := threading.Thread(target=running.run, args=[[listener]])).start()
        yield WebApi(f"http://127.0.0.1:{port}", None, login.token, {"Authorization": f"Bearer {login.token}"})
        running.should_exit = True
        thread.join()


def test_the_committed_description_is_current(api):
    committed = json.loads((REPOSITORY / "dashboard/openapi.json").read_text())

    assert api.with_headers({}).get("/api/openapi.json") == committed, "Run `make compiled`."


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"X-Forwarded-Access-Token": "any"}])
def test_every_route_needs_the_token(api, headers):
    for path, methods in api.get("/api/openapi.json")["paths"].items():
        for method in methods:
            error = api.with_headers(headers).error(method.upper(), path.replace("{namespace}", "local"), 401)
            assert "`mpiflow ui` printed" in error["message"]


def test_a_browser_gets_the_token_where_no_other_server_is_sent_it(api):
    reply = api.with_headers(BROWSER).request("GET", f"//ns/local/runs?q=a&token={api.token}")

    assert (reply.status, reply.headers["Location"]) == (303, f"/ns/local/runs?q=a#token={api.token}")
    assert "Set-Cookie" not in reply.headers
    assert "Location" not in api.with_headers(BROWSER).request("GET", "/?token=wrong").headers
    assert api.log.read_text().count(api.token) == 1


def test_a_link_reads_one_address_once(api):
    link, browser = api.post("links", {"url": "/api/v1/session"})["url"], api.with_headers({})

    assert api.token not in link
    browser.error("GET", link.replace("session", RUNS), 401)
    assert browser.call("GET", link, 200)["namespace"] == "local"
    browser.error("GET", link, 401)
    browser.error("POST", api.post("links", {"url": f"/api/v1/{RUNS}"})["url"], 401, JOB)
    api.error("POST", "links", 400, {"url": "https://other.example/"})


def test_another_sites_page_can_change_nothing(api, runs):
    from_the_app = api.headers | {"X-Requested-With": "mpiflow"}
    for origin in ("http://127.0.0.1:1", "null"):
        assert api.with_headers(from_the_app | {"Origin": origin}).error("POST", RUNS, 403, JOB)["code"] == "cross-site"
    assert api.with_headers({}).error("POST", f"{RUNS}?token={api.token}", 403, JOB)["code"] == "cross-site"
    asked = api.with_headers({"Origin": "http://other.example", "Access-Control-Request-Method": "POST"})

    assert "Access-Control-Allow-Origin" not in asked.request("OPTIONS", RUNS).headers
    assert runs.list() == []
    assert api.with_headers(from_the_app | {"Origin": api.url}).post("namespaces/local/validate", JOB)["valid"]


@pytest.mark.parametrize(
    ("host", "status"), [("rebound.example", 403), ("localhost.example", 403), ("localhost:9", 200)]
)
def test_it_answers_only_to_names_of_loopback(api, host, status):
    assert api.with_headers(api.headers | {"Host": host}).request("GET", RUNS).status == status


def test_it_listens_only_on_loopback(api):
    port = urlsplit(api.url).port

    assert {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.port == port} == {
        "127.0.0.1"
    }


def test_a_wrong_request_is_told_what_is_wrong(api):
    huge = api.with_headers(api.headers | {"Content-Length": str(1 << 30), "Connection": "close"})

    assert api.error("POST", RUNS, 400, {"key": 3})["problems"][0]["field"] == "key"
    assert "exactly one" in api.error("POST", RUNS, 400, {})["message"]
    assert api.error("GET", f"{RUNS}/a/logs?limit=0", 400)["problems"][0]["field"] == "limit"
    assert api.error("GET", f"{RUNS}/%2E%2E", 404)["code"] == "run-not-found"
    assert "`local`" in api.error("GET", "namespaces/ml/runs", 404)["message"]
    assert "openapi.json" in api.error("GET", "nothing", 404)["message"]
    assert huge.error("POST", RUNS, 413)["code"] == "too-large"


def test_any_other_address_is_the_app(pages, tmp_path):
    assert "make dashboard" in pages.request("GET", "/").data.decode()
    for name in ("static/index.html", "static/assets/app.js", "private"):
        (tmp_path / name).write_text(name)

    for path in ("/", "/ns/local/runs/a.b", "/%2E%2E/private"):
        reply = pages.request("GET", path)
        assert (reply.status, reply.data) == (200, b"static/index.html")
        assert "default-src 'self';" in reply.headers["Content-Security-Policy"]
    assert pages.with_headers({}).request("GET", "/").status == 401
    assert "immutable" in pages.with_headers({}).request("GET", "/assets/app.js").headers["Cache-Control"]
    assert pages.request("GET", "/assets/%2E%2E/%2E%2E/private").status == 404


def test_a_fault_of_the_server_shows_no_traceback(pages, caplog):
    error = pages.error("GET", "session", 500)

    assert (error["code"], "NoneType" in str(error)) == ("internal", False)
    assert "NoneType" in caplog.text


def test_the_browser_is_given_a_token_that_works_once(tmp_path, api):
    opened = tmp_path / "opened"
    browser = f"sh -c {shlex.quote(f'echo $0 > {opened}')} %s"
    env = {"BROWSER": browser, "MPIFLOW_HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "none")}
    with served(tmp_path, "ui", env=env) as other:
        path = until(lambda: opened.exists() and opened.read_text(), "the browser").strip().removeprefix(other.url)
        first, second = (other.with_headers(BROWSER).request("GET", path) for _ in range(2))

        assert other.token not in (api.token, path.partition("=")[2])
        assert [each.headers.get("Location") for each in (first, second)] == [f"/#token={other.token}", None]
        assert other.get("session")["mode"] == "local"


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = mpiflow("ui", "--local", "--no-browser", "--port", port := taken.getsockname()[1], code=2)

    assert f"port {port}: Address already in use. Choose another" in done.stderr


def test_other_commands_do_not_load_the_server():
    program = (
        "import sys, mpiflow.client, mpiflow.cli; mpiflow.cli.build(); print({'fastapi', 'uvicorn'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
