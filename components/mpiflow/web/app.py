"""The application. `python -m mpiflow.web.app > dashboard/openapi.json` publishes its description."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from anyio import to_thread
from fastapi import Depends, FastAPI
from fastapi.middleware.gzip import GZipMiddleware

from mpiflow.web import errors, pages
from mpiflow.web.guard import Guard
from mpiflow.web.models import ErrorReply
from mpiflow.web.routes import artifacts, jobs, logs, runs, session, usage
from mpiflow.web.routes.context import Site, signed_in

THREADS = 200
"""Each request has one, and deleting a live run keeps it for the grace period."""
SWEEP_SECONDS = 5


def create_app(site: Site) -> FastAPI:
    app = _api()
    app.state.site = site
    app.include_router(pages.router)
    app.add_middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)
    app.add_middleware(Guard, login=site.login)
    return app


def description() -> dict[str, Any]:
    return _api().openapi()


def _api() -> FastAPI:
    """Without FastAPI's own pages, which load scripts from elsewhere."""
    app = FastAPI(
        title="mpiflow",
        version="1",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_lifespan,
        exception_handlers=dict.fromkeys(errors.HANDLED, errors.handle),
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (session, runs, logs, artifacts, jobs, usage):
        app.include_router(
            module.router,
            prefix="/api/v1",
            dependencies=[Depends(signed_in)],
            responses={"default": {"model": ErrorReply}},
        )
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async def sweep() -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            await asyncio.to_thread(app.state.site.pool.sweep)

    to_thread.current_default_thread_limiter().total_tokens = THREADS
    sweeping = asyncio.create_task(sweep())
    yield
    sweeping.cancel()
    app.state.site.pool.sweep(0)


if __name__ == "__main__":
    print(json.dumps(description(), indent=2))
