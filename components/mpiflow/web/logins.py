"""Who sent a request: whoever holds this start's token, or the user whose token the OAuth proxy passes on."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from mpiflow.backends.kubernetes.api.connection import with_token
from mpiflow.web.accounts import Account
from mpiflow.web.accounts.cluster import ClusterAccount
from mpiflow.web.errors import Unauthenticated
from mpiflow.web.pool import Pool


class Login(Protocol):
    on_users_machine: bool
    """The server's files are the user's own."""

    def answers_to(self, host: str) -> bool:
        """Whether a Host header names this server. Another name that leads here is DNS rebinding."""

    def credential(self, request: Request) -> str:
        """Raises `Unauthenticated`. It asks nobody."""

    def is_deliberate(self, request: Request) -> bool:
        """Whether the credential is one that no browser or proxy adds by itself."""

    def remember(self, request: Request, response: Response) -> None:
        """Lets the browser come back with no token in its address."""

    def account(self, credential: str) -> Account: ...


class TokenLogin:
    """For one user, on loopback."""

    on_users_machine = True

    def __init__(self, account: Account, port: int) -> None:
        self.token = secrets.token_urlsafe(32)
        self._account, self._cookie = account, f"mpiflow-{port}"
        self._single_use: set[bytes] = set()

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
        for given in (_bearer(request), in_address, request.cookies.get(self._cookie, "")):
            if secrets.compare_digest(_digest(given), _digest(self.token)):
                return self.token
        raise Unauthenticated(
            "This needs the token, which is new at each start. Open the address that `mpiflow ui` printed."
        )

    def is_deliberate(self, request: Request) -> bool:
        return secrets.compare_digest(_digest(_bearer(request)), _digest(self.token))

    def remember(self, request: Request, response: Response) -> None:
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="lax")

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

    def remember(self, request: Request, response: Response) -> None:
        """The proxy does."""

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
