"""Errors as JSON, each with its status."""

from collections.abc import Mapping

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from mpiflow.backends.kubernetes.api.client import ApiError
from mpiflow.errors import BadInput, MpiflowError, Problem
from mpiflow.job.problems import dotted
from mpiflow_initializers.errors import NotFound

_STATUS = {
    **dict.fromkeys(["unauthenticated"], 401),
    **dict.fromkeys(["forbidden", "read-only", "cross-site", "wrong-host"], 403),
    **dict.fromkeys(["not-found", "run-not-found"], 404),
    **dict.fromkeys(["too-large"], 413),
    **dict.fromkeys(["invalid-job"], 422),
    **dict.fromkeys(["key-conflict"], 409),
    **dict.fromkeys(["unavailable", "no-controller"], 503),
}


class Unauthenticated(MpiflowError):
    code = "unauthenticated"


class Denied(MpiflowError):
    code = "forbidden"


class CrossSite(MpiflowError):
    code = "cross-site"


class WrongHost(MpiflowError):
    code = "wrong-host"


class TooLarge(MpiflowError):
    code = "too-large"


class Uncollected(MpiflowError):
    code = "uncollected"


def reply_to(error: MpiflowError) -> JSONResponse:
    """What is neither bad input nor listed is something that the run's state does not allow."""
    if isinstance(error, ApiError) and error.status == 401:
        error = Unauthenticated("The cluster no longer accepts your login. Sign in again.")
    return _reply(_STATUS.get(error.code, 400 if isinstance(error, BadInput) else 409), error.to_dict())


def unexpected() -> JSONResponse:
    message = "The dashboard met an error that it did not expect. Try again; the server's log has the details."
    return _reply(500, {"code": "internal", "message": message, "problems": []})


async def handle(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, MpiflowError):
        return reply_to(error)
    if isinstance(error, RequestValidationError):  # Without the input, which may hold a secret.
        problems = [
            Problem(
                "" if each["type"] == "json_invalid" else dotted(each["loc"][1:]),
                f"{each['msg'].removeprefix('Value error, ')}.",
            )
            for each in error.errors()[:30]
        ]
        listed = " ".join(": ".join(filter(None, problem)) for problem in problems)
        return reply_to(BadInput(f"{listed} /api/openapi.json describes the request.", problems=problems))
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.url.path[:200]}. /api/openapi.json lists the routes."
    code = NotFound.code if error.status_code == 404 else BadInput.code
    return _reply(error.status_code, {"code": code, "message": message, "problems": []})


HANDLED = (MpiflowError, RequestValidationError, HTTPException)


def _reply(status: int, error: Mapping[str, object]) -> JSONResponse:
    return JSONResponse({"error": error}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
