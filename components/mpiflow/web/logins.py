"""Who sent a request: whoever holds this start's token, or the user whose token the OAuth proxy passes on."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import urlsplit

from starlette.requests import Request

from mpiflow.backends.kubernetes.api.connection import with_token
from mpiflow.web.accounts import Account
from mpiflow.web.accounts.cluster import ClusterAccount
from mpiflow.web.errors import Unauthenticated
from mpiflow.web.pool import Pool

TICKET_SECONDS = 60


class Login(Protocol):
    on_users_machine: bool
    """The server's files are the user's own."""

    def answers_to(self, host: str) -> bool:
        """Whether a Host header names this server. Another name that leads here is DNS rebinding."""

    def credential(self, request: Request) -> str:
        """Raises `Unauthenticated`. It asks nobody."""

    def is_deliberate(self, request: Request) -> bool:
        """Whether the credential is one that no browser or proxy adds by itself."""

    def for_the_app(self) -> str | None:
        """The token that the app keeps and sends with each request, unless a proxy adds one."""

    def link(self, url: str) -> str:
        """An address at which a browser can GET `url` by itself, with no header of the app's."""

    def account(self, credential: str) -> Account: ...


class TokenLogin:
    """For one user, on loopback. It sets no cookie: a browser would send that to every other port too."""

    on_users_machine = True

    def __init__(self, account: Account) -> None:
        self.token = secrets.token_urlsafe(32)
        self._account = account
        self._single_use: set[bytes] = set()
        self._tickets: dict[bytes, float] = {}

    def single_use_token(self) -> str:
        """For a browser's command line, which other users of the machine can read."""
        self._single_use.add(_digest(token := secrets.token_urlsafe(32)))
        return token

    def answers_to(self, host: str) -> bool:
        """At any port, since one may be forwarded."""
        return bool(re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host))

    def credential(self, request: Request) -> str:
        in_address = request.query_params.get("token", "")
        if _digest(in_address) in self._single_use:
            self._single_use.discard(_digest(in_address))
            return self.token
        address = f"{request.scope['raw_path'].decode('latin-1')}?{request.scope['query_string'].decode('latin-1')}"
        if request.method == "GET" and self._tickets.pop(_digest(address), 0) > time.monotonic():
            return self.token
        for given in (_bearer(request), in_address):
            if secrets.compare_digest(_digest(given), _digest(self.token)):
                return self.token
        raise Unauthenticated(
            "This needs the token, which is new at each start. Open the address that `mpiflow ui` printed."
        )

    def is_deliberate(self, request: Request) -> bool:
        return secrets.compare_digest(_digest(_bearer(request)), _digest(self.token))

    def for_the_app(self) -> str:
        return self.token

    def link(self, url: str) -> str:
        """It works once, so the browser's list of downloads holds nothing of use."""
        address = f"{url}{'&' if '?' in url else '?'}ticket={secrets.token_urlsafe(32)}"
        self._tickets[_digest(address)] = time.monotonic() + TICKET_SECONDS
        return address

    def account(self, credential: str) -> Account:
        return self._account


class ProxyLogin:
    """The cluster says whose a token is. No header that names a user is believed."""

    on_users_machine = False

    def __init__(self, url: str, api_server: str, ca_file: str, pool: Pool, namespaces: Sequence[str] = ()) -> None:
        self._host = urlsplit(url).netloc.lower().removesuffix(":443")
        self._api_server, self._ca_file, self._pool, self._namespaces = api_server, ca_file, pool, namespaces

    def answers_to(self, host: str) -> bool:
        return host.removesuffix(":443") == self._host

    def credential(self, request: Request) -> str:
        token = request.headers.get("x-forwarded-access-token") or _bearer(request)
        if not re.fullmatch(r"[!-~]+", token):
            raise Unauthenticated("The request came with no token. Sign in again, or send yours as a bearer token.")
        return token

    def is_deliberate(self, request: Request) -> bool:
        return False  # A proxy turns its cookie into a bearer token.

    def for_the_app(self) -> None:
        return None

    def link(self, url: str) -> str:
        return url

    def account(self, credential: str) -> Account:
        def make() -> ClusterAccount:
            return ClusterAccount(with_token(self._api_server, self._ca_file, credential), self._pool, self._namespaces)

        with self._pool.use(_digest(credential), make) as account:
            return account


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
