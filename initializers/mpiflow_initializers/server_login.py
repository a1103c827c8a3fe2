"""How a task logs in to a model registry or a tracking server, and what that server's errors mean."""

import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.http.client import CA_SETTINGS, NETWORK_POLICY_HINT
from mpiflow_initializers.retries import Transient

PATIENCE = 5
"""Seconds for which `retrying` goes on with a server that fails."""
_PEM = "-----BEGIN CERTIFICATE-----"


@dataclass(frozen=True)
class Login:
    token: str = field(default="", repr=False)
    username: str = ""
    password: str = field(default="", repr=False)

    @classmethod
    def of(cls, credentials: Credentials, prefix: str) -> "Login":
        """From a Secret's `token`, or `username` and `password`, or the same as variables, such as PREFIX_TOKEN.

        The first layer that has any of them gives them all.
        """
        for layer in credentials.layers:
            token, username, password = (
                layer.get(f"{prefix}_{key.upper()}", *([key] if layer.secret else [])) or ""
                for key in ("token", "username", "password")
            )
            token = token.removeprefix("Bearer ").strip()
            if not (token.isascii() and token.isprintable()):
                raise BadInput("The token has several lines, or characters that no token has. Save it on one line.")
            if not token and bool(username) != bool(password):
                raise BadInput("Only one of `username` and `password` is set. Put both in the Secret, or a `token`.")
            if token or username:
                return cls(token) if token else cls("", username, password)
        return cls()

    def hidden_in(self, text: str) -> str:
        for secret in filter(None, (self.token, self.password)):
            text = text.replace(secret, "***")
        return text


@contextmanager
def trusted_certificates(credentials: Credentials, *settings: str) -> Iterator[str | None]:
    """A file with the public CAs, a Secret's `ca.crt` and the site's bundle. None if there are only public ones."""
    given = list(filter(None, (credentials.secret.get("ca.crt"), credentials.get(*settings, *CA_SETTINGS))))
    if not given:
        yield None
        return
    import certifi

    try:
        private = "\n".join(text if _PEM in text else Path(text).read_text("utf-8-sig") for text in given)
        with tempfile.NamedTemporaryFile("w", suffix=".pem", encoding="utf-8") as file:
            file.write(private)
            file.flush()
            ssl.create_default_context(cafile=file.name)
    except (OSError, ValueError):
        raise BadInput("The Secret's ca.crt, or the CA bundle, holds no PEM certificate. Correct it.") from None
    with tempfile.NamedTemporaryFile("w", suffix=".pem", encoding="utf-8") as file:
        file.write(f"{Path(certifi.where()).read_text('utf-8')}\n{private}")
        file.flush()
        yield file.name


def http_failure(url: str, status: int, said: str) -> MpiflowError:
    """`Transient` if the same request may work later. A router answers 404 while its server is being replaced."""
    said = "" if "<html" in said.lower() else " ".join(said.split())[:300]
    answer = f"HTTP {status}{f': {said}' if said else ''}"
    if status in (401, 403):
        advice = "Give a `secret` with a `token`, or with a `username` and a `password`, that may write there."
        return BadInput(f"{url} refused the login ({answer}). {advice}")
    if status == 404:
        return Transient(f"{url} has no such API ({answer}). Check the address, and the kind of server.", PATIENCE)
    if status in (408, 409, 429) or status >= 500:
        return Transient(f"{url} is failing or overloaded ({answer}).", PATIENCE)
    return BadInput(f"{url} refused the request ({answer}). Check the address and the names.")


def network_failure(url: str, error: BaseException) -> MpiflowError:
    """For a request that got no answer."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "If it comes from a private CA, put that CA's PEM under the key ca.crt of the Secret."
            return BadInput(f"The TLS certificate of {url} is not trusted. {advice}")
        if isinstance(cause, ssl.SSLError) and "WRONG_VERSION_NUMBER" in str(cause):
            return BadInput(f"{url} does not speak TLS. If it is a plain HTTP server, write http://.")
    timed_out = any(isinstance(cause, TimeoutError) for cause in causes)
    reason = "timed out" if timed_out else getattr(causes[-1], "strerror", None) or str(causes[-1])[:200]
    return Transient(f"No answer from {url} ({reason}). {NETWORK_POLICY_HINT}", PATIENCE)
