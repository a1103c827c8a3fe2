"""The one HTTP client under S3, the Hub and plain URLs: trust, proxies, redirects, retries and their messages."""

import re
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

import urllib3
from urllib3 import exceptions

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.files import CHUNK
from mpiflow_initializers.locations import host_of, redacted
from mpiflow_initializers.retries import Transient

Response = urllib3.BaseHTTPResponse

CONNECTIONS = 64
REDIRECTS = (301, 302, 303, 307, 308)
RETRIED = (408, 429, 500, 502, 503, 504, *range(520, 525))
NETWORK_POLICY_HINT = "From a pod, a NetworkPolicy may block it."
_MAX_WAIT = 310
"""The Hub's quota is for five minutes at a time."""
CA_SETTINGS = ("MPIFLOW_CA_BUNDLE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


class Options(NamedTuple):
    """How to connect, where that differs from the defaults and the environment."""

    verify: bool = True
    proxies: dict[str, str] | None = None
    connect_timeout: float | None = None
    read_timeout: float | None = None


class HttpClient:
    """Connections for one store or source. With `allowed`, requests go only to the hosts that it accepts."""

    def __init__(
        self,
        credentials: Credentials,
        allowed: Callable[[str], bool] | None = None,
        timeout: float = 0,
        options: Options | None = None,
    ) -> None:
        self._credentials, self._allowed, self._options = credentials, allowed, options or Options()
        self._patience = credentials.seconds("MPIFLOW_RETRY_SECONDS")
        self._timeout = max(timeout, 60)
        self._pools: dict[str, tuple[urllib3.HTTPConnectionPool, bool]] = {}
        self._answered: set[str] = set()
        self._lock = threading.Lock()

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | Iterable[bytes] | None = None
    ) -> Response:
        """One try, with the body left unread. The path goes out exactly as it is given."""
        origin = "/".join(url.split("/", 3)[:3])
        pool, whole_url = self._pools.get(origin) or self._connect(origin)
        try:
            response = pool.urlopen(
                method,
                url if whole_url else url[len(origin) :] or "/",
                body,
                headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=self._timeouts(origin),
                preload_content=False,
                decode_content=False,
            )
        except exceptions.HTTPError as error:
            raise self._explain(origin, error) from error
        if response.status in RETRIED:
            discard(response)
            raise self._overloaded(origin, response)
        self._answered.add(origin)
        return response

    def get(self, url: str, headers: Mapping[str, str], tokens: Mapping[str, str]) -> Response:
        """One try that follows redirects. Each host gets only the token that `tokens` holds for it."""
        return self.follow(url, headers, tokens)[1]

    def follow(
        self, url: str, headers: Mapping[str, str], tokens: Mapping[str, str], leave_host: bool = True
    ) -> tuple[str, Response]:
        """As `get`, with the final URL. Unless `leave_host`, a redirect to another host is returned, not followed."""
        for _ in range(10):
            token = tokens.get(host_of(url))
            response = self.send("GET", url, {**headers, "Authorization": f"Bearer {token}"} if token else headers)
            if response.status not in REDIRECTS or "location" not in response.headers:
                return url, response
            discard(response)
            target = urljoin(url, response.headers["location"])
            if urlsplit(target).scheme not in ("https", urlsplit(url).scheme):
                raise MpiflowError(
                    f"{redacted(url)} redirects to {redacted(target)}, which is less secure. Not followed."
                )
            if not leave_host and host_of(target) != host_of(url):
                return target, response
            url = target
        raise MpiflowError(f"{redacted(url)} redirects in a circle. Check the address.")

    def chunks(self, response: Response, url: str) -> Iterator[bytes]:
        """The body. A connection that ends early raises `Transient`."""
        try:
            while chunk := response.read(CHUNK, decode_content=False):
                yield chunk
        except exceptions.HTTPError as error:
            message = f"The connection to {host_of(url)} broke during the transfer. Run again to continue from there."
            raise self.transient(message) from error
        finally:
            discard(response)

    def content(self, response: Response, url: str) -> bytes:
        return b"".join(self.chunks(response, url))

    def dialer(self, origin: str) -> Callable[[], socket.socket] | None:
        """A function that opens a socket to the server. None if a proxy is in between."""
        parts = urlsplit(origin)
        if self._proxy(origin):
            return None
        trust = self._ssl_context if parts.scheme == "https" else None

        def dial() -> socket.socket:
            connection = socket.create_connection((parts.hostname, parts.port or (443 if trust else 80)), timeout=10)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return trust.wrap_socket(connection, server_hostname=parts.hostname) if trust else connection

        return dial

    def transient(self, message: str) -> Transient:
        return Transient(message, self._patience or 60)

    def _timeouts(self, origin: str) -> urllib3.Timeout:
        """Short until the server has answered, so that a wrong address is reported within half a minute."""
        patience = self._patience or 0
        first = max(5, patience / 4), max(10, patience / 2)
        connect, read = (30, self._timeout) if origin in self._answered else first
        return urllib3.Timeout(
            connect=self._options.connect_timeout or connect, read=self._options.read_timeout or read
        )

    def _overloaded(self, origin: str, response: Response) -> Transient:
        reset = _quota_reset(response)
        after = min(max(reset, _retry_after(response)), _MAX_WAIT)
        cause = "is limiting requests" if response.status == 429 else "is failing or overloaded"
        # Others may share the quota, and spend the next one too.
        asked = 4 * _MAX_WAIT if reset else min(after * 5, 600)
        patience = self._patience or max(60 if origin in self._answered else 15, asked)
        return Transient(f"{origin} {cause} (HTTP {response.status}). Try again later.", patience, after)

    def _explain(self, origin: str, error: Exception) -> MpiflowError:
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return MpiflowError(
                    f"The TLS certificate of {origin} is not trusted ({cause.verify_message.rstrip('.')}). "
                    "If it comes from a private CA, set MPIFLOW_CA_BUNDLE to that CA's PEM file."
                )
            if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                return MpiflowError(f"{origin} does not speak TLS. If it is a plain HTTP server, write http://.")
        reason = getattr(causes[-1], "strerror", None) or str(causes[-1])
        if origin in self._answered:
            message = f"Lost the connection to {origin} ({reason}). Run again to continue from there."
            return self.transient(f"{message} {NETWORK_POLICY_HINT}")
        route = " through the proxy" if isinstance(error, exceptions.ProxyError) else ""
        message = f"Cannot reach {origin}{route} ({reason}). Check the address, the network and the proxy variables."
        return Transient(f"{message} {NETWORK_POLICY_HINT}", self._patience or 3)

    def _connect(self, origin: str) -> tuple[urllib3.HTTPConnectionPool, bool]:
        if self._allowed and not self._allowed(origin):
            raise MpiflowError(
                f"The mirror points to {redacted(origin)}, which `offline: true` forbids. Fill the mirror or, if that "
                "host is internal, list it under `allow_hosts` in the mirrors file."
            )
        with self._lock:
            if origin not in self._pools:
                try:
                    manager, proxied = self._manager(origin)
                    self._pools[origin] = manager.connection_from_url(origin), proxied and origin.startswith("http:")
                except (exceptions.HTTPError, ValueError):
                    raise BadInput(f"{redacted(origin)}, or the proxy for it, is not an http(s) address.") from None
            return self._pools[origin]

    def _manager(self, origin: str) -> tuple[urllib3.PoolManager, bool]:
        proxy = self._proxy(origin)
        trust = self._ssl_context if "https:" in (origin[:6], (proxy or "")[:6]) else None
        checks = ssl.CERT_REQUIRED if self._options.verify else ssl.CERT_NONE
        if not proxy:
            return urllib3.PoolManager(maxsize=CONNECTIONS, ssl_context=trust, cert_reqs=checks), False
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = urllib3.make_headers(proxy_basic_auth=unquote(address.auth)) if address.auth else None
        manager = urllib3.ProxyManager(
            address._replace(auth=None).url,
            proxy_headers=login,
            proxy_ssl_context=trust,
            maxsize=CONNECTIONS,
            ssl_context=trust,
            cert_reqs=checks,
        )
        return manager, True

    def _proxy(self, origin: str) -> str | None:
        given = self._options.proxies
        return _proxy_for(origin) if given is None else given.get(urlsplit(origin).scheme)

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        """The system's CAs, and those that any of the usual settings names."""
        context = ssl.create_default_context()
        if not self._options.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context
        loaded = {ssl.get_default_verify_paths().cafile}
        for name in CA_SETTINGS:
            if (bundle := self._credentials.get(name)) and bundle not in loaded:
                loaded.add(bundle)
                try:
                    inline = "-----BEGIN" in bundle
                    context.load_verify_locations(None if inline else bundle, cadata=bundle if inline else None)
                except OSError as error:
                    raise MpiflowError(f"{name} does not name a PEM file of certificates: {error.strerror}.") from error
        return context


