"""The one HTTP client under S3, the Hub and plain URLs: trust, proxies, redirects, retries and their messages."""

import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from urllib.parse import unquote, urljoin, urlsplit

import urllib3
from urllib3 import exceptions

from mpiflow_initializers.access import Access
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.files import CHUNK
from mpiflow_initializers.locations import host_of, shown
from mpiflow_initializers.retries import Transient

Response = urllib3.BaseHTTPResponse

CONNECTIONS = 64
REDIRECTS = (301, 302, 303, 307, 308)
RETRIED = (408, 429, 500, 502, 503, 504, *range(520, 525))
POLICY = "From a pod, a NetworkPolicy may block it."
_CA_SETTINGS = ("MPIFLOW_CA_BUNDLE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


class Web:
    """Connections for one store or source. With `allowed`, no request leaves for a host that it refuses."""

    def __init__(self, access: Access, allowed: Callable[[str], bool] | None = None, timeout: float = 0) -> None:
        self._access, self._allowed = access, allowed
        self._patience = access.seconds("MPIFLOW_RETRY_SECONDS")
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
        known = origin in self._answered
        try:
            response = pool.urlopen(
                method,
                url if whole_url else url[len(origin) :] or "/",
                body,
                headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=urllib3.Timeout(connect=30, read=self._timeout) if known else self._first_timeout(),
                preload_content=False,
                decode_content=False,
            )
        except exceptions.HTTPError as error:
            raise self._explain(origin, error) from error
        if response.status in RETRIED:
            discard(response)
            raise self._busy(origin, response)
        self._answered.add(origin)
        return response

    def get(self, url: str, headers: Mapping[str, str], tokens: Mapping[str, str]) -> Response:
        """One try that follows redirects. Each host gets only the token that `tokens` holds for it."""
        for _ in range(10):
            token = tokens.get(host_of(url))
            response = self.send("GET", url, {**headers, "Authorization": f"Bearer {token}"} if token else headers)
            if response.status not in REDIRECTS or "location" not in response.headers:
                return response
            discard(response)
            target = urljoin(url, response.headers["location"])
            if urlsplit(target).scheme not in ("https", urlsplit(url).scheme):
                raise MpiflowError(f"{shown(url)} redirects to {shown(target)}, which is less secure. Not followed.")
            url = target
        raise MpiflowError(f"{shown(url)} redirects in a circle. Check the address.")

    def chunks(self, response: Response, url: str) -> Iterator[bytes]:
        """The body. A connection that ends early raises `Transient`."""
        try:
            while chunk := response.read(CHUNK, decode_content=False):
                yield chunk
        except exceptions.HTTPError as error:
            raise self.cut(url) from error
        finally:
            discard(response)

    def content(self, response: Response, url: str) -> bytes:
        return b"".join(self.chunks(response, url))

    def dialler(self, origin: str) -> Callable[[], socket.socket] | None:
        """How to open a bare connection to a server, unless the way there is through a proxy."""
        parts = urlsplit(origin)
        if _proxy_for(origin):
            return None
        trust = self._trust if parts.scheme == "https" else None

        def dial() -> socket.socket:
            connection = socket.create_connection((parts.hostname, parts.port or (443 if trust else 80)), timeout=10)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return trust.wrap_socket(connection, server_hostname=parts.hostname) if trust else connection

        return dial

    def cut(self, url: str) -> Transient:
        message = f"The connection to {host_of(url)} broke during the transfer. Run again to continue from there."
        return self.fault(message)

    def fault(self, message: str) -> Transient:
        return Transient(message, self._patience or 60)

    def _first_timeout(self) -> urllib3.Timeout:
        """Short, so that a wrong address is reported within half a minute."""
        return urllib3.Timeout(connect=max(5, (self._patience or 0) / 4), read=max(10, (self._patience or 0) / 2))

    def _busy(self, origin: str, response: Response) -> Transient:
        asked = response.headers.get("retry-after", "")
        after = min(float(asked), 300) if asked.isdigit() else 0
        cause = "is limiting requests" if response.status == 429 else "is failing or overloaded"
        patience = self._patience or max(60 if origin in self._answered else 15, min(after * 5, 600))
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
            return self.fault(f"Lost the connection to {origin} ({reason}). Run again to continue from there. {POLICY}")
        route = " through the proxy" if isinstance(error, exceptions.ProxyError) else ""
        message = f"Cannot reach {origin}{route} ({reason}). Check the address, the network and the proxy variables."
        return Transient(f"{message} {POLICY}", self._patience or 3)

    def _connect(self, origin: str) -> tuple[urllib3.HTTPConnectionPool, bool]:
        if self._allowed and not self._allowed(origin):
            raise MpiflowError(
                f"The mirror points to {shown(origin)}, which `offline: true` forbids. Fill the mirror or, if that "
                "host is internal, list it under `allow_hosts` in the mirrors file."
            )
        with self._lock:
            if origin not in self._pools:
                try:
                    manager, proxied = self._manager(origin)
                    self._pools[origin] = manager.connection_from_url(origin), proxied and origin.startswith("http:")
                except (exceptions.HTTPError, ValueError):
                    raise BadInput(f"{shown(origin)}, or the proxy for it, is not an http(s) address.") from None
            return self._pools[origin]

    def _manager(self, origin: str) -> tuple[urllib3.PoolManager, bool]:
        proxy = _proxy_for(origin)
        trust = self._trust if "https:" in (origin[:6], (proxy or "")[:6]) else None
        if not proxy:
            return urllib3.PoolManager(maxsize=CONNECTIONS, ssl_context=trust), False
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = urllib3.make_headers(proxy_basic_auth=unquote(address.auth)) if address.auth else None
        manager = urllib3.ProxyManager(
            address._replace(auth=None).url,
            proxy_headers=login,
            proxy_ssl_context=trust,
            maxsize=CONNECTIONS,
            ssl_context=trust,
        )
        return manager, True

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        """The system's authorities, and those that any of the usual settings names."""
        context = ssl.create_default_context()
        loaded = {ssl.get_default_verify_paths().cafile}
        for name in _CA_SETTINGS:
            if (bundle := self._access.get(name)) and bundle not in loaded:
                loaded.add(bundle)
                try:
                    inline = "-----BEGIN" in bundle
                    context.load_verify_locations(None if inline else bundle, cadata=bundle if inline else None)
                except OSError as error:
                    raise MpiflowError(f"{name} does not name a PEM file of certificates: {error.strerror}.") from error
        return context


def discard(response: Response) -> None:
    """Give the connection back: open if little or nothing is left to read, else closed."""
    left = response.length_remaining
    if left is not None and left <= 16384:
        response.drain_conn()
    else:
        response.close()
    response.release_conn()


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
