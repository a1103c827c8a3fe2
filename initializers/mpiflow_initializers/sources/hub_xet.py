"""Large files of the public Hub, read from its Xet storage by hf-xet.

Xet is optional: a site may reach the Hub but not the Xet hosts. After any failure the source goes on over HTTP.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.locations import redacted
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Transient
from mpiflow_initializers.sources.base import RemoteFile, Span

_STREAMS = 4
"""hf-xet holds about 25 MiB for each part under way. Further parts come by HTTP, rather than wait."""
_RENEW_SECONDS = 120
"""How long before its expiry a Xet token is replaced."""
_M_MMAP_THRESHOLD = -3


def is_enabled(credentials: Credentials) -> bool:
    return not credentials.flag("HF_HUB_DISABLE_XET") and find_spec("hf_xet") is not None


class XetReader:
    """hf-xet gets only the short-lived token that `get_access` fetches, never the Hub's token."""

    def __init__(self, get_access: Callable[[], dict[str, Any]], timeout: float) -> None:
        self._get_access, self._timeout = get_access, timeout
        self._lock = threading.RLock()
        self._streams = threading.Semaphore(_STREAMS)
        self._tried: set[tuple[str, int]] = set()
        self._failed = False
        self._session: Any = None
        self._group: Any = None
        self._expiry = 0

    @contextmanager
    def read(self, file: RemoteFile, xet_hash: str, span: Span) -> Iterator[Iterator[bytes] | None]:
        """The span's bytes, or None to use HTTP. A part gets one try, so one that fails its digest is not repeated."""
        repeated = (file.key, span[1]) in self._tried
        self._tried.add((file.key, span[1]))
        if repeated or self._failed or not self._streams.acquire(blocking=False):
            yield None
            return
        try:
            with closing(self._chunks(xet_hash, file.size, span)) as chunks:
                yield chunks
        finally:
            self._streams.release()

    def _chunks(self, xet_hash: str, size: int, span: Span) -> Generator[bytes, None, None]:
        left = span[1] - span[0]
        with self._lock, self._falling_back():
            stream = self._open(xet_hash, size, span)
        try:
            with self._falling_back():
                for chunk in stream:
                    if (left := left - len(chunk)) < 0:
                        break
                    yield chunk
                if left:
                    raise ValueError("a part has the wrong length")
        finally:
            stream.cancel()

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        """Turns Xet off at any error, and raises `Transient` so that the part is tried again."""
        try:
            yield
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # A panic in hf-xet is no `Exception`.
            with self._lock:
                if not self._failed:
                    cause = redacted(str(error))[:200]
                    note(f"Xet failed ({cause}). Going on over HTTP. Set HF_HUB_DISABLE_XET=1 to skip Xet.")
                self._failed = True
            raise Transient("The download by Xet failed. Set HF_HUB_DISABLE_XET=1 and run again.", 600) from error

    def _open(self, xet_hash: str, size: int, span: Span) -> Any:
        if self._failed:
            raise ConnectionError("Xet has failed for another part")
        # Where it cannot write its log file, hf-xet logs to stdout, which would break `-o json`.
        os.environ.setdefault("HF_XET_LOG_DEST", os.devnull)
        from hf_xet import XetConfig, XetFileInfo, XetSession  # type: ignore[import-untyped]

        if self._session is None:
            # Else glibc keeps freed buffers in every thread's arena: 900 MiB with 32 threads, instead of 150.
            with suppress(AttributeError):
                ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1024 * 1024)
            # The defaults would spend many minutes on a host that a firewall blocks.
            timeouts = {f"client.{name}_timeout": f"{self._timeout:.0f}s" for name in ("connect", "read")}
            retries = {"client.retry_max_attempts": 1, "client.retry_base_delay": "200ms"}
            self._session = XetSession(XetConfig().with_config({**timeouts, **retries, "telemetry.enabled": False}))
        if time.time() > self._expiry - _RENEW_SECONDS:
            access = self._get_access()
            self._group = self._session.new_download_stream_group(
                endpoint=access["casUrl"], token=access["accessToken"], token_expiry_unix_secs=access["exp"]
            )
            self._expiry = access["exp"]
        return self._group.download_stream(XetFileInfo(xet_hash, size), *span)
