import pytest
from playwright.sync_api import expect

from support.dashboard import Dashboard, chromium

PATIENCE = 60_000

expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """A file's tests share a server and its runs."""
    with Dashboard(tmp_path_factory.mktemp("dashboard")) as dashboard:
        yield dashboard


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, dashboard):
    """Signed in, so `page.goto("/")` works. An uncaught error, a CSP violation or an outside request fails the test."""
    looks = {"viewport": {"width": 1440, "height": 900}, "locale": "en-US", "reduced_motion": "reduce"}
    context = browser.new_context(base_url=dashboard.url, storage_state=dashboard.signed_in(), **looks)
    context.set_default_timeout(PATIENCE)
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    context.on("request", lambda request: dashboard.url in request.url or faults.append(request.url))
    yield context.new_page()
    context.close()
    assert not faults
