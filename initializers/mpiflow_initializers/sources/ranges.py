"""Range requests, for the HTTP sources."""

from mpiflow_initializers.http.client import Response
from mpiflow_initializers.sources.base import RangesIgnored, RemoteFile, Span


def range_header(span: Span | None) -> dict[str, str]:
    return {"range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}


def require_span(response: Response, span: Span | None, file: RemoteFile) -> None:
    if span and not response.headers.get("content-range", "").startswith(f"bytes {span[0]}-{span[1] - 1}/"):
        raise RangesIgnored(f"The server does not send parts of {file.path}.")
