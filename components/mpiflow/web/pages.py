"""The built app. Any address that is not a file of it, or of the API, is one of its screens."""

from pathlib import Path
from urllib.parse import quote, urlencode

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, PlainTextResponse, RedirectResponse, Response

from mpiflow.web.routes.context import SiteOf

FOLDER = Path(__file__).with_name("static")
NOT_BUILT = (
    "The dashboard's pages were not built, so only its API is served. In a clone, run `make dashboard`. Otherwise "
    "install Node.js 20.19 or later, and then mpiflow again."
)

router = APIRouter(include_in_schema=False)


@router.api_route("/{path:path}", methods=["GET", "HEAD"])
def page(request: Request, site: SiteOf, path: str) -> Response:
    if path.partition("/")[0] == "api":
        raise HTTPException(404)
    in_browser, signed_in = "text/html" in request.headers.get("accept", ""), hasattr(request.state, "credential")
    if in_browser and signed_in and "token" in request.query_params and (token := site.login.for_the_app()):
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        return RedirectResponse(f"/{quote(path.lstrip('/'))}{'?' * bool(rest)}{rest}#token={token}", 303)
    # The app holds no data. It adds the token to its own requests, or says how to sign in.
    return _file(site.static, path, 200 if in_browser or signed_in else 401)


def _file(folder: Path, path: str, status: int = 200) -> Response:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    if path.startswith("assets/"):  # Named by their content.
        if path not in files:
            raise HTTPException(404)
        return FileResponse(files[path], headers={"Cache-Control": "private, max-age=31536000, immutable"})
    if "index.html" not in files:
        return PlainTextResponse(f"{NOT_BUILT}\n", 503)
    if path in files and path != "index.html":
        return FileResponse(files[path])
    return FileResponse(files["index.html"], status)
