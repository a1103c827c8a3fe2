"""MLflow's own client, made from an address and a Secret."""

import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.retries import Transient
from mpiflow_initializers.server_login import PATIENCE, Login, http_failure, network_failure, trusted_certificates

if TYPE_CHECKING:
    from mlflow import MlflowClient

PREFIX = "MLFLOW_TRACKING"
_PASSED_ON = ("MLFLOW_WORKSPACE", "MLFLOW_TRACKING_INSECURE_TLS")


@contextmanager
def connect(url: str, credentials: Credentials, *, timeout: int = 20) -> Iterator["MlflowClient"]:
    """A client for the block. An MLflow error that leaves the block becomes `Transient`, or else `BadInput`.

    MLflow takes its settings only from the environment, so a process can have one such block at a time. The client
    does not retry, since older ones repeat a write that the server has done.
    """
    login = Login.of(credentials, PREFIX)
    with trusted_certificates(credentials, f"{PREFIX}_SERVER_CERT_PATH") as trusted:
        settings = {
            f"{PREFIX}_TOKEN": login.token,
            f"{PREFIX}_USERNAME": login.username,
            f"{PREFIX}_PASSWORD": login.password,
            f"{PREFIX}_SERVER_CERT_PATH": not credentials.flag(f"{PREFIX}_INSECURE_TLS") and trusted,
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
            "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
            "MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER": "false",
            "MLFLOW_HTTP_REQUEST_TIMEOUT": str(timeout),
            **{name: credentials.get(name) for name in _PASSED_ON},
        }
        with _environment({name: value or None for name, value in settings.items()}):
            try:
                from mlflow import MlflowClient
            except ImportError:
                raise BadInput("MLflow's client is not installed. Install mpiflow with its `mlflow` extra.") from None
            with _translated_errors(url, login):
                yield MlflowClient(url, url)


def certificates() -> Path | None:
    """Within `connect`, the file of CAs that the client trusts, if any is private."""
    return Path(name) if (name := os.environ.get(f"{PREFIX}_SERVER_CERT_PATH")) else None


@contextmanager
def _translated_errors(url: str, login: Login) -> Iterator[None]:
    from mlflow.exceptions import MlflowException, RestException
    from requests import RequestException

    try:
        yield
    except (MlflowException, RequestException) as error:
        failed = error if isinstance(error, RequestException) else error.__cause__ or error.__context__
        if isinstance(failed, RequestException) and failed.response is not None:
            raise http_failure(url, failed.response.status_code, "") from None
        if isinstance(failed, RequestException) or not isinstance(error, MlflowException):
            raise network_failure(url, error) from None
        if "not in a valid JSON format" in error.message:
            raise Transient(f"{url} does not answer as MLflow does. Is it a sign-in page?", PATIENCE) from None
        said = error.message if isinstance(error, RestException) or "Response body" not in error.message else ""
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            raise Transient(f"{url} lacks something that it had: {login.hidden_in(said)[:300]}", PATIENCE) from None
        raise http_failure(url, _status(error), login.hidden_in(said.removeprefix("INTERNAL_ERROR: "))) from None


def _status(error: Any) -> int:
    """MLflow's error drops the response, and says 500 for any JSON that is not its own, such as a gateway's 401."""
    *_, (raised_in, _) = traceback.walk_tb(error.__traceback__)
    return int(getattr(raised_in.f_locals.get("response"), "status_code", None) or error.get_http_status_code())


@contextmanager
def _environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)
