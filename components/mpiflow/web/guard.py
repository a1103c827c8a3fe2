"""What every request passes before it reaches a route, and what every reply gets."""

import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mpiflow.errors import MpiflowError
from mpiflow.web import errors
from mpiflow.web.logins import Login

MAX_BODY_BYTES = 4 << 20
HEALTH = "/healthz"

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "font-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

log = logging.getLogger("mpiflow.web")
audit = logging.getLogger("mpiflow.audit")


class Guard:
    def __init__(self, app: ASGIApp, login: Login) -> None:
        self._app, self._login = app, login

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, status = Request(scope), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                _audit(request, status)
            await send(message)

        try:
            await (self._refusal(request) or self._app)(scope, receive, send_with_headers)
        except Exception as error:
            if status and isinstance(error.__cause__, MpiflowError):
                log.warning("%s %r broke off: %s", request.method, scope["path"], error.__cause__)
            else:
                log.exception("%s %r failed.", request.method, scope["path"])
            if not status:  # Otherwise the connection closes, so that nobody takes the reply for whole.
                await errors.unexpected()(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == HEALTH:
            return PlainTextResponse("ok\n")
        try:
            if not self._login.answers_to(host := request.headers.get("host", "").lower()):
                raise errors.WrongHost(
                    "The dashboard does not answer to this name. Use the address it was set up with."
                )
            holds_data = _is_write(request) or path.startswith("/api/v1/")
            with suppress(*([] if holds_data else [errors.Unauthenticated])):
                request.state.credential = self._login.credential(request)
            if _is_write(request):
                self._check_write(request, host)
        except MpiflowError as error:
            reply = errors.reply_to(error)
            return reply if path.startswith("/api/") else PlainTextResponse(f"{error}\n", reply.status_code)
        return None

    def _check_write(self, request: Request, host: str) -> None:
        """Another site's page can send a header of our own only with leave, which is never given."""
        headers = request.headers
        if "origin" in headers and urlsplit(headers["origin"].lower()).netloc != host:
            raise errors.CrossSite("This request came from another site's page. Make it on the dashboard's own.")
        if headers.get("x-requested-with") != "mpiflow" and not self._login.is_deliberate(request):
            raise errors.CrossSite("A change needs the header `X-Requested-With: mpiflow`. Add it.")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise errors.TooLarge(f"A request needs a Content-Length of at most {MAX_BODY_BYTES >> 20} MiB.")


def _is_write(request: Request) -> bool:
    return request.method not in ("GET", "HEAD")


def _audit(request: Request, status: int) -> None:
    """One line for each write, also for one that was refused. The routes note the user, and a new run's name."""
    if _is_write(request) and not getattr(request.state, "changes_nothing", False):
        noted = {name: getattr(request.state, name, None) for name in ("user", "run", "force")}
        line = {"time": f"{datetime.now(UTC):%FT%TZ}", "user": None, "method": request.method}
        line |= {"path": request.scope["path"][:500], **{name: value for name, value in noted.items() if value}}
        audit.info("%s", json.dumps(line | {"status": status}))