def discard(response: Response) -> None:
    """Return the connection to its pool: open if little or nothing is left to read, else closed."""
    left = response.length_remaining
    if left is not None and left <= 16384:
        response.drain_conn()
    else:
        response.close()
    response.release_conn()


def _retry_after(response: Response) -> float:
    with suppress(exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response) or 0
    return 0


def _quota_reset(response: Response) -> float:
    """The Hub sends no Retry-After, but says in the RateLimit header when a spent quota resets."""
    spent = re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})", response.headers.get("ratelimit", ""))
    return int(spent[1]) + 1 if response.status == 429 and spent else 0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        wrapped = [argument for argument in error.args if isinstance(argument, BaseException)]
        error = error.__cause__ or (wrapped[0] if wrapped else None)


def _proxy_for(origin: str) -> str | None:
    parts, proxies = urlsplit(origin), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    direct = not proxy or urllib.request.proxy_bypass(parts.netloc) or _in_networks(parts.hostname, proxies.get("no"))
    return None if direct else proxy


def _in_networks(host: str | None, no_proxy: str | None) -> bool:
    """Clusters put address ranges in NO_PROXY, which the standard library does not read."""
    from ipaddress import ip_address, ip_network

    for network in (entry.strip() for entry in (no_proxy or "").split(",") if "/" in entry):
        try:
            if ip_address(host or "") in ip_network(network, strict=False):
                return True
        except ValueError:
            continue
    return False
